import { fromNow, NOW, type Queryable } from "../../db/index.ts";
import { afterCrash, DEADLINE_EXCEEDED } from "../model/failed-runs.ts";
import { endTask } from "../model/state-machine.ts";
import { query, REF } from "../model/tables.ts";
import type { LeaseRow, TaskRef } from "../model/task.ts";
import type { TaskStore } from "../store/store.ts";

// A worker renews its leases for as long as it lives. Maintenance takes back those that nobody has renewed.

const OVERDUE_AT_ONCE = 500;

// A lease is renewed even if it has expired, since it stands until it is reaped. A row that is locked is skipped: it is
// being deleted, or checked by a tool's commit, and waiting for it would hold up the renewal of all the others.
const RENEW = `
  with held as (select * from unnest($1::uuid[], $2::integer[]) with ordinality as held(task_id, number, place)),
    renewed as (
      update taskfleet.leases set renewed_at = clock_timestamp(), expires_at = clock_timestamp() + $3 * interval '1 ms'
      where (task_id, number) in (
        select task_id, number from taskfleet.leases join held using (task_id, number) for no key update of leases skip locked))
  select place::integer from held
  where not exists (select from taskfleet.leases l where l.task_id = held.task_id and l.number = held.number)`;

/** Extends a worker's leases, and resolves with those of them that no longer stand. */
export async function renewLeases<Held extends Pick<LeaseRow, "taskId" | "number">>(
  db: Queryable,
  held: Held[],
  leaseMs: number,
): Promise<Held[]> {
  if (held.length === 0) return [];
  const values = [held.map(({ taskId }) => taskId), held.map(({ number }) => number), leaseMs];
  const { rows } = await db.query<{ place: number }>(RENEW, values);
  return rows.flatMap(({ place }) => held[place - 1] ?? []);
}

/**
 * The tasks whose leases have expired, or whose runs are past their deadlines. A worker ends its own run at the
 * deadline, and stores its progress then, so it is given `graceMs` to do that first.
 */
export function findOverdueRuns(db: Queryable, graceMs: number): Promise<TaskRef[]> {
  return query(db)
    .selectFrom("leases")
    .innerJoin("tasks", "tasks.id", "leases.taskId")
    .select(REF)
    .where((eb) => eb("expiresAt", "<=", NOW).or("deadlineAt", "<=", fromNow(-graceMs)))
    .limit(OVERDUE_AT_ONCE)
    .execute();
}

/** Makes a dead worker's leases expire now, and resolves with their tasks. If it does renew one, that stands again. */
export function expireLeasesOf(db: Queryable, workerId: string): Promise<TaskRef[]> {
  const unlocked = query(db).selectFrom("leases").select("taskId").where("workerId", "=", workerId);
  return query(db)
    .updateTable("leases")
    .set({ expiresAt: NOW })
    .from("tasks")
    .whereRef("tasks.id", "=", "leases.taskId")
    .where("workerId", "=", workerId)
    .where("taskId", "in", unlocked.forNoKeyUpdate().skipLocked())
    .returning(REF)
    .execute();
}

/** Takes back a lease that has expired, or ends a task that is past its deadline. Does nothing if neither is so. */
export function reapLease(store: TaskStore, ref: TaskRef): Promise<void> {
  return store.change(ref, (tree) => {
    const task = tree.openTask(ref.id);
    const lease = tree.leases.get(ref.id);
    if (!task || !lease) return;
    if (tree.until(lease.expiresAt) <= 0) afterCrash(tree, task, lease);
    else if (tree.until(lease.deadlineAt) <= 0) endTask(tree, task, { state: "failed", error: DEADLINE_EXCEEDED });
  });
}
