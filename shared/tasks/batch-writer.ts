import { randomUUID } from "node:crypto";
import { commit, isDatabaseOutage, sqlState, type Connection, type Pool, type Queryable } from "../db/postgres.ts";
import { writeQueries, type PendingRow } from "../db/row-writer.ts";
import type { Log } from "../telemetry/log.ts";
import { notify } from "../webhooks/notify.ts";
import { countTime, enforceTime } from "./budgets.ts";
import { loadTrees, lockContexts, type TreeRequest } from "./load-trees.ts";
import { reconcile } from "./state-machine.ts";
import { Tree, type Outbox, type TreeSnapshot } from "./tree.ts";

/** A change that has been decided, and is done once its transaction is known to have committed. */
export interface Decided {
  outbox: Outbox;
  resolve(): void;
}

export interface Change extends TreeRequest {
  /** Alters the tree, and returns the way to tell its caller. If it throws, nothing of it is written. */
  decide(tree: Tree): () => void;
  reject(error: unknown): void;
  /** Set while it is unknown whether an earlier try committed. */
  inDoubt?: Decided & { receipt: string };
}

export type ChangeResult =
  { status: "locked" } | { status: "refused"; error: unknown } | ({ status: "done" } & Decided);

/** Writes changes to different contexts in one transaction of two round trips. Never throws once that is known to have committed. */
export type BatchWriter = (changes: Change[]) => Promise<Map<Change, ChangeResult>>;

export function createBatchWriter(pool: Pool, leaseMs: number, log: Log): BatchWriter {
  // The timeout frees the locks of a frozen process. The rest keeps a plan that was cached while the tables were
  // empty from scanning them once they are full.
  const begin = `
    begin isolation level read committed;
    set local idle_in_transaction_session_timeout = ${Math.ceil(leaseMs / 2)};
    set local plan_cache_mode = force_generic_plan; set local jit = off;
    set local enable_seqscan = off; set local enable_hashjoin = off; set local enable_mergejoin = off`;
  let writer = randomUUID();
  let batch = 0;

  async function transact(connection: Connection, changes: Change[]): Promise<Map<Change, ChangeResult>> {
    const [, locks, snapshots, receipts] = await Promise.all([
      connection.query(begin),
      connection.query<{ locked: boolean }>(lockContexts(changes)),
      connection.query<TreeSnapshot>(loadTrees(changes)),
      readReceipts(connection, changes),
    ]);

    const results = new Map<Change, ChangeResult>();
    const decided = new Map<Change, Decided>();
    const rows: PendingRow[] = [];
    for (const [index, change] of changes.entries()) {
      const snapshot = snapshots.rows[index];
      if (!snapshot || !locks.rows[index]?.locked) results.set(change, { status: "locked" });
      // We hold the lock that the earlier try held, so that try is over and its receipt tells how it ended.
      else if (change.inDoubt && receipts.has(change.inDoubt.receipt)) {
        results.set(change, { status: "done", ...change.inDoubt });
      } else {
        try {
          const tree = new Tree(change.ref, snapshot);
          countTime(tree);
          const resolve = change.decide(tree);
          enforceTime(tree);
          reconcile(tree);
          notify(tree);
          for (const row of tree.pendingRows()) rows.push(row);
          decided.set(change, { outbox: tree.outbox, resolve });
        } catch (error) {
          results.set(change, { status: "refused", error });
        }
      }
    }

    const queries = writeQueries(rows);
    if (queries.length > 0) queries.push({ name: "write-receipt", text: WRITE_RECEIPT, values: [writer, ++batch] });
    try {
      await Promise.all([...queries.map((query) => connection.query(query)), commit(connection)]);
    } catch (error) {
      // Only a refusal by Postgres itself proves that nothing was committed.
      if (queries.length > 0 && (isDatabaseOutage(error) || sqlState(error) === undefined)) {
        for (const [change, outcome] of decided) change.inDoubt = { ...outcome, receipt: `${writer}/${batch}` };
        // Later batches must not overwrite the receipt in question.
        writer = randomUUID();
      }
      throw error;
    }
    for (const [change, outcome] of decided) results.set(change, { status: "done", ...outcome });
    return results;
  }

  return async (changes) => {
    const connection = await pool.connect();
    const results = await transact(connection, changes).catch((error: unknown) => {
      connection.release(true);
      throw error;
    });
    try {
      connection.release();
    } catch (error) {
      log.error({ err: error }, "a connection could not be released after its commit");
    }
    return results;
  };
}

const WRITE_RECEIPT = `
  insert into taskfleet.receipts (writer, batch, written_at) values ($1, $2, now())
  on conflict (writer) do update set batch = excluded.batch, written_at = excluded.written_at`;

async function readReceipts(connection: Queryable, changes: Change[]): Promise<Set<string>> {
  const writers = changes.flatMap(({ inDoubt }) => inDoubt?.receipt.split("/")[0] ?? []);
  if (writers.length === 0) return new Set();
  const { rows } = await connection.query<{ receipt: string }>(
    "select writer || '/' || batch as receipt from taskfleet.receipts where writer = any($1)",
    [writers],
  );
  return new Set(rows.map(({ receipt }) => receipt));
}

/** A writer that has been silent for this long is gone, or has no commit in doubt. */
export async function forgetOldReceipts(db: Queryable): Promise<void> {
  await db.query("delete from taskfleet.receipts where written_at < now() - interval '30 days'");
}
