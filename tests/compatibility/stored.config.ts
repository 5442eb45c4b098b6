import { interrupt, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { knowledgeSearch } from "../../bundled/analyst/tools/knowledge.ts";
import { defineAgent, defineConfig, defineTool, remember, TaskError } from "../../sdk/index.ts";
import { note, notesConfig } from "../support/notes.ts";

const guarded = defineTool({ ...note, name: "guarded", approval: { expiresInMs: 100 * 365 * 24 * 3_600_000 } });

/** A dump holds its hash. */
export const STORED_KEY = `tfk_${"0".repeat(64)}`;

/** A dump holds the tasks that these made, under their idempotency key and their message id. */
export const repeatedRequest = [
  { agent: "graph", text: "finished", contextId: "finished", metadata: { userId: 7 } },
  { idempotencyKey: "first" },
] as const;

export async function sendRepeatedMessage(url: string) {
  const message = { messageId: "first", contextId: "a2a", role: "ROLE_USER", parts: [{ text: "kettles" }] };
  const reply = await fetch(`${url}/a2a/reader/message:send`, {
    method: "POST",
    headers: { "content-type": "application/json", "a2a-version": "1.0", authorization: `Bearer ${STORED_KEY}` },
    body: JSON.stringify({ message }),
  });
  return (await reply.json()).task;
}

/** The agents whose tasks are in the dumps. The first three, one of each form, write a note and wait for a person. */
export const storedConfig = defineConfig({
  include: [notesConfig],
  agents: [
    defineAgent({
      name: "function",
      description: "Delegates to the graph",
      tools: [note],
      delegates: ["graph"],
      async run(ctx) {
        await ctx.call(note, { text: `function ${ctx.text}` });
        return (await ctx.delegate("graph", ctx.text)).text;
      },
    }),
    defineAgent({
      name: "graph",
      description: "Asks, and says how many messages it has kept",
      tools: [note],
      graph: ({ context }) =>
        new StateGraph(MessagesAnnotation)
          .addNode("node", async ({ messages }) => {
            await context().call(note, { text: `graph ${context().text}` });
            return { messages: [{ role: "ai", content: `${interrupt("Which?")} after ${messages.length}` }] };
          })
          .addEdge(START, "node")
          .compile(),
    }),
    defineAgent({
      name: "instructed",
      description: "Needs an approval",
      tools: [note, guarded],
      instructions: "Save twice.",
      offline({ results }) {
        const tool = ["note", "guarded"][results.length];
        return tool ? { calls: [{ tool, arguments: { text: `instructed ${tool}` } }] } : { answer: "Saved twice" };
      },
    }),
    defineAgent({
      name: "failing",
      description: "Writes, and fails unless it is a retry",
      tools: [note, remember],
      async run(ctx) {
        await ctx.call(note, { text: "failing" });
        await ctx.call(remember, { key: "currency", value: "euro" });
        if (ctx.taskId === (await ctx.step("first task", () => ctx.taskId))) throw new TaskError("Not yet");
        return "Done";
      },
    }),
    defineAgent({
      name: "reader",
      description: "Names the documents that fit",
      tools: [knowledgeSearch],
      run: async (ctx) =>
        (await ctx.call(knowledgeSearch, { query: ctx.text })).passages.map(({ source }) => source).join(),
    }),
  ],
});
