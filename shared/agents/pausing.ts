import type { Backend } from "../backend.ts";
import type { Queryable } from "../db/postgres.ts";

// A claim reads the pause from Postgres, so it holds whatever Redis remembers. The queue is paused too, so that its
// jobs keep their places.

/** A paused agent starts no run. Its runs in progress go on, and it still accepts tasks. */
export async function setPaused(
  { db, dispatcher }: Pick<Backend, "db" | "dispatcher">,
  agent: string,
  paused: boolean,
): Promise<void> {
  // In this order no job is fetched only to be refused. If either step fails, maintenance brings the queue into line.
  if (paused) await dispatcher.hold(agent, true);
  await db.query("update taskfleet.agents set paused = $2 where name = $1", [agent, paused]);
  if (!paused) await dispatcher.hold(agent, false);
}

export async function pausedAgents(db: Queryable): Promise<string[]> {
  const { rows } = await db.query<{ name: string }>("select name from taskfleet.agents where paused");
  return rows.map(({ name }) => name);
}
