import { isFinal } from "../../sdk/client/schemas.ts";
import type { Queryable } from "../db/postgres.ts";
import type { TaskRow } from "./rows.ts";

/** The number of each tree's last event. A tree that is not stored is left out. */
export async function readLastEvents(db: Queryable, rootIds: string[]): Promise<Map<string, number>> {
  const { rows } = await db.query<{ id: string; last: number }>(
    "select id, last_event as last from taskfleet.tasks where id = any($1::uuid[])",
    [rootIds],
  );
  return new Map(rows.map(({ id, last }) => [id, last]));
}

/** A task's part of its tree's log. */
export interface LogExtent {
  /** The tree's last event. */
  last: number;
  /** The task's `done` event, if it has ended. */
  end: number | null;
  /** A delegated task and its descendants so far. Null for a root, which has the whole log. */
  family: string[] | null;
}

export async function readLogExtent(db: Queryable, task: TaskRow): Promise<LogExtent> {
  if (task.parentId === null) {
    return { last: task.lastEvent, end: isFinal(task.state) ? task.lastEvent : null, family: null };
  }
  const { rows } = await db.query<LogExtent>(
    `with recursive family as (
       select $2::uuid as id
       union all select t.id from taskfleet.tasks t join family on t.parent_id = family.id where t.root_id = $1)
     select last_event as last, (select json_agg(id) from family) as family,
       (select id from taskfleet.events where root_id = $1 and type = 'done' and data->>'taskId' = $2::text) as end
     from taskfleet.tasks where id = $1`,
    [task.rootId, task.id],
  );
  return rows[0] ?? { last: 0, end: 0, family: [] };
}
