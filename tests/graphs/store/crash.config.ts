import { randomUUID } from "node:crypto";
import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { defineAgent, defineConfig } from "taskfleet";

const graph = new StateGraph(MessagesAnnotation)
  .addNode("remember", async (_state, { store }) => {
    const visits = (await store!.get(["visits"], "count"))?.value.n ?? 0;
    await store!.put(["visits"], "count", { n: visits + 1 });
    const id = randomUUID();
    await store!.put(["memories"], id, { text: "tea", at: Date.now() });
    if (process.env.DIES) process.kill(process.pid, "SIGKILL");
    return { messages: [{ role: "assistant", content: id }] };
  })
  .addEdge(START, "remember")
  .compile();

export default defineConfig({
  agents: [defineAgent({ name: "memory", description: "Remembers", checkpoints: "effects", graph: () => graph })],
});
