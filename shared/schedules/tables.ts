import { sql } from "kysely";
import type { Schedule, SkipReason } from "../../sdk/client/schedules.ts";
import type { Message, Metadata } from "../../sdk/client/schemas.ts";
import { column, queryBuilder, rowWriter, sqlState, table, type RowOf } from "../db/index.ts";

const { uuid, text, boolean, integer, bigint, time, typed, json, oneOf, orNull, withDefault } = column;

export const schedules = table("schedules", {
  /** Its tasks' ids are made from this, so one that is deleted and made again shares none with the first. */
  id: uuid,
  tenant: text,
  name: text,
  /** The agents of the config that has it, by which a later version of that config is known. Null if the API made it. */
  configAgents: orNull(typed<string[]>("text[]")),
  cron: text,
  timezone: text,
  agent: text,
  input: json<Message>(),
  metadata: json<Metadata>(),
  overlap: oneOf<Schedule["overlap"]>(),
  paused: withDefault(boolean),
  /** The next tick's nominal time, and when it is due. They differ by `aheadMs`, which only the test clock adds to. */
  nextAt: time,
  dueAt: time,
  aheadMs: withDefault(typed<number>("double precision")),
  /** It rises with every change, so that whoever acts on an earlier reading of the row is stopped. */
  revision: withDefault(bigint),
  lastTaskId: orNull(uuid),
  lastTaskAt: orNull(time),
  skips: withDefault(integer),
  lastSkipAt: orNull(time),
  lastSkipReason: orNull(oneOf<SkipReason>()),
  createdAt: withDefault(time),
});

/** Triggers keep it. */
export const scheduleCounts = table("schedule_counts", { tenant: text, count: integer });

export const query = queryBuilder<typeof schedules | typeof scheduleCounts>();

export interface ScheduleRow extends RowOf<typeof schedules.columns> {
  /** The time by the schedule's own clock when the row was read. */
  now: string;
}

export const SCHEDULE_NOW = sql<string>`now() + ahead_ms * interval '1 ms'`.as("now");
export const NEXT_REVISION = sql<string>`schedules.revision + 1`;

/** SQL: when a tick of the schedule `s` is due. */
export const dueAtOf = (s: string, nextAt: string): string => `${nextAt} - ${s}.ahead_ms * interval '1 ms'`;

const SCHEDULE_CHANGED = "TFS01";

/**
 * Goes into the task store's batch, so that a task and its schedule's advance commit together. If the schedule has been
 * changed or deleted since `revision`, neither does. The store runs it inside a function, which is what lets it raise.
 */
export const recordTask = rowWriter(
  "record-scheduled-tasks",
  { id: uuid, revision: orNull(bigint), taskId: uuid, at: time, nextAt: orNull(time) },
  (rows) => `
    update taskfleet.schedules s
    set revision = s.revision + 1, last_task_id = r."taskId", last_task_at = r.at,
      next_at = coalesce(r."nextAt", s.next_at), due_at = coalesce(${dueAtOf("s", 'r."nextAt"')}, s.due_at)
    from ${rows} where s.id = r.id and s.revision = coalesce(r.revision, s.revision);
    if exists (
      select from ${rows} where r."taskId" is distinct from (select last_task_id from taskfleet.schedules where id = r.id))
    then raise 'a schedule has changed since it was read' using errcode = '${SCHEDULE_CHANGED}';
    end if`,
);

export const SCHEDULE_WRITERS = [recordTask];

/** Whether a task was not stored because its schedule must be read again. */
export function isScheduleChanged(error: unknown): boolean {
  return sqlState(error) === SCHEDULE_CHANGED;
}
