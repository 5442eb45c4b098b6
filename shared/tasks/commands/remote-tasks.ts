import { z } from "zod";
import type { Queryable } from "../../db/index.ts";
import { query } from "../model/tables.ts";
import type { TaskRow } from "../model/task.ts";
import { rootsOf } from "../queries/tasks.ts";

// A task that a remote agent runs stands for a task on that agent's server.

export async function readRemoteId(db: Queryable, taskId: string): Promise<string | undefined> {
  const remote = query(db).selectFrom("remote_tasks").select("remoteId").where("taskId", "=", taskId);
  return (await remote.executeTakeFirst())?.remoteId;
}

/**
 * Gives the id that stands, which is the first recorded. No lease is needed: the remote task exists whether or not
 * ours was canceled meanwhile, and only this row can get it canceled too.
 */
export async function recordRemoteId(db: Queryable, { id, tenant, agent }: TaskRow, remoteId: string): Promise<string> {
  const recorded = await query(db)
    .insertInto("remote_tasks")
    .values({ taskId: id, tenant, agent, remoteId })
    .onConflict((conflict) => conflict.column("taskId").doUpdateSet({ agent }))
    .returning("remoteId")
    .executeTakeFirstOrThrow();
  return recorded.remoteId;
}

/** The step under which a task keeps the remote agent's name for its conversation. */
export const CONTEXT_STEP = "remote-context";
const StoredContext = z.object({ value: z.string() });

/** The remote context of the conversation's last task with this agent. A delegated task starts empty. */
export async function readRemoteContext(db: Queryable, task: TaskRow): Promise<string | undefined> {
  if (task.parentId !== null) return undefined;
  const step = await rootsOf(db, task)
    .innerJoin("steps", (join) => join.onRef("steps.scope", "=", "tasks.scope").on("steps.key", "=", CONTEXT_STEP))
    .select("value")
    .where("agent", "=", task.agent)
    .orderBy("createdAt", "desc")
    .limit(1)
    .executeTakeFirst();
  return StoredContext.safeParse(step?.value).data?.value;
}

export interface Orphan {
  taskId: string;
  remoteId: string;
  tries: number;
  /** Whether ours completed or was rejected, which it can only have done because the remote one ended. */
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
  if (taskIds.length > 0) await query(db).deleteFrom("remote_tasks").where("taskId", "in", taskIds).execute();
}
