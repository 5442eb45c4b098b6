import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { defineAgent, defineConfig, defineTool } from "taskfleet";
import { z } from "zod";

const Empty = z.object({});

const hold = defineTool({
  name: "hold",
  description: "Saves a note, and waits until the test creates a file",
  kind: "write",
  input: Empty,
  output: Empty,
  async run(_input, { db, taskId, metadata }) {
    await db.query("insert into notes (task_id, text) values ($1, 'held')", [taskId]);
    console.log(`holding ${taskId}`);
    while (!existsSync(String(metadata.file))) await sleep(10);
    return {};
  },
});
const kill = () => (process.kill(process.pid, "SIGKILL"), {});
const tools = [
  hold,
  defineTool({ ...hold, name: "exit", kind: "read", run: () => process.exit(1) }),
  defineTool({ ...hold, name: "kill", kind: "external", idempotent: true, run: kill }),
  defineTool({ ...hold, name: "forget", run: (_input, { db }) => (void db.query("select 1"), {}) }),
];

export default defineConfig({
  migrations: { notes: "create table notes (task_id uuid, text text not null)" },
  agents: [
    defineAgent({
      name: "caller",
      description: "Calls the tool that its text names",
      tools,
      attempts: 1,
      run: async (ctx) =>
        JSON.stringify(
          await ctx.call(
            tools.find(({ name }) => name === ctx.text)!,
            {},
          ),
        ),
    }),
  ],
});
