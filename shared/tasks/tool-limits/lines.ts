import { sql, type RawBuilder } from "kysely";
import type { Pool, Queryable } from "../../db/index.ts";
import { refAt } from "../model/tables.ts";
import type { TaskRef } from "../model/task.ts";
import { wake } from "../model/waits.ts";
import type { TaskStore } from "../store/store.ts";
import { hasLine, IS_PAST, lineOf, ms, TICKETS, underToolLock } from "./tables.ts";

// The workers' side of a tool's limits: they call tasks from its line, as many as there is room for.

const AT_ONCE = 256;
/**
 * It takes a task some tens of milliseconds to come back, in which its place would stand empty. So those whose place
 * should be free within this time are called as well, and wait the last moment in the tool service.
 */
const AHEAD_MS = 300;
const MAX_AHEAD = 16;

const LINE = lineOf("$1");
const SINCE = "(w.request->>'since')::float";
const tenantAfter = (tenant: string): string => `coalesce(
  (select w.tenant from ${LINE} and w.tenant > ${tenant} order by w.tenant limit 1),
  (select w.tenant from ${LINE} order by w.tenant limit 1))`;

// If calls have become slow, the age of the newest place shows that before any of them has ended.
const ROOM = `
  select last_tenant, least(
      concurrency - held + least(${MAX_AHEAD}, floor(concurrency * ${AHEAD_MS}.0 / greatest(coalesce(call_ms, 'infinity'), newest_ms, 1))),
      max_starts - starts + least(${MAX_AHEAD}, max_starts * (${AHEAD_MS} / per_ms) + (select count(*) from (
        select from taskfleet.tool_starts where tool = $1 and started_by <= now() + ${ms(`${AHEAD_MS} - per_ms`)}
        limit ${MAX_AHEAD}) soon)),
      ${AT_ONCE} + called) - called as room
  from taskfleet.tool_limits,
    (select count(*) as held, 1000 * extract(epoch from now() - max(taken_at))::float as newest_ms
     from taskfleet.tool_places where tool = $1) places,
    (select count(*) as called from (${TICKETS}) tickets) tickets
  where tool = $1`;

/** Tenants take turns, and each one's tasks go in order of arrival. A wait that is locked is being canceled. */
const CALL_NEXT = `
  with recursive limits as materialized (${ROOM}),
    turns (tenant, turn) as (
      select ${tenantAfter("last_tenant")}, 1 from limits where room > 0
      union all
      select ${tenantAfter("turns.tenant")}, turn + 1 from turns, limits where turn < room and turns.tenant is not null),
    chosen as materialized (
      select id, tenant, turns[row_number() over (partition by tenant order by since, id)] as turn
      from (select tenant, array_agg(turn order by turn) as turns from turns group by tenant) shares, lateral (
        select w.id, ${SINCE} as since from ${LINE} and w.tenant = shares.tenant
        order by ${SINCE}, w.id limit cardinality(turns) for no key update skip locked) oldest),
    noted as (
      update taskfleet.tool_limits set last_tenant = (select tenant from chosen order by turn desc limit 1)
      where tool = $1 and exists (table chosen)),
    called as (
      update taskfleet.waits w set expires_at = statement_timestamp() + turn * interval '1 microsecond'
      from chosen where w.id = any(array[chosen.id]) returning w.id, w.task_id, turn)
  select id, ${refAt("called.task_id")} as task
  from called order by turn`;

const NEED_A_LOOK = `
  select tool from taskfleet.tool_limits l where tool = coalesce($1, tool) and coalesce(
    ${hasLine("l.tool")},
    (select true from taskfleet.tool_places where $1 is null and tool = l.tool and held_until < now() limit 1),
    (select true from taskfleet.tool_starts s where $1 is null and ${IS_PAST} order by started_by limit 1))`;

/**
 * Calls the tasks that there is room for, from one tool's line or from all. With no tool, it also drops the places and
 * starts that have expired. It is safe to run in many processes at once, and `fireTimers` wakes any that it fails to.
 */
export async function advanceLines({ db, store }: { db: Pool; store: TaskStore }, only?: string): Promise<void> {
  const { rows } = await db.query<{ tool: string }>({ name: "tools-with-lines", text: NEED_A_LOOK, values: [only] });
  for (const { tool } of rows) {
    const decision = { name: "call-next-in-line", text: CALL_NEXT };
    for (const { id, task } of await underToolLock<{ id: string; task: TaskRef }>(db, tool, [], decision)) {
      // Not awaited, so that a tree which somebody has locked holds up no line.
      const wait = { id, kind: "limit", taskId: task.id } as const;
      store.change(task, (tree) => wake(tree, wait, "expired", null), "wake").catch(() => {});
    }
  }
}

// The rest is for the test clock.

/** SQL: whether a task, of one tree or of any, waits for a place that it will get although no time passes. */
export const awaitsPlace = (rootId: string | undefined): RawBuilder<boolean> => sql`exists (
  select from taskfleet.waits w where w.kind = 'limit' and w.state = 'pending' and ${rootId ? sql`w.root_id = ${rootId}` : sql`true`} and (
    w.expires_at is not null or not exists (
      select from taskfleet.tool_limits where tool = w.request->>'name' and starts >= max_starts)))`;

/** SQL: the times at which a rate limit makes room for a task that waits. */
export const WINDOWS_MOVE = `
  select started_by + ${ms("per_ms")} from taskfleet.tool_limits l join taskfleet.tool_starts using (tool)
  where per_ms is not null and ${hasLine("l.tool")}`;

export async function moveWindowsOn(db: Queryable, byMs: number): Promise<void> {
  await db.query(`update taskfleet.tool_starts set started_by = started_by - ${ms("$1::float")}`, [byMs]);
}
