import { defineAgent, defineConfig, defineTool } from "taskfleet";
import { echo } from "taskfleet/bundled";
import { INSERT_NOTE, InstantModel, Note, NOTES_TABLE } from "./instant-model.ts";

const addNote = defineTool({
  name: "add_note",
  description: "Save a note",
  kind: "write",
  input: Note,
  output: Note,
  run: async ({ text }, { db }) => Note.parse((await db.query(INSERT_NOTE, [text])).rows[0]),
});

export default defineConfig({
  migrations: { notes: NOTES_TABLE },
  // No task of a benchmark fails, so nothing is posted.
  webhooks: [{ url: "http://127.0.0.1:9/", events: ["task.failed"] }],
  agents: [
    echo,
    defineAgent({
      name: "notes",
      description: "Saves a note",
      instructions: "Save the note.",
      tools: [addNote],
      model: new InstantModel({}),
    }),
    defineAgent({ name: "chat", description: "Answers with the configured model", instructions: "Answer." }),
    defineAgent({ name: "paused", description: "Is paused", run: () => "" }),
    defineAgent({ name: "sleeper", description: "Sleeps", run: (ctx) => ctx.sleep("a week", 7 * 24 * 60 * 60_000) }),
    defineAgent({
      name: "alarm",
      description: "Sleeps until the time in its text, and answers how late it woke",
      async run(ctx) {
        await ctx.sleep("alarm", new Date(ctx.text));
        return String(Date.now() - Date.parse(ctx.text));
      },
    }),
    defineAgent({ name: "asker", description: "Asks", run: async (ctx) => (await ctx.ask("And then?")).text }),
  ],
});
