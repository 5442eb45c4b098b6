import { isUndecided } from "../../shared/approvals/open-outcomes.ts";
import { commit, type Pool } from "../../shared/db/postgres.ts";
import { deleteEmptyContexts, deleteTrees } from "../../shared/tasks/delete-rows.ts";
import { lockContexts } from "../../shared/tasks/load-trees.ts";
import type { TaskRef } from "../../shared/tasks/rows.ts";
import { confirmExpired, findExpired, type ExpiredRoot } from "./expired-trees.ts";

const TREES_AT_ONCE = 100;
const ROWS_AT_ONCE = 1_000;

// The timeout frees the locks of a frozen process. The rest keeps a batch to its indexes, whatever the statistics say.
const BEGIN = `
  begin isolation level read committed; set local idle_in_transaction_session_timeout = 5000;
  set local jit = off; set local enable_seqscan = off; set local enable_hashjoin = off;
  set local enable_mergejoin = off`;

/** What belongs to no tree: the rows of an MCP client's own calls, and the counts that crashes have left. */
const OUTSIDE_TREES = {
  effects: `root_id is null and created_at < $1 and not ${isUndecided("effects")}`,
  // After the effects, or a call whose decision had gone would be asked about again.
  waits: `root_id is null and state <> 'pending' and settled_at < $1`,
  deliveries: "root_id is null and state <> 'pending' and created_at < $1",
  unfinished_calls: "running_until < least($1, now() - interval '1 day')",
};

/** One pass that deletes, in small batches, all that has been over for `retentionMs`. `signal` ends it between two. */
export async function deleteExpired(db: Pool, retentionMs: number, signal?: AbortSignal): Promise<void> {
  const { rows } = await db.query<{ cutoff: string }>("select (now() - $1 * interval '1 ms')::text as cutoff", [
    retentionMs,
  ]);
  const cutoff = String(rows[0]?.cutoff);

  let last: ExpiredRoot | undefined;
  while (!signal?.aborted) {
    const roots = await findExpired(db, cutoff, last, TREES_AT_ONCE);
    if (roots.length > 0) await deleteBatch(db, cutoff, roots);
    if (roots.length < TREES_AT_ONCE) break;
    last = roots.at(-1);
  }

  for (const [table, over] of Object.entries(OUTSIDE_TREES)) {
    const batch = `select ctid from taskfleet.${table} where ${over} limit ${ROWS_AT_ONCE} for update skip locked`;
    while (!signal?.aborted) {
      const { rowCount } = await db.query(`delete from taskfleet.${table} where ctid = any(array(${batch}))`, [cutoff]);
      if (rowCount !== ROWS_AT_ONCE) break;
    }
  }
}

/** A context that is busy, or that another worker is clearing, is left for the next pass. */
async function deleteBatch(db: Pool, cutoff: string, roots: TaskRef[]): Promise<void> {
  const connection = await db.connect();
  try {
    await connection.query(BEGIN);
    const locks = await connection.query<{ locked: boolean }>(
      lockContexts(roots.map((ref) => ({ ref, withInput: false }))),
    );
    const locked = roots.filter((_root, index) => locks.rows[index]?.locked);
    const expired = await confirmExpired(connection, cutoff, locked);
    await deleteTrees(connection, expired);
    await deleteEmptyContexts(connection, expired);
    await commit(connection);
    connection.release();
  } catch (error) {
    connection.release(true);
    throw error;
  }
}
