import { randomUUID } from "node:crypto";
import { startFleet } from "../../apps/launcher/testing.ts";
import type { NewTask, Task } from "../../sdk/client/index.ts";
import { defineAgent, type Config, type FunctionAgent } from "../../sdk/index.ts";
import { guardedNote, note } from "../support/notes.ts";

export const HOUR = 60 * 60_000;
export const DAY = 24 * HOUR;

/** The fleet that users test with, and an agent that runs whatever code a test gives it. Its tests share one clock. */
export async function startScriptedFleet(config: Config, env?: Record<string, string>) {
  const scripts = new Map<string, FunctionAgent["run"]>();
  const scripted = defineAgent({
    name: "scripted",
    description: "Runs a test's code",
    tools: [note, guardedNote],
    delegates: ["scripted"],
    run: (ctx) => scripts.get(ctx.text)!(ctx),
  });
  const fleet = await startFleet({ ...config, agents: [scripted, ...(config.agents ?? [])] }, { env });
  return {
    fleet,
    run: (code: FunctionAgent["run"], details: Partial<NewTask> = {}, { wait = true } = {}) => {
      const text = randomUUID();
      scripts.set(text, code);
      return wait ? fleet.ask(text, details) : fleet.client.submit({ ...details, text });
    },
    get: ({ id }: Task) => fleet.client.get(id),
    notes: async ({ id }: Task) => {
      const sql = "select text from notes where task_id = $1 order by id";
      return (await fleet.db.query<{ text: string }>(sql, [id])).rows.map(({ text }) => text);
    },
  };
}
