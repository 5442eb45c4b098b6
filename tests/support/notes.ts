import { z } from "zod";
import type { Client, TaskEvent } from "../../sdk/client/index.ts";
import { defineConfig, defineTool } from "../../sdk/index.ts";
import { queryOnce } from "./services.ts";

/** A table with no unique key, so that a repeated write shows. */
export const notesConfig = defineConfig({
  migrations: { notes: "create table notes (id serial primary key, task_id uuid, text text not null)" },
});

export const note = defineTool({
  name: "note",
  description: "Save a note",
  kind: "write",
  input: z.object({ text: z.string() }),
  output: z.object({ id: z.number() }),
  async run({ text }, { db, taskId }) {
    const { rows } = await db.query<{ id: number }>("insert into notes (task_id, text) values ($1, $2) returning id", [
      taskId,
      text,
    ]);
    return rows[0]!;
  },
});

export const guardedNote = defineTool({
  ...note,
  name: "guarded_note",
  approval: { summary: ({ text }) => `Save "${text}"` },
});

export async function notesOf(
  { settings }: { settings: { databaseUrl: string } },
  ...taskIds: string[]
): Promise<string[]> {
  const rows = await queryOnce(settings.databaseUrl, "select text from notes where task_id = any($1) order by text", [
    taskIds,
  ]);
  return rows.map(({ text }) => text);
}

/** A promise that a test opens, to hold code at a chosen point. */
export function gate() {
  let open!: () => void;
  let arrive!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  const reached = new Promise<void>((resolve) => (arrive = resolve));
  return { open, reached, pass: () => (arrive(), opened) };
}

export async function eventsOf(client: Client, taskId: string): Promise<TaskEvent[]> {
  const events = [];
  for await (const event of client.stream(taskId)) events.push(event);
  return events;
}

/** The answer as a client that follows the tokens would have it. */
export function streamedAnswer(events: TaskEvent[], taskId: string): string {
  return events.reduce(
    (answer, { type, data }) =>
      type === "token" && data.taskId === taskId ? answer.slice(0, data.offset) + data.text : answer,
    "",
  );
}

/** The task once it has ended, whatever it is waiting for now. */
export async function ended(client: Client, taskId: string) {
  await eventsOf(client, taskId);
  return client.get(taskId);
}

export async function pendingApprovals(client: Client, taskId: string) {
  return (await client.approvals({ taskId, state: "pending" })).items.toReversed();
}
