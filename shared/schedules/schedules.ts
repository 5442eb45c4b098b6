import { sql } from "kysely";
import { v7 } from "uuid";
import type { Page } from "../../sdk/client/requests.ts";
import { ScheduleName, type Schedule } from "../../sdk/client/schedules.ts";
import { anyOf, badCursor, NOW, toJson, toPage, transaction, utc, type Pool, type Queryable } from "../db/index.ts";
import { Refusal } from "../errors.ts";
import { tickAfter, type Timing } from "./cron.ts";
import type { ScheduleDefinition } from "./definition.ts";
import { NEXT_REVISION, query, SCHEDULE_NOW, type ScheduleRow } from "./tables.ts";

// What callers do with schedules.

/** A caller sees its tenant's schedules, and with a list of agents only theirs. */
interface Viewer {
  tenant: string;
  agents: string[] | null;
}

const MAX_OF_TENANT = 100_000;

function visibleTo(db: Queryable, { tenant, agents }: Viewer) {
  return query(db)
    .selectFrom("schedules")
    .selectAll()
    .select(SCHEDULE_NOW)
    .where("tenant", "=", tenant)
    .$if(agents !== null, (found) => found.where("agent", "=", anyOf(agents ?? [])));
}

export async function findSchedule(db: Queryable, viewer: Viewer, name: string, lock = false): Promise<ScheduleRow> {
  const named = visibleTo(db, viewer)
    .where("name", "=", name)
    .$if(lock, (found) => found.forUpdate());
  const schedule = ScheduleName.safeParse(name).success ? await named.executeTakeFirst() : undefined;
  if (!schedule) throw new Refusal("not_found", `There is no schedule ${JSON.stringify(name)}`);
  return schedule;
}

/** In order of name. */
export async function listSchedules(
  db: Queryable,
  viewer: Viewer,
  { agent, limit, cursor = "" }: { agent?: string; limit: number; cursor?: string },
): Promise<Page<Schedule>> {
  const after = Buffer.from(cursor, "base64url").toString();
  if (cursor && !ScheduleName.safeParse(after).success) throw badCursor();
  const rows = await visibleTo(db, viewer)
    .where((eb) => eb.and({ agent }))
    .where("name", ">", after)
    .orderBy("name")
    .limit(limit + 1)
    .execute();
  return toPage(rows, limit, ({ name }) => Buffer.from(name).toString("base64url"), publicSchedule);
}

export async function createSchedule(db: Pool, tenant: string, definition: ScheduleDefinition): Promise<ScheduleRow> {
  const row = newRow(tenant, definition, await readNow(db));
  return transaction(db, {}, async (connection) => {
    const created = await query(connection)
      .insertInto("schedules")
      .values(row)
      .onConflict((conflict) => conflict.doNothing())
      .returningAll()
      .returning(SCHEDULE_NOW)
      .executeTakeFirst();
    if (!created) throw new Refusal("schedule_exists", `There is already a schedule "${definition.name}"`);
    const counts = query(connection).selectFrom("schedule_counts").select("count").where("tenant", "=", tenant);
    if ((await counts.executeTakeFirstOrThrow()).count <= MAX_OF_TENANT) return created;
    throw new Refusal("too_many_schedules", `A tenant may have ${MAX_OF_TENANT} schedules: delete one first`);
  });
}

export async function readNow(db: Queryable): Promise<string> {
  return (await query(db).selectNoFrom(NOW.as("now")).executeTakeFirstOrThrow()).now;
}

export function newRow(tenant: string, definition: ScheduleDefinition, now: string) {
  const nextAt = tickAfter(definition, now);
  return { ...columnsOf(definition), id: v7(), tenant, nextAt, dueAt: nextAt };
}

function columnsOf({ input, metadata, ...plain }: ScheduleDefinition) {
  return { ...plain, input: toJson(input), metadata: toJson(metadata) };
}

