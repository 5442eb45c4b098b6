import { Annotation, START, StateGraph } from "@langchain/langgraph";
import { defineAgent, defineConfig } from "taskfleet";

const graph = new StateGraph(Annotation.Root({ text: Annotation<string> }))
  .addNode("plan", () => ({ text: "planned" }))
  .addNode("act", () => ({ text: "acted" }))
  .addEdge(START, "plan")
  .addEdge("plan", "act")
  .compile({ interruptAfter: ["plan"] });

/** By then the breakpoint's checkpoint is stored, and its question is not. */
async function invoke(...given: Parameters<typeof graph.invoke>) {
  const state = await graph.invoke(...given);
  if (process.env.DIES) process.kill(process.pid, "SIGKILL");
  return state;
}

export default defineConfig({
  agents: [
    defineAgent({
      name: "careful",
      description: "Stops before it acts",
      graph: () => ({ graph, invoke }),
      input: ({ text }) => ({ text }),
      output: ({ text }) => text,
    }),
  ],
});
