import { createAgent, createMiddleware, humanInTheLoopMiddleware } from "langchain";
import { defineAgent, defineConfig } from "taskfleet";
import { guardedNote, notesConfig } from "../../support/notes.ts";

const hangsAfterWrite = createMiddleware({
  name: "hangs",
  async wrapToolCall(request, handler) {
    const result = await handler(request);
    if (!process.env.HANGS) return result;
    console.log("written");
    return new Promise<never>(() => {});
  },
});

const review = humanInTheLoopMiddleware({ interruptMode: "per_call", interruptOn: { guarded_note: true } });

export default defineConfig({
  include: [notesConfig],
  agents: [
    defineAgent({
      name: "a",
      description: "a",
      tools: [guardedNote],
      model: { name: "openai:m", baseUrl: process.env.MODEL_URL, apiKey: "k" },
      graph: ({ model, tools }) => createAgent({ model, tools, middleware: [review, hangsAfterWrite] }),
    }),
  ],
});
