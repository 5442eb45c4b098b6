import type { QueryConfig } from "pg";
import { liveCodeOf, PAUSED_AGENTS } from "../../agents/index.ts";
import { selectList, toJson, type Queryable } from "../../db/index.ts";
import { subscribersOf } from "../../webhooks/index.ts";
import { isAwaited, leases, taskColumns } from "../model/tables.ts";
import { contextKey, refOf, type ContextRef, type TaskRef } from "../model/task.ts";

/** What a change needs to read besides its tree. */
export interface Wants {
  /** The input of the task that it names. */
  input?: boolean;
  /** The approval under this key. */
  approval?: { scope: string; key: string };
}

export interface TreeRequest {
  ref: TaskRef;
  wants: Wants;
}

/**
 * Takes each context's lock if it is free, and answers `{locked}` for each in order. Nobody who holds one waits for
 * another, so they cannot deadlock and a busy context holds up no other.
 */
export function lockContexts(contexts: ContextRef[]): QueryConfig {
  return {
    name: "lock-contexts",
    text: "select pg_try_advisory_xact_lock(hashtextextended(key, 0)) as locked from unnest($1::text[]) key",
    values: [contexts.map(contextKey)],
  };
}

/** Waits for the same lock. A transaction that does this must take no other. */
export async function waitForContext(connection: Queryable, context: ContextRef): Promise<void> {
  await connection.query("select pg_advisory_xact_lock(hashtextextended($1, 0))", [contextKey(context)]);
}

const openTree = (rootId: string): string => `
  select * from taskfleet.tasks where id = ${rootId}
  union all
  select * from taskfleet.tasks where root_id = ${rootId} and parent_id is not null and phase <> 'ended'`;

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
      lateral (select ${selectList("t", taskColumns)} from (${openTree("first.id")}) t) task) as "otherTree",
    (select input from taskfleet.tasks where r."withInput" and id = r.id) as input,
    (select to_json(a) from (
      select id, task_id as "taskId", state, expires_at as "expiresAt", ${isAwaited("w")} as awaited
      from taskfleet.waits w where scope = r.scope and key = r.key and kind = 'approval') a) as approval,
    ${PAUSED_AGENTS} as "pausedAgents",
    coalesce((select ${liveCodeOf("t.agent")} from taskfleet.tasks t
      where r."withInput" and t.id = r.id and t.last_lease > 0), '[]') as "liveCode",
    ${subscribersOf('r."rootId"')} as subscribers
  from rows from (json_to_recordset($1) as (
      id uuid, tenant text, "contextId" text, "rootId" uuid, "withInput" boolean, scope uuid, key text))
    with ordinality r,
    lateral (
      select json_agg(task order by task.depth, task.id) as tasks, json_agg(lease) filter (where lease.number > 0) as leases
      from (select ${selectList("t", taskColumns)} from (${openTree('r."rootId"')}) t) task
      left join lateral (
        select ${selectList("l", leases.columns)} from taskfleet.leases l where l.task_id = task.id) lease on true
    ) tree
  order by r.ordinality`;

/** Answers a `TreeSnapshot` for each. It must be a later statement than the lock, so that its snapshot is later too. */
export function loadTrees(requests: TreeRequest[]): QueryConfig {
  return {
    name: "load-trees",
    text: LOAD_TREES,
    values: [toJson(requests.map(({ ref, wants }) => ({ ...refOf(ref), withInput: wants.input, ...wants.approval })))],
  };
}
