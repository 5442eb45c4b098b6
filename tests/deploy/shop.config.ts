import { AIMessage } from "@langchain/core/messages";
import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { defineAgent, defineConfig, defineTool } from "taskfleet";
import { z } from "zod";

const note = defineTool({
  name: "note",
  description: "Saves a note",
  kind: "write",
  input: z.object({ text: z.string() }),
  output: z.object({}),
  approval: { when: ({ text }) => text.startsWith("paid") },
  run: ({ text }, { db, taskId }) => db.query("insert into notes values ($1, $2)", [taskId, text]).then(() => ({})),
});

const shop = defineAgent({
  name: "shop",
  description: "Takes an order",
  tools: [note],
  delegates: ["packer"],
  async run({ text, call, delegate }) {
    await call(note, { text: `ordered ${text}` }, { key: "order" });
    if (process.env.SHOP_HANGS_ON === text) await new Promise(() => {});
    await call(note, { text: `paid ${text}` }, { key: "pay" });
    return (await delegate("packer", text)).text;
  },
});

const packer = defineAgent({
  name: "packer",
  description: "Packs an order",
  graph: () =>
    new StateGraph(MessagesAnnotation)
      .addNode("pack", ({ messages }) => ({ messages: [new AIMessage(`packed ${messages.at(-1)?.text}`)] }))
      .addEdge(START, "pack")
      .compile(),
});

export default defineConfig({
  agents: [shop, packer],
  migrations: { notes: "create table notes (task_id uuid, text text not null)" },
});
