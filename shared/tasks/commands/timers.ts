import { sql } from "kysely";
import { toJson, transaction, type Pool, type Queryable } from "../../db/index.ts";
import { Rounds } from "../../rounds.ts";
import { schedule } from "../model/state-machine.ts";
import { query, REF, refAt, waits as waitsTable, withTenantsOf } from "../model/tables.ts";
import type { OpenWait, TaskRef } from "../model/task.ts";
import { wake } from "../model/waits.ts";
import { moveWindowsOn, WINDOWS_MOVE } from "../tool-limits/lines.ts";
import { matchSignals, type Stores } from "./signals.ts";

// A timer is the `expires_at` of a wait: a sleep, a delayed start, or the timeout of a wait for a signal.

const OF_TENANT_AT_ONCE = 128;
const IS_TIMER = "state = 'pending' and expires_at is not null and kind <> 'approval'";

/** Each tenant has its share of every round, so that one's burst makes no other's timers late. */
const DUE_TIMERS = `
  ${withTenantsOf(waitsTable, IS_TIMER)}
  select
    ${refAt("due.task_id")} as task,
    json_agg(json_build_object('id', id, 'kind', kind, 'taskId', task_id)) as waits,
    coalesce(json_agg(request->>'name') filter (where kind = 'signal'), '[]') as "signalNames"
  from tenants, lateral (
    select id, task_id, kind, request from taskfleet.waits
    where ${IS_TIMER} and tenant = tenants.tenant and expires_at <= now() and task_id <> all($2::uuid[])
    order by expires_at limit $1) due
  group by task_id`;

interface Due {
  task: TaskRef;
  waits: Pick<OpenWait, "id" | "kind" | "taskId">[];
  signalNames: string[];
}

/** Wakes every task that has a timer which is due. It is safe to run in many processes at once. */
export async function fireTimers(stores: Stores, stopping?: AbortSignal): Promise<void> {
  const firing = new Rounds();
  const failures = new Map<string, unknown>();
  while (!stopping?.aborted) {
    const values = [OF_TENANT_AT_ONCE, [...firing.ids, ...failures.keys()]];
    const { rows } = await stores.db.query<Due>({ name: "due-timers", text: DUE_TIMERS, values });
    for (const due of rows) {
      const { id } = due.task;
      const fired = fire(stores, due).catch((error: unknown) => failures.set(id, error));
      firing.add(id, fired);
    }
    if (firing.ids.length === 0) break;
    await firing.next();
  }
  for (const error of failures.values()) throw error;
}

async function fire(stores: Stores, { task, waits, signalNames: names }: Due): Promise<void> {
  // A signal that came in time wins, though nobody has delivered it yet. The tree's lock lets only one of them settle.
  if (names.length > 0) await matchSignals(stores, { tenant: task.tenant, names, rootId: task.rootId });
  await stores.store.change(task, (tree) => waits.forEach((wait) => wake(tree, wait, "expired", null)), "wake");
}

// The rest is for the test clock, which does not change the time. It brings all that waits for a time nearer.

/** How long until each of the next timers, expiries and reminders of approvals, openings of rate limits and retries is due. */
export async function timesUntilDue(db: Queryable): Promise<number[]> {
  const { rows } = await sql<{ ms: number }>`
    select distinct ceil(extract(epoch from at - now()) * 1000)::float as ms from (
      select expires_at as at from taskfleet.waits where state = 'pending' and expires_at is not null
      union all select remind_at from taskfleet.waits where state = 'pending' and remind_at is not null
      union all ${sql.raw(WINDOWS_MOVE)}
      union all select due_at from taskfleet.tasks where phase = 'delayed') timers`.execute(query(db));
  return rows.map(({ ms }) => ms);
}

export function bringTimersForward(db: Pool, ms: number): Promise<void> {
  const earlier = (column: string) => sql<string>`${sql.ref(column)} - ${ms} * interval '1 ms'`;
  const times = { createdAt: earlier("createdAt"), expiresAt: earlier("expiresAt") };
  return transaction(db, {}, async (connection) => {
    await query(connection)
      .updateTable("waits")
      .set({ ...times, remindAt: earlier("remindAt") })
      .where("state", "=", "pending")
      .execute();
    await query(connection).updateTable("signals").set(times).where("state", "=", "pending").execute();
    await query(connection)
      .updateTable("tasks")
      .set({ dueAt: earlier("dueAt") })
      .where("phase", "=", "delayed")
      .execute();
    await moveWindowsOn(connection, ms);
  });
}

/** A retry's job waits on a timer in some process, which knows nothing of a time that was brought forward. */
export async function startDueRetries({ db, store }: Stores): Promise<void> {
  const due = query(db)
    .selectFrom("tasks")
    .select(REF)
    .where(sql<boolean>`phase = 'delayed' and due_at <= now()`);
  const start = (ref: TaskRef): Promise<void> =>
    store.change(ref, (tree) => {
      const task = tree.openTask(ref.id);
      if (task?.phase === "delayed" && tree.until(task.dueAt ?? tree.now) <= 0) schedule(tree, task);
    });
  await Promise.all((await due.execute()).map(start));
}

/**
 * A sleep until a date must count what was skipped before it began: since its tree was made, or all of it for a tick's
 * tree, whose day is the schedule's. `jumps` has when each was made, and how far it went.
 */
export async function bringDatesForward(db: Queryable, jumps: { at: string; ms: number }[]): Promise<void> {
  await sql`
    update taskfleet.waits w set expires_at = (w.request->>'until')::timestamptz - interval '1 ms' * (
      select coalesce(sum(ms), 0) from json_to_recordset(${toJson(jumps)}) as jump (at timestamptz, ms float), taskfleet.tasks root
      where root.id = w.root_id and (jump.at > root.created_at or root.metadata ? 'schedule'))
    where w.kind = 'sleep' and w.state = 'pending' and json_typeof(w.request->'until') = 'string'`.execute(query(db));
}
