import { AIMessage } from "@langchain/core/messages";
import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { defineAgent, defineConfig, defineTool } from "taskfleet";
import { z } from "zod";

const tally = defineTool({
  name: "tally",
  description: "Adds one",
  kind: "write",
  input: z.object({}),
  output: z.object({}),
  run: (_input, { db }) => db.query("update tally set count = count + 1").then(() => ({})),
});

const echo = defineAgent({ name: "echo", description: "Echoes", run: ({ text }) => text });

const chat = defineAgent({
  name: "chat",
  description: "A graph that keeps its state",
  graph: () =>
    new StateGraph(MessagesAnnotation)
      .addNode("reply", ({ messages }) => ({ messages: [new AIMessage(`${messages.length} so far`)] }))
      .addEdge(START, "reply")
      .compile(),
});

const clerk = defineAgent({
  name: "clerk",
  description: "Writes, asks and delegates",
  tools: [tally],
  delegates: ["echo"],
  budget: { toolCalls: 2, timeMs: 600_000 },
  async run(ctx) {
    await ctx.call(tally, {});
    const { text } = await ctx.ask("What shall I pass on?");
    ctx.artifact({ name: "note", text });
    return (await ctx.delegate("echo", text)).text;
  },
});

export default defineConfig({
  agents: [echo, chat, clerk],
  migrations: { tally: "create table tally as select 0 as count" },
});
