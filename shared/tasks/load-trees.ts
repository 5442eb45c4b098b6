import type { QueryConfig } from "pg";
import { toJson } from "../db/json.ts";
import { selectList } from "../db/row-writer.ts";
import { subscribersOf } from "../webhooks/rows.ts";
import type { TaskRef } from "./rows.ts";
import { leaseColumns, taskColumns } from "./tables.ts";

export interface TreeRequest {
  ref: TaskRef;
  withInput: boolean;
}

export function contextKey({ tenant, contextId }: Pick<TaskRef, "tenant" | "contextId">): string {
  return `taskfleet/${tenant.length}/${tenant}/${contextId}`;
}

/**
 * Takes each context's lock if it is free, and answers `{locked}` for each in order. Nobody who holds one waits for
 * another, so they cannot deadlock and a busy context holds up no other.
 */
export function lockContexts(requests: TreeRequest[]): QueryConfig {
  return {
    name: "lock-contexts",
    text: "select pg_try_advisory_xact_lock(hashtextextended(key, 0)) as locked from unnest($1::text[]) key",
    values: [requests.map(({ ref }) => contextKey(ref))],
  };
}

const openTree = (rootId: string): string => `
  select * from taskfleet.tasks where id = ${rootId}
  union all
  select * from taskfleet.tasks where root_id = ${rootId} and parent_id is not null and phase <> 'ended'`;

/** A condition on a wait or a ledger row: its task has neither ended nor been handed to another agent. */
export const isAwaited = (row: string): string => `exists (
  select from taskfleet.tasks owner
  where owner.id = ${row}.task_id and owner.scope = ${row}.scope and owner.phase <> 'ended' offset 0)`;

const LOAD_TREES = `
  select
    to_json(clock_timestamp()) as now,
    coalesce((select max(position) from taskfleet.turns where context_id = r."contextId" and tenant = r.tenant), 0) as turns,
    coalesce(tree.tasks, '[]') as tasks,
    coalesce(tree.leases, '[]') as leases,
    (select coalesce(json_agg(w order by w.id), '[]') from (
      select id, task_id as "taskId", kind, request, expires_at as "expiresAt", inherited
      from taskfleet.waits w where root_id = r."rootId" and state = 'pending'
        and (kind <> 'approval' or ${isAwaited("w")})) w) as waits,
    (select coalesce(json_agg(task), '[]') from (
      select id from taskfleet.tasks
      where context_id = r."contextId" and tenant = r.tenant and turn is not null and id <> r."rootId"
      order by turn, created_at, id limit 1) first,
      lateral (select ${selectList("t", taskColumns)} from (${openTree("first.id")}) t) task) as rival,
    (select input from taskfleet.tasks where r."withInput" and id = r.id) as input,
    array(select name from taskfleet.agents where paused) as "pausedAgents",
    (select coalesce(json_agg(live), '[]') from taskfleet.tasks t, taskfleet.workers w, json_array_elements(w.code) live
     where r."withInput" and t.id = r.id and t.last_lease > 0 and w.alive_until > now() and live->>'agent' = t.agent
    ) as "liveCode",
    ${subscribersOf('r."rootId"')} as subscribers
  from rows from (json_to_recordset($1) as (id uuid, tenant text, "contextId" text, "rootId" uuid, "withInput" boolean))
    with ordinality r,
    lateral (
      select json_agg(task order by task.depth, task.id) as tasks, json_agg(lease) filter (where lease.number > 0) as leases
      from (select ${selectList("t", taskColumns)} from (${openTree('r."rootId"')}) t) task
      left join lateral (
        select ${selectList("l", leaseColumns)} from taskfleet.leases l where l.task_id = task.id) lease on true
    ) tree
  order by r.ordinality`;

/** Answers a `TreeSnapshot` for each. It must be a later statement than the lock, so that its snapshot is later too. */
export function loadTrees(requests: TreeRequest[]): QueryConfig {
  return {
    name: "load-trees",
    text: LOAD_TREES,
    values: [toJson(requests.map(({ ref, withInput }) => ({ ...ref, withInput })))],
  };
}