/** It keeps its pause and its record, and its next tick unless the line or the zone changes. */
export function replaceSchedule(db: Pool, viewer: Viewer, definition: ScheduleDefinition): Promise<ScheduleRow> {
  return withLocked(db, viewer, definition.name, (connection, schedule) => {
    refuseIfOfConfig(schedule);
    return redefine(connection, schedule, definition);
  });
}

/** The transaction must have locked the schedule. */
export function redefine(db: Queryable, schedule: ScheduleRow, definition: ScheduleDefinition): Promise<ScheduleRow> {
  const keepsTiming = schedule.cron === definition.cron && schedule.timezone === definition.timezone;
  return update(db, schedule, { ...columnsOf(definition), ...(keepsTiming ? {} : fromNowOn(schedule, definition)) });
}

/** Its tasks go on. */
export function deleteSchedule(db: Pool, viewer: Viewer, name: string): Promise<ScheduleRow> {
  return withLocked(db, viewer, name, async (connection, schedule) => {
    refuseIfOfConfig(schedule);
    await query(connection).deleteFrom("schedules").where("id", "=", schedule.id).execute();
    return schedule;
  });
}

export function pauseSchedule(db: Pool, viewer: Viewer, name: string): Promise<ScheduleRow> {
  return withLocked(db, viewer, name, (connection, schedule) => update(connection, schedule, { paused: true }));
}

/** The ticks that came during the pause are not run. */
export function resumeSchedule(db: Pool, viewer: Viewer, name: string): Promise<ScheduleRow> {
  return withLocked(db, viewer, name, async (connection, schedule) =>
    schedule.paused ? update(connection, schedule, { paused: false, ...fromNowOn(schedule, schedule) }) : schedule,
  );
}

/** Postgres's clock may have been set back, and a time that has had its task must not come again. */
function fromNowOn({ now, lastTaskAt, aheadMs }: ScheduleRow, timing: Timing) {
  const nextAt = tickAfter(timing, lastTaskAt && Date.parse(lastTaskAt) > Date.parse(now) ? lastTaskAt : now);
  return { nextAt, dueAt: sql<string>`${nextAt}::timestamptz - ${aheadMs} * interval '1 ms'` };
}

function withLocked(
  db: Pool,
  viewer: Viewer,
  name: string,
  change: (connection: Queryable, schedule: ScheduleRow) => Promise<ScheduleRow>,
): Promise<ScheduleRow> {
  return transaction(db, {}, async (connection) =>
    change(connection, await findSchedule(connection, viewer, name, true)),
  );
}

type Changes = Partial<ReturnType<typeof columnsOf> & ReturnType<typeof fromNowOn> & { paused: boolean }>;

function update(db: Queryable, { id }: ScheduleRow, changes: Changes): Promise<ScheduleRow> {
  return query(db)
    .updateTable("schedules")
    .set({ ...changes, revision: NEXT_REVISION })
    .where("id", "=", id)
    .returningAll()
    .returning(SCHEDULE_NOW)
    .executeTakeFirstOrThrow();
}

function refuseIfOfConfig({ name, configAgents }: ScheduleRow): void {
  if (configAgents === null) return;
  throw new Refusal("schedule_in_config", `The schedule "${name}" is in the config: change it there, or pause it`);
}

export function publicSchedule(schedule: ScheduleRow): Schedule {
  const { name, cron, timezone, agent, input, metadata, overlap, paused, skips } = schedule;
  const { lastTaskId, lastTaskAt, lastSkipAt, lastSkipReason } = schedule;
  return {
    name,
    cron,
    timezone,
    agent,
    text: input.text,
    data: input.data,
    metadata,
    overlap,
    source: schedule.configAgents === null ? "api" : "config",
    paused,
    nextAt: paused ? null : utc(schedule.nextAt),
    lastTask: lastTaskId && lastTaskAt ? { id: lastTaskId, at: utc(lastTaskAt) } : null,
    skips,
    lastSkip: lastSkipAt && lastSkipReason ? { at: utc(lastSkipAt), reason: lastSkipReason } : null,
    createdAt: utc(schedule.createdAt),
  };
}
