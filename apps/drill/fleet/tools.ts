import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { defineDatabase, defineTool, ToolError } from "../../../sdk/index.ts";

const Labelled = z.object({ label: z.string() });

/** Work that takes a moment, so that faults land in the middle of it. */
export function moment(): Promise<void> {
  return sleep(10 + Math.random() * 60);
}

const write = defineTool({
  name: "write",
  description: "Adds a row to a table that has no unique key",
  kind: "write",
  input: Labelled,
  output: Labelled,
  async run({ label }, { db }) {
    await db.query("insert into drill_effects (label) values ($1)", [label]);
    await moment();
    return { label };
  },
});

const outside = defineTool({
  name: "outside",
  description: "Calls a service that acts on every request",
  kind: "external",
  input: Labelled,
  output: Labelled,
  run: ({ label }, { metadata, signal }) => post(metadata.outside, { label }, signal),
});

const idempotent = defineTool({
  ...outside,
  name: "idempotent",
  description: "Calls a service that acts once for each key",
  idempotent: true,
  concurrency: 2,
  run: ({ label }, { metadata, idempotencyKey, signal }) =>
    post(metadata.outside, { label, key: idempotencyKey }, signal),
});

/** A dropped connection is left to throw, since nobody here can know whether the service acted. */
async function post(
  url: unknown,
  request: { label: string; key?: string },
  signal: AbortSignal,
): Promise<{ label: string }> {
  await moment();
  const reply = await fetch(String(url), { method: "POST", body: JSON.stringify(request), signal });
  await reply.text();
  if (reply.status === 503) throw new ToolError("The service is unavailable", { retry: true });
  if (!reply.ok) throw new Error(`The service answered ${reply.status}`);
  await moment();
  return { label: request.label };
}

export const quote = defineTool({
  name: "quote",
  description: "Takes a different time on every call",
  kind: "read",
  input: Labelled.extend({ side: z.string() }),
  output: z.object({ side: z.string() }),
  run: ({ side }) => moment().then(() => ({ side })),
});

/** By the kind of step that calls each. The drill approves every call to `approved`, and none to `refused`. */
export const tools = {
  write,
  elsewhere: defineTool({
    ...write,
    name: "elsewhere",
    database: defineDatabase({ name: "second", url: process.env.DRILL_SECOND_URL }),
  }),
  outside,
  idempotent,
  approved: defineTool({ ...write, name: "approved", approval: true }),
  refused: defineTool({ ...write, name: "refused", approval: true }),
};
