import type { Queryable } from "../db/postgres.ts";
import type { TaskRef } from "./rows.ts";

// The caller holds each context's lock, in a transaction, and the trees have ended.

export type ContextRef = Pick<TaskRef, "tenant" | "contextId">;

const OF_TREE = ["events", "waits", "steps", "effects", "deliveries", "webhooks"];
const OF_THREAD = ["checkpoints", "checkpoint_values", "checkpoint_writes"];

const TREES = "unnest($1::text[], $2::text[], $3::uuid[]) as tree (thread, tenant, root_id)";
const IN_TREE = "(c.thread, c.tenant, c.root_id) = (tree.thread, tree.tenant, tree.root_id)";

// A later task's checkpoints descend from an earlier one's, share its values, and rebuild delta channels from its
// writes. So an ancestor's stay until the context goes, under no scope, since an idempotency key can bring that back.
const DELETE_CHECKPOINTS = `
  with trees as materialized (
    select tree.*, exists (
      select from taskfleet.checkpoints c join taskfleet.checkpoints child
        on (child.thread, child.tenant, child.namespace, child.parent_id) = (c.thread, c.tenant, c.namespace, c.id)
      where ${IN_TREE} and child.root_id <> c.root_id) as is_ancestor
    from ${TREES}),
  ${OF_THREAD.map(
    (table) => `${table} as (delete from taskfleet.${table} c using trees tree where ${IN_TREE} and not is_ancestor)`,
  ).join(",\n")}
  update taskfleet.checkpoints c set scope = '00000000-0000-0000-0000-000000000000'
  from trees tree where ${IN_TREE} and is_ancestor`;

// Spans go with their tasks. A row of `remote_tasks` holds only ids, and stays until the other server has been told.
const DELETE_TASKS = `
  with gone as (
    delete from taskfleet.tasks where id = any($1) or (root_id = any($1) and parent_id is not null) returning id)
  delete from taskfleet.artifacts where task_id = any(array(select id from gone))`;

/** Deletes whole trees. Their turns stay in the transcript. */
export async function deleteTrees(db: Queryable, roots: TaskRef[]): Promise<void> {
  const ids = roots.map(({ id }) => id);
  await Promise.all([
    ...OF_TREE.map((table) => db.query(`delete from taskfleet.${table} where root_id = any($1)`, [ids])),
    db.query(DELETE_CHECKPOINTS, [...columnsOf(roots), ids]),
    db.query(DELETE_TASKS, [ids]),
  ]);
}

const DELETE_EMPTY_CONTEXTS = `
  with empty as materialized (
    select distinct * from unnest($1::text[], $2::text[]) as context (id, tenant)
    where not exists (select from taskfleet.tasks t where t.context_id = context.id and t.tenant = context.tenant)),
  ${OF_THREAD.map((table) => `${table} as (delete from taskfleet.${table} where (thread, tenant) in (table empty))`).join(",\n")}
  delete from taskfleet.turns where (context_id, tenant) in (table empty)`;

/** Deletes the transcript and the checkpoints of each of these contexts that has no task left. */
export async function deleteEmptyContexts(db: Queryable, contexts: ContextRef[]): Promise<void> {
  await db.query(DELETE_EMPTY_CONTEXTS, columnsOf(contexts));
}

function columnsOf(contexts: ContextRef[]): string[][] {
  return [contexts.map(({ contextId }) => contextId), contexts.map(({ tenant }) => tenant)];
}
