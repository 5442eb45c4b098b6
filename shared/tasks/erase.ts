import { commit, type Pool, type Queryable } from "../db/postgres.ts";
import { deleteEmptyContexts, deleteTrees, type ContextRef } from "./delete-rows.ts";
import { contextKey } from "./load-trees.ts";
import { Refusal } from "./refusal.ts";
import { cancelTask } from "./requests.ts";
import type { TaskRef } from "./rows.ts";
import type { TaskStore } from "./store.ts";

interface Root extends TaskRef {
  entryAgent: string;
  open: boolean;
}

/** Tasks may keep arriving while the open ones are being canceled. */
const MAX_ROUNDS = 10;

/**
 * Cancels a conversation's open tasks, and deletes all that the fleet holds of it in one transaction. `check` may throw
 * to stop that, and sees every root that is about to be touched. Resolves with false if there was nothing to erase.
 */
export async function eraseContext(
  { db, store }: { db: Pool; store: TaskStore },
  context: ContextRef,
  check: (roots: Root[]) => void,
): Promise<boolean> {
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const { open, deleted } = await deleteIfEnded(db, context, check);
    if (open.length === 0) return deleted > 0;
    // The newest go first, so that none of them is given the turn.
    for (const root of open) await cancelTask(store, root).catch(unlessEnded);
  }
  throw new Refusal("context_busy", "The conversation keeps getting new tasks: stop sending them, and ask again");
}

/** A task that has ended has no lease, so no worker or tool can write for it afterwards. */
async function deleteIfEnded(db: Pool, context: ContextRef, check: (roots: Root[]) => void) {
  const connection = await db.connect();
  try {
    // The timeout frees the lock of a frozen process.
    await connection.query("begin; set local idle_in_transaction_session_timeout = 5000");
    await connection.query("select pg_advisory_xact_lock(hashtextextended($1, 0))", [contextKey(context)]);
    const roots = await readRoots(connection, context);
    check(roots);
    const open = roots.filter((root) => root.open);
    const deleted = open.length > 0 ? 0 : await deleteRows(connection, context, roots);
    await commit(connection);
    connection.release();
    return { open, deleted };
  } catch (error) {
    connection.release(true);
    throw error;
  }
}

async function readRoots(db: Queryable, { tenant, contextId }: ContextRef): Promise<Root[]> {
  const { rows } = await db.query<Root>(
    `select id, tenant, context_id as "contextId", id as "rootId", entry_agent as "entryAgent", phase <> 'ended' as open
     from taskfleet.tasks where context_id = $1 and tenant = $2 and parent_id is null order by created_at desc`,
    [contextId, tenant],
  );
  return rows;
}

async function deleteRows(db: Queryable, context: ContextRef, roots: Root[]): Promise<number> {
  await deleteTrees(db, roots);
  await deleteEmptyContexts(db, [context]);
  const tokens = await db.query("delete from taskfleet.tokens where context_id = $1 and tenant = $2", [
    context.contextId,
    context.tenant,
  ]);
  return roots.length + (tokens.rowCount ?? 0);
}

function unlessEnded(error: unknown): void {
  if (!(error instanceof Refusal && error.code === "task_ended")) throw error;
}
