import type { QueryConfig } from "pg";
import { liveCodeOf, PAUSED_AGENTS } from "../../agents/index.ts";
import { selectList, type Queryable } from "../../db/index.ts";
import { subscribersOf } from "../../webhooks/index.ts";
import { WAIT_KINDS } from "../model/state-machine.ts";
import { isAwaited, leases, taskColumns } from "../model/tables.ts";
import { contextKey, type ContextRef, type TreeRef } from "../model/task.ts";

/** The tasks of one tree that some changes name, and those of them that they claim. */
export interface TreeRequest extends TreeRef {
  ids: string[];
  claimed: string[];
}

/** An input or metadata of up to this many bytes comes with the snapshot. A claim asks for a larger one. */
const SMALL_BYTES = 32 * 1024;

/** SQL: takes the lock of the context with this `contextKey`, if it is free. */
export const tryLock = (key: string): string => `pg_try_advisory_xact_lock(hashtextextended(${key}, 0))`;

/**
 * Takes each context's lock if it is free, and answers `{locked}` for each in order. Nobody who holds one waits for
 * another, so they cannot deadlock and a busy context holds up no other.
 */
export function lockContexts(contexts: ContextRef[]): QueryConfig {
  return {
    name: "lock-contexts",
    text: `select ${tryLock("key")} as locked from unnest($1::text[]) key`,
    values: [contexts.map(contextKey)],
  };
}

/** Waits for the same lock. A transaction that does this must take no other. */
export async function waitForContext(connection: Queryable, context: ContextRef): Promise<void> {
  await connection.query("select pg_advisory_xact_lock(hashtextextended($1, 0))", [contextKey(context)]);
}

/** SQL: the columns of an `OpenWait`, from the wait `w`. */
export const OPEN_WAIT = `w.id, w.task_id as "taskId", w.kind,
  (w.kind = 'approval' and w.request->>'kind' = 'outcome') as "aboutOutcome"`;

/** SQL: a condition on the wait `w`. An approval about an outcome stays pending when its task no longer waits for it. */
export const IS_OPEN = `w.state = 'pending' and (w.kind <> 'approval' or ${isAwaited("w")})`;

/** SQL: the `tasks` and `leases` of a `TreePart`, from the tasks `part`. */
export const TASKS_AND_LEASES = `
  (select coalesce(json_agg(task), '[]') from (select ${selectList("part", taskColumns)} from part) task) as tasks,
  (select coalesce(json_agg(lease), '[]') from part, lateral (
    select ${selectList("l", leases.columns)} from taskfleet.leases l
    where part.phase = 'running' and l.task_id = part.id offset 0) lease) as leases`;

const KINDS = Object.keys(WAIT_KINDS).join();

/** SQL: a query for the `TreePart` of the tasks with these ids and of their ancestors. */
export const lineagesOf = (ids: string): string => `
  with recursive lineage (id) as (
      select unnest(${ids})
      union
      select t.parent_id from lineage, lateral (select parent_id from taskfleet.tasks where id = lineage.id offset 0) t
      where t.parent_id is not null),
    part as materialized (select t.* from lineage, lateral (select * from taskfleet.tasks where id = lineage.id offset 0) t)
  select ${TASKS_AND_LEASES},
    (select coalesce(json_agg(oldest), '[]') from part, unnest('{${KINDS}}'::text[]) each_kind, lateral (
      select ${OPEN_WAIT} from taskfleet.waits w
      where w.task_id = part.id and w.kind = each_kind and ${IS_OPEN} order by w.id limit 1) oldest) as waits`;

/** SQL: a JSON value, or null if its text is longer than `bytes`. */
export const ifWithin = (json: string, bytes: string | number): string =>
  `case when octet_length(${json}::text) <= ${bytes} then ${json} end`;

/** SQL: the `context` of a snapshot, for the tree `r`. */
export const CONTEXT = `(
  select jsonb_build_object('owner', owner) from taskfleet.contexts where id = r."contextId" and tenant = r.tenant)`;

/** A `TreeSnapshot` for each `TreeRequest`, in order. */
export const LOAD_TREES = `
  select
    to_json(clock_timestamp()) as now,
    coalesce((select max(position) from taskfleet.turns where context_id = r."contextId" and tenant = r.tenant), 0) as turns,
    ${CONTEXT} as context,
    lineages.*,
    (select xmin::text from taskfleet.tasks where id = r."rootId") as version,
    (select to_json(other) from (
      select ${selectList("t", taskColumns)} from taskfleet.tasks t
      where context_id = r."contextId" and tenant = r.tenant and turn is not null and id <> r."rootId"
      order by turn, created_at, id limit 1) other) as "otherRoot",
    (select coalesce(json_agg(claim), '[]') from (
      select t.id, ${ifWithin("t.input", SMALL_BYTES)} as input,
        case when t.last_lease > 0 then ${liveCodeOf("t.agent")} else '[]' end as "liveCode"
      from taskfleet.tasks t where t.id = any(r.claimed)) claim) as claims,
    (select ${ifWithin("metadata", SMALL_BYTES)} from taskfleet.tasks where r.claimed <> '{}' and id = r."rootId") as metadata,
    ${PAUSED_AGENTS} as "pausedAgents",
    ${subscribersOf('r."rootId"')} as subscribers
  from rows from (json_to_recordset($1) as (tenant text, "contextId" text, "rootId" uuid, ids uuid[], claimed uuid[]))
    with ordinality r,
    lateral (${lineagesOf('r.ids || r."rootId"')}) lineages
  order by r.ordinality`;
