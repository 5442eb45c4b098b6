import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { defineAgent, defineConfig, defineTool } from "taskfleet";
import { z } from "zod";

// Code here stops at a named point until the test creates a file, and says so on stdout.

async function holdUntil(file: unknown, point: string) {
  console.log(`at ${point}`);
  while (!existsSync(String(file))) await sleep(10);
}

const Text = z.object({ text: z.string() });
const note = defineTool({
  name: "note",
  description: "Save a note",
  kind: "write",
  input: Text,
  output: Text,
  async run({ text }, { db, taskId, metadata }) {
    await db.query("insert into notes (task_id, text) values ($1, $2)", [taskId, text]);
    if (metadata.holdTool) await holdUntil(metadata.holdTool, `write ${taskId}`);
    return { text };
  },
});
const mail = defineTool({ ...note, name: "mail", kind: "external" });

export default defineConfig({
  migrations: { notes: "create table notes (task_id uuid, text text not null)" },
  agents: [
    defineAgent({
      name: "scribe",
      description: "Writes a note, or mails one",
      tools: [note, mail],
      async run(ctx) {
        const { hold, block, poison } = ctx.metadata as { hold?: string; block?: string; poison?: boolean };
        if (hold) await holdUntil(hold, `run ${ctx.taskId}`);
        if (poison) process.kill(process.pid, "SIGKILL");
        // Only the first worker blocks, and it stays blocked until the file exists.
        if (block && process.env.BLOCKS) {
          console.log("blocking");
          while (!existsSync(block)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
          ctx.write("stale");
          ctx.signal.addEventListener("abort", () => console.log("gave up"));
          await ctx.call(note, { text: "stale" }, { key: "stale" });
        }
        if (block) await holdUntil(`${block}.end`, `takeover ${ctx.taskId}`);
        return (await ctx.call(ctx.text === "mail" ? mail : note, { text: ctx.text })).text;
      },
    }),
  ],
});
