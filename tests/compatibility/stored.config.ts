import { interrupt, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { defineAgent, defineConfig, defineTool } from "../../sdk/index.ts";
import { note, notesConfig } from "../support/notes.ts";

const guarded = defineTool({ ...note, name: "guarded", approval: { expiresInMs: 100 * 365 * 24 * 3_600_000 } });

/** The agents whose tasks are in the dumps, one of each form. Each writes a note and then waits for a person. */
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
  ],
});
