import type { TaskEvent } from "../../sdk/client/events.ts";
import type { Turn } from "../../sdk/client/schemas.ts";
import type { Queryable } from "../db/postgres.ts";
import type { TaskRef, WaitRequest } from "./rows.ts";

// What has passed between a task and its caller.

/** The questions that these roots put to their callers, and the answers, in order. */
export async function readExchanges(db: Queryable, tenant: string, roots: TaskRef[]): Promise<Turn[]> {
  if (roots.length === 0) return [];
  const { rows } = await db.query<{ turn: Turn }>(
    `select turn from taskfleet.turns
     where context_id = any($2) and tenant = $1 and turn->>'taskId' = any($3) and turn->>'kind' in ('question', 'answer')
     order by position`,
    [tenant, roots.map(({ contextId }) => contextId), roots.map(({ id }) => id)],
  );
  return rows.map(({ turn }) => turn);
}

export type Asked = WaitRequest & { id: string };

/** What each of these waits asks for, whether or not it is still open. */
export async function readAsked(db: Queryable, waitIds: string[]): Promise<Asked[]> {
  if (waitIds.length === 0) return [];
  return (await db.query<Asked>("select id, kind, request from taskfleet.waits where id = any($1)", [waitIds])).rows;
}

/** The events up to `upTo` that make one task's state, answer and artifacts. */
export async function readOwnEvents(db: Queryable, task: TaskRef, upTo: number): Promise<TaskEvent[]> {
  const { rows } = await db.query<TaskEvent>(
    `select id, type, data from taskfleet.events
     where root_id = $1 and id <= $3 and type in ('status', 'token', 'artifact') and data->>'taskId' = $2 order by id`,
    [task.rootId, task.id, upTo],
  );
  return rows;
}
