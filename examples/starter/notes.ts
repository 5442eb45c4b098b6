import { defineAgent, defineTool } from "taskfleet";
import { z } from "zod";

export const addNote = defineTool({
  name: "add_note",
  description: "Save a note",
  kind: "write", // Happens exactly once, whichever process dies.
  input: z.object({ text: z.string().min(1) }),
  output: z.object({ saved: z.boolean() }),
  async run({ text }, { db }) {
    await db.query("insert into notes (text) values ($1)", [text]);
    return { saved: true };
  },
});

export const notes = defineAgent({
  name: "notes",
  description: "Keeps notes",
  examples: ["Remember that the demo is on Friday"],
  tools: [addNote],
  instructions: "Save what the user asks you to remember, then say what you saved.",
  // Stands in for the model until you set TASKFLEET_MODEL in .env.
  offline({ text, results: [result] }) {
    if (result) return { answer: result.ok ? `Saved: ${text}` : result.error };
    return { calls: [{ tool: addNote.name, arguments: { text } }] };
  },
});
