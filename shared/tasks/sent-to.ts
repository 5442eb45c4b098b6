import type { Queryable } from "../db/postgres.ts";

// A key with a list of agents sees the trees whose roots were sent to those agents.

/** A condition on a root's id. `agents` is a parameter, whose null means every agent. */
export const sentTo = (rootId: string, agents: string): string => `(${agents}::text[] is null or exists (
  select from taskfleet.tasks root where root.id = ${rootId} and root.entry_agent = any(${agents})))`;

export async function rootsSentTo(db: Queryable, agents: string[], rootIds: string[]): Promise<Set<string>> {
  const { rows } = await db.query<{ id: string }>(
    "select id from taskfleet.tasks where id = any($1::uuid[]) and entry_agent = any($2)",
    [rootIds, agents],
  );
  return new Set(rows.map(({ id }) => id));
}
