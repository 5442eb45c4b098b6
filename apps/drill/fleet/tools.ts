import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { defineTool } from "../../../sdk/index.ts";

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
  run: ({ label }, { metadata }) => post(metadata.outside, { label }),
});

const idempotent = defineTool({
  ...outside,
  name: "idempotent",
  description: "Calls a service that acts once for each key",
  idempotent: true,
  run: ({ label }, { metadata, idempotencyKey }) => post(metadata.outside, { label, key: idempotencyKey }),
});

async function post(url: unknown, request: { label: string; key?: string }): Promise<{ label: string }> {
  await moment();
  await (await fetch(String(url), { method: "POST", body: JSON.stringify(request) })).text();
  await moment();
  return { label: request.label };
}

/** By the kind of step that calls each. The drill approves every call to `approved`, and none to `refused`. */
export const tools = {
  write,
  outside,
  idempotent,
  approved: defineTool({ ...write, name: "approved", approval: true }),
  refused: defineTool({ ...write, name: "refused", approval: true }),
};
