import { ChatAnthropic } from "@langchain/anthropic";
import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { defineAgent, defineConfig, defineTool } from "taskfleet";
import { z } from "zod";

// It takes its key from the environment, and cannot be built without one.
const model = new ChatAnthropic({
  model: "claude-haiku-4-5",
  anthropicApiUrl: process.env.MODEL_URL ?? "http://127.0.0.1:9",
});

const Text = z.object({ text: z.string() });
const note = defineTool({
  name: "note",
  description: "Save a note",
  kind: "write",
  input: Text,
  output: Text,
  async run({ text }, { db, taskId }) {
    await db.query("insert into notes (task_id, text) values ($1, $2)", [taskId, text]);
    return { text };
  },
});

export default defineConfig({
  migrations: { notes: "create table notes (task_id uuid, text text not null)" },
  agents: [
    defineAgent({
      name: "poet",
      description: "Saves a line",
      tools: [note],
      graph: ({ context }) =>
        new StateGraph(MessagesAnnotation)
          .addNode("write", async ({ messages }) => {
            const reply = await model.invoke(messages);
            await context().call(note, { text: reply.text });
            if (process.env.DIES) process.kill(process.pid, "SIGKILL");
            return { messages: [await model.invoke([...messages, reply, { role: "user", content: "Again" }])] };
          })
          .addEdge(START, "write")
          .compile(),
    }),
  ],
});
