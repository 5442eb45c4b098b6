import type { Connection, Pool, Queryable } from "./postgres.ts";

export interface TransactionOptions {
  /** Postgres ends the transaction once it has been idle this long, so that a frozen process cannot keep its locks. */
  idleTimeoutMs?: number;
  /** How long a statement may wait for a lock. Default: as long as the server's own setting allows. */
  lockTimeoutMs?: number;
  /** Keeps every statement to its indexes. A plan that was made while the tables were empty would scan them when full. */
  byIndex?: boolean;
  /** Every statement sees the database as it was at the first. */
  oneSnapshot?: boolean;
}

const DEFAULT_IDLE_TIMEOUT_MS = 5_000;
export const BY_INDEX = [
  "plan_cache_mode = force_generic_plan",
  "jit = off",
  "enable_seqscan = off",
  "enable_hashjoin = off",
  "enable_mergejoin = off",
];

/**
 * Runs `work` in a transaction, and commits unless it throws. The BEGIN shares a round trip with the first statements
 * of `work`, which may call `commit` itself so that the COMMIT shares one with its last.
 */
export function transaction<Result>(
  pool: Pool,
  options: TransactionOptions,
  work: (connection: Queryable, commit: () => Promise<void>) => Promise<Result>,
): Promise<Result> {
  return withConnection(pool, async (connection) => {
    let committing: Promise<void> | undefined;
    const commitOnce = (): Promise<void> => (committing ??= commit(connection));
    const [, result] = await Promise.all([connection.query(begin(options)), work(connection, commitOnce)]);
    await commitOnce();
    return result;
  });
}

/** Runs `work` on one connection. It rejects only if `work` does, and then the connection is not used again. */
export async function withConnection<Result>(
  pool: Pool,
  work: (connection: Queryable) => Promise<Result>,
): Promise<Result> {
  const connection = await pool.connect();
  try {
    const result = await work(connection);
    release(connection, { discard: false });
    return result;
  } catch (error) {
    // Closing the connection rolls back, and cancels a statement that is still running. A ROLLBACK would wait behind it.
    release(connection, { discard: true });
    throw error;
  }
}

function begin({ idleTimeoutMs = DEFAULT_IDLE_TIMEOUT_MS, lockTimeoutMs, ...options }: TransactionOptions): string {
  const settings = [
    `idle_in_transaction_session_timeout = ${Math.ceil(idleTimeoutMs)}`,
    ...(lockTimeoutMs === undefined ? [] : [`lock_timeout = ${Math.ceil(lockTimeoutMs)}`]),
    ...(options.byIndex ? BY_INDEX : []),
  ];
  const isolation = options.oneSnapshot ? "repeatable read" : "read committed";
  const calls = settings.map((setting) => `set_config('${setting.replace(" = ", "', '")}', true)`);
  return `begin isolation level ${isolation}; select ${calls.join(", ")}`;
}

/** Postgres answers COMMIT with ROLLBACK, and no error, if an earlier statement failed. */
async function commit(connection: Queryable): Promise<void> {
  const { command } = await connection.query("commit");
  if (command !== "COMMIT") throw new Error("The transaction was rolled back, because a statement in it had failed");
}

function release(connection: Connection, { discard }: { discard: boolean }): void {
  try {
    connection.release(discard);
  } catch {
    // The transaction's fate is settled. An error from here would make a commit look failed, and get it repeated.
  }
}
