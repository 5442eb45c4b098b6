import { sql } from "kysely";
import type { AgentCode } from "../../agents/index.ts";
import { COUNT, type PendingRow, type Queryable } from "../../db/index.ts";
import { schedule } from "../model/state-machine.ts";
import { query, REF, tasks, withTenantsOf } from "../model/tables.ts";
import { refOf, type TaskRef } from "../model/task.ts";
import type { TaskStore } from "../store/store.ts";

// How a task that nobody is working on gets a job again: its job was lost, it is held, or it paused too soon.

const OFFERS_AT_ONCE = 1_000;
/** A job that was sent this lately may still be on its way. */
const SEND_GRACE_MS = 500;

export type DispatchedTask = TaskRef & { jobId: string };

// Each tenant's oldest comes before any tenant's second, so one's backlog does not hide another's lost job.
const OLDEST_DISPATCHED = `
  ${withTenantsOf(tasks, "agent = $1 and job_id is not null")}
  select id, tenant, context_id as "contextId", root_id as "rootId", job_id as "jobId"
  from tenants, lateral (
    select id, context_id, root_id, job_id, due_at from taskfleet.tasks
    where agent = $1 and tenant = tenants.tenant and job_id is not null and due_at < now() - interval '${SEND_GRACE_MS} ms'
    order by due_at limit $2) oldest
  order by row_number() over (partition by tenant order by due_at, id), due_at limit $2`;

/** An agent's oldest tasks that have a job which no worker has claimed. */
export async function findOldestDispatched(db: Queryable, agent: string, limit: number): Promise<DispatchedTask[]> {
  const statement = { name: "oldest-dispatched", text: OLDEST_DISPATCHED, values: [agent, limit] };
  return (await db.query<DispatchedTask>(statement)).rows;
}

export async function countDispatched(db: Queryable, agent: string): Promise<number> {
  const dispatched = query(db).selectFrom("tasks").where("agent", "=", agent).where("jobId", "is not", null);
  return (await dispatched.select(COUNT).executeTakeFirstOrThrow()).count;
}

/** Gives a task a new job, unless it has been claimed or given one since it was read. */
export function dispatchAgain(store: TaskStore, lost: DispatchedTask): Promise<void> {
  return store.change(refOf(lost), (tree) => {
    const task = tree.openTask(lost.id);
    if (task?.jobId === lost.jobId) schedule(tree, task);
  });
}

/** Queues the held tasks that have not yet tried some of this code, or the first of them. Resolves with their number. */
export async function offerHeldTasks(
  { db, store }: { db: Queryable; store: TaskStore },
  code: AgentCode[],
): Promise<number> {
  const held = await query(db)
    .selectFrom("tasks")
    .select(REF)
    .where("phase", "=", "held")
    .where((eb) =>
      eb.or(code.map(({ agent, build }) => eb("agent", "=", agent).and(sql<boolean>`not misfits ? ${build}`))),
    )
    .limit(OFFERS_AT_ONCE)
    .execute();
  await Promise.all(held.map((ref) => offerAgain(store, ref)));
  return held.length;
}

/** Queues a held task. With `anew`, builds that did not fit may try again, since a tool may have changed meanwhile. */
export function offerAgain(store: TaskStore, ref: TaskRef, { anew = false } = {}): Promise<void> {
  return store.change(ref, (tree) => {
    const task = tree.openTask(ref.id);
    if (task?.phase !== "held") return;
    if (anew) tree.update(task, { misfits: [] });
    schedule(tree, task);
  });
}

/** Runs a task again, with this row added to its history, if it is still paused by the run that had this lease. */
export function resumePaused(store: TaskStore, ref: TaskRef, lease: number, row: PendingRow): Promise<void> {
  return store.change(ref, (tree) => {
    const task = tree.openTask(ref.id);
    if (task?.phase !== "paused" || task.lastLease !== lease) return;
    tree.write(row);
    schedule(tree, task);
  });
}
