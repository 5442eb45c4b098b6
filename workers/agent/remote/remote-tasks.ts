import { z } from "zod";
import type { Queryable } from "../../../shared/db/postgres.ts";
import type { TaskRow } from "../../../shared/tasks/rows.ts";

/** The step under which a task keeps the remote agent's name for its conversation. */
export const CONTEXT_STEP = "remote-context";
const StoredContext = z.object({ value: z.string() });

export async function readRemoteId(db: Queryable, taskId: string): Promise<string | undefined> {
  const { rows } = await db.query<{ id: string }>(
    "select remote_id as id from taskfleet.remote_tasks where task_id = $1",
    [taskId],
  );
  return rows[0]?.id;
}

/**
 * Gives the id that stands, which is the first recorded. No lease is needed: the remote task exists whether or not
 * ours was canceled meanwhile, and only this row can get it canceled too.
 */
export async function recordRemoteId(db: Queryable, task: TaskRow, remoteId: string): Promise<string> {
  const { rows } = await db.query<{ id: string }>(
    `insert into taskfleet.remote_tasks (task_id, tenant, agent, remote_id) values ($1, $2, $3, $4)
     on conflict (task_id) do update set agent = excluded.agent returning remote_id as id`,
    [task.id, task.tenant, task.agent, remoteId],
  );
  return rows[0]?.id ?? remoteId;
}

/** The remote context of the conversation's last task with this agent. A delegated task starts empty. */
export async function readRemoteContext(db: Queryable, task: TaskRow): Promise<string | undefined> {
  if (task.parentId !== null) return undefined;
  const { rows } = await db.query<{ value: unknown }>(
    `select s.value from taskfleet.tasks t join taskfleet.steps s on s.scope = t.scope and s.key = $4
     where t.context_id = $1 and t.tenant = $2 and t.agent = $3 and t.parent_id is null
     order by t.created_at desc limit 1`,
    [task.contextId, task.tenant, task.agent, CONTEXT_STEP],
  );
  return StoredContext.safeParse(rows[0]?.value).data?.value;
}

export interface Orphan {
  taskId: string;
  remoteId: string;
  tries: number;
  /** Our task can end so only because the remote one did. */
  over: boolean;
}

/** Takes remote tasks whose own has ended or been erased. Each comes up again, ever later, until it is forgotten. */
export async function takeOrphans(db: Queryable, agent: string, limit: number): Promise<Orphan[]> {
  const { rows } = await db.query<Orphan>(
    `with due as (
       select r.task_id, coalesce(t.state in ('completed', 'rejected'), false) as over
       from taskfleet.remote_tasks r left join taskfleet.tasks t on t.id = r.task_id
       where r.agent = $1 and r.cancel_after <= now() and (t.id is null or t.phase = 'ended')
       limit $2 for update of r skip locked)
     update taskfleet.remote_tasks r
     set cancel_tries = cancel_tries + 1, cancel_after = now() + 2 ^ least(cancel_tries, 8) * interval '1 s'
     from due where r.task_id = due.task_id
     returning r.task_id as "taskId", r.remote_id as "remoteId", r.cancel_tries as tries, due.over`,
    [agent, limit],
  );
  return rows;
}

export async function forgetRemoteTasks(db: Queryable, taskIds: string[]): Promise<void> {
  if (taskIds.length > 0) await db.query("delete from taskfleet.remote_tasks where task_id = any($1)", [taskIds]);
}
