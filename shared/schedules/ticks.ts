import { setImmediate } from "node:timers/promises";
import { sql } from "kysely";
import { v7 } from "uuid";
import type { SkipReason } from "../../sdk/client/schedules.ts";
import { derivedId, toJson, utc, type Queryable } from "../db/index.ts";
import { ticksAround } from "./cron.ts";
import { dueAtOf, query, recordTask, type ScheduleRow } from "./tables.ts";

// How a schedule moves on: by a task, or by a skip.

export interface Tick {
  schedule: ScheduleRow;
  /** Its nominal time. */
  at: string;
  nextAt: string;
}

interface Round {
  /** Tenants take turns in the order of their names, and this one was the last. */
  afterTenant: string;
  ofTenant: number;
  inAll: number;
  except: { tenants: string[]; ids: string[] };
}

/** Each tenant's that have been due the longest. */
export async function findDueSchedules(db: Queryable, round: Round): Promise<ScheduleRow[]> {
  const { afterTenant, ofTenant, inAll, except } = round;
  const { rows } = await sql<ScheduleRow>`
    with recursive tenants as (
      select min(tenant) as tenant from taskfleet.schedules where not paused and tenant > ${afterTenant}
      union all
      select (select min(tenant) from taskfleet.schedules where not paused and tenant > tenants.tenant)
      from tenants where tenant is not null)
    select due.*, now() + ahead_ms * interval '1 ms' as now from tenants, lateral (
      select * from taskfleet.schedules
      where not paused and tenant = tenants.tenant and due_at <= now() and id <> all(${except.ids}::uuid[])
      order by due_at, id limit ${ofTenant}) due
    where tenants.tenant <> all(${except.tenants}::text[])
    limit ${inAll}`.execute(query(db));
  return rows;
}

/** For one round. Reckoning in a time zone is slow, so it is done once for those alike, and lets other work in between. */
export function tickPlanner(): (due: ScheduleRow) => Promise<Tick> {
  const known = new Map<string, Omit<Tick, "schedule">>();
  return async (schedule) => {
    const { cron, timezone, nextAt, now } = schedule;
    const key = [cron, timezone, nextAt, now].join("\n");
    const times = known.get(key) ?? (await setImmediate(ticksAround(schedule, nextAt, now)));
    known.set(key, times);
    return { schedule, ...times };
  };
}

/** Its id follows from the schedule and the time that was due, so every worker makes the same task. */
export function tickSubmission({ schedule, at, nextAt }: Tick) {
  const { id, revision } = schedule;
  const taskId = derivedId(id, utc(schedule.nextAt));
  const sentBy = { kind: "schedule" as const, id: null, name: schedule.name };
  return { ...submissionOf(schedule, { id, revision, taskId, at, nextAt }), sentBy };
}

/** A task that somebody asks for now. It leaves the next tick as it is. */
export function manualSubmission(schedule: ScheduleRow, idempotencyKey: string | undefined) {
  const { id, overlap, now } = schedule;
  const taskId = idempotencyKey === undefined ? v7() : derivedId(id, `run/${idempotencyKey}`);
  // Only a task that must not overlap rests on which was the last.
  const revision = overlap === "skip" ? schedule.revision : null;
  return submissionOf(schedule, { id, revision, taskId, at: now, nextAt: null });
}

function submissionOf(schedule: ScheduleRow, record: Parameters<typeof recordTask>[0]) {
  const { tenant, agent, input, name, timezone } = schedule;
  const metadata = { ...schedule.metadata, schedule: name, timezone };
  return { id: record.taskId, tenant, agent, input, metadata, requestedAt: record.at, rows: [recordTask(record)] };
}

/** Records that these ticks make no task, and resolves with the ids of the schedules that were still as they were read. */
export async function skipTicks(db: Queryable, skips: (Tick & { reason: SkipReason })[]): Promise<Set<string>> {
  if (skips.length === 0) return new Set();
  const given = skips.map(({ schedule: { id, revision }, ...skip }) => ({ id, revision, ...skip }));
  const { rows } = await db.query<{ id: string }>(
    `update taskfleet.schedules s
     set revision = s.revision + 1, next_at = r."nextAt", due_at = ${dueAtOf("s", 'r."nextAt"')},
       skips = s.skips + 1, last_skip_at = r.at, last_skip_reason = r.reason
     from json_to_recordset($1) r (id uuid, revision bigint, at timestamptz, "nextAt" timestamptz, reason text)
     where s.id = r.id and s.revision = r.revision
       and s.id = any(array(select id from taskfleet.schedules where id = any($2) for update skip locked))
     returning s.id`,
    [toJson(given), given.map(({ id }) => id)],
  );
  return new Set(rows.map(({ id }) => id));
}

// The rest is for the test clock.

/** How long until any schedule's next tick is due. Infinity if there is none. */
export async function timeUntilTick(db: Queryable): Promise<number> {
  const { ms } = await query(db)
    .selectFrom("schedules")
    .select(sql<number | null>`ceil(extract(epoch from min(due_at) - now()) * 1000)::float`.as("ms"))
    .where("paused", "=", false)
    .executeTakeFirstOrThrow();
  return ms === null ? Infinity : Math.max(0, ms);
}

/** Sets each schedule's own clock forward, for good. */
export async function bringSchedulesForward(db: Queryable, ms: number): Promise<void> {
  await query(db)
    .updateTable("schedules")
    .set({ aheadMs: sql`ahead_ms + ${ms}`, dueAt: sql`next_at - (ahead_ms + ${ms}) * interval '1 ms'` })
    .execute();
}
