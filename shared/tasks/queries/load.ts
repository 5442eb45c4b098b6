import { sql } from "kysely";
import { PAUSED_AGENTS } from "../../agents/index.ts";
import { anyOf, NOW, type Queryable } from "../../db/index.ts";
import { query } from "../model/tables.ts";
import type { LeaseRow, TaskRow } from "../model/task.ts";
import { awaitsPlace } from "../tool-limits/lines.ts";

/** What one tenant's tasks ask of one agent at this moment. */
export interface Load {
  tenant: string;
  agent: string;
  backlog: number;
  oldestWaitMs: number;
  running: number;
}

/** With no tenant, every tenant's. An agent with nothing to do is left out. */
export function readLoad(db: Queryable, tenant?: string): Promise<Load[]> {
  // Both parts are found by indexes that hold only open work, so ended and paused tasks cost nothing.
  const tasks = query(db).selectFrom("tasks").select(["tenant", "agent"]);
  const due = tasks.select("dueAt").where("jobId", "is not", null).where("dueAt", "<=", NOW);
  const leased = query(db).selectFrom("leases").select("taskId");
  const running = tasks
    .select(sql<string | null>`null`.as("dueAt"))
    .where("id", "=", sql<string>`any(array(${leased}))`);
  return query(db)
    .selectFrom(due.unionAll(running).as("open"))
    .select(["tenant", "agent", sql<number>`count(due_at)::integer`.as("backlog")])
    .select(sql<number>`(count(*) - count(due_at))::integer`.as("running"))
    .select(sql<number>`coalesce(round(extract(epoch from now() - min(due_at)) * 1000), 0)::float`.as("oldestWaitMs"))
    .where((eb) => eb.and({ tenant }))
    .groupBy(["tenant", "agent"])
    .execute();
}

/** Every lease that stands, with its worker. */
export function listLeases(db: Queryable): Promise<Pick<LeaseRow, "taskId" | "number" | "workerId">[]> {
  return query(db).selectFrom("leases").select(["taskId", "number", "workerId"]).execute();
}

/** How far each of these tasks has come. */
export function readPhases(db: Queryable, ids: string[]): Promise<Pick<TaskRow, "id" | "phase" | "lastLease">[]> {
  return query(db).selectFrom("tasks").select(["id", "phase", "lastLease"]).where("id", "=", anyOf(ids)).execute();
}

/** Those of these tasks that are open or go on in an open retry, each with the id of the open one. */
export async function findStillOpen(db: Queryable, ids: string[]): Promise<Map<string, string>> {
  if (ids.length === 0) return new Map();
  const { rows } = await sql<{ first: string; id: string }>`
    with recursive chain as (
      select id as first, id, phase from taskfleet.tasks where id = any(${ids})
      union all
      select chain.first, retry.* from chain, lateral (select id, phase from taskfleet.tasks where retry_of = chain.id offset 0) retry)
    select first, id from chain where phase <> 'ended'`.execute(query(db));
  return new Map(rows.map(({ first, id }) => [first, id]));
}

export function sumLoad(loads: Load[]): Omit<Load, "tenant" | "agent"> {
  return {
    backlog: loads.reduce((sum, { backlog }) => sum + backlog, 0),
    oldestWaitMs: loads.reduce((most, { oldestWaitMs }) => Math.max(most, oldestWaitMs), 0),
    running: loads.reduce((sum, { running }) => sum + running, 0),
  };
}

/**
 * Null while a task of the tree, or with no tree of the fleet, is about to run, is running, or waits for a call to end
 * and free its place. Otherwise a mark that stays the same for as long as none runs. The delay before a retry counts as
 * rest only for the whole fleet.
 */
export async function readRest(db: Queryable, rootId?: string): Promise<string | null> {
  const isBusy = rootId
    ? sql<boolean>`phase in ('ready', 'running', 'delayed')`
    : sql<boolean>`phase = 'running' or phase = 'ready' and job_id is not null and agent <> all(${sql.raw(PAUSED_AGENTS)}::text[])`;
  const { mark } = await query(db)
    .selectFrom("tasks")
    .select(
      sql<
        string | null
      >`case when bool_or(${isBusy}) or ${awaitsPlace(rootId)} then null else concat(count(*), '/', sum(last_lease)) end`.as(
        "mark",
      ),
    )
    .where((eb) => eb.and({ rootId }))
    .executeTakeFirstOrThrow();
  return mark;
}
