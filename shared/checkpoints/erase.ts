import { NIL } from "uuid";
import { writeQueries, type Queryable } from "../db/index.ts";
import { checkpoints, deleteThread, values, writes } from "./tables.ts";

// The caller holds the lock of each thread's context, and its tasks have ended.

export interface Thread {
  contextId: string;
  tenant: string;
}

const TABLES = [checkpoints, values, writes].map(({ name }) => name);
const IN_TREE = "(c.thread, c.tenant, c.root_id) = (tree.thread, tree.tenant, tree.root_id)";

// A later task's checkpoints descend from an earlier task's, share its values, and rebuild delta channels from its
// writes. So the rows of a tree that is such an ancestor stay until the whole thread goes. They lose their scope,
// because a new task under the same idempotency key would get that scope, and take them for its own.
const DELETE_OF_TREES = `
  with trees as materialized (
    select tree.*, exists (
      select from taskfleet.checkpoints c join taskfleet.checkpoints child
        on (child.thread, child.tenant, child.namespace, child.parent_id) = (c.thread, c.tenant, c.namespace, c.id)
      where ${IN_TREE} and child.root_id <> c.root_id) as is_ancestor
    from unnest($1::text[], $2::text[], $3::uuid[]) as tree (thread, tenant, root_id)),
  ${TABLES.map(
    (table) => `${table} as (delete from taskfleet.${table} c using trees tree where ${IN_TREE} and not is_ancestor)`,
  ).join(",\n")}
  update taskfleet.checkpoints c set scope = '${NIL}' from trees tree where ${IN_TREE} and is_ancestor`;

export async function deleteTreeCheckpoints(db: Queryable, trees: (Thread & { rootId: string })[]): Promise<void> {
  const fields = ["contextId", "tenant", "rootId"] as const;
  await db.query(
    DELETE_OF_TREES,
    fields.map((field) => trees.map((tree) => tree[field])),
  );
}

export async function deleteThreads(db: Queryable, threads: Thread[]): Promise<void> {
  const rows = threads.map(({ contextId: thread, tenant }) => deleteThread({ thread, tenant }));
  for (const statement of writeQueries(rows)) await db.query(statement);
}
