import type { Database } from "../../sdk/index.ts";
import { isDatabaseOutage, type Connection, type Pool } from "../../shared/db/postgres.ts";
import { queryOn, userDatabase, type Query } from "../../shared/db/user-database.ts";

/** The `db` of one call. It notes an outage itself, because the tool may swallow the error or wrap it. */
export interface ToolDatabase {
  open(this: void, signal: AbortSignal): Database;
  /** Refuses any later statement, and gives the outage that a statement met, if one did. */
  close(): unknown;
}

/** For a `write` tool: every statement is in the ledger's transaction. */
export function ledgerDatabase(connection: Connection): ToolDatabase {
  const query = queryOn(connection);
  let last: Promise<unknown> = Promise.resolve();
  return guarded(
    { inTransaction: true },
    (usable) =>
      <Row extends object>(text: string, values?: readonly unknown[]) => {
        // One at a time, so that none can follow a ROLLBACK and commit by itself.
        const result = last.then(() => {
          usable();
          if (connection.getTransactionStatus() === "I") throw new Error(ENDED_TRANSACTION);
          return query<Row>(text, values);
        });
        last = result.catch(() => {});
        return result;
      },
  );
}

export const ENDED_TRANSACTION = "A write tool may not end the transaction that it is given";

/** For the other kinds: each statement commits by itself. */
export function pooledDatabase(pool: Pool): ToolDatabase {
  return guarded(
    { inTransaction: false },
    (usable, signal) =>
      async <Row extends object>(text: string, values?: readonly unknown[]) => {
        usable();
        const connection = await pool.connect();
        let released = false;
        const release = (): void => {
          if (!released) connection.release(signal.aborted || connection.getTransactionStatus() !== "I");
          released = true;
        };
        signal.addEventListener("abort", release);
        try {
          usable();
          const result = await queryOn(connection)<Row>(text, values);
          if (connection.getTransactionStatus() !== "I")
            throw new Error('Only a tool of kind "write" has a transaction');
          return result;
        } finally {
          signal.removeEventListener("abort", release);
          release();
        }
      },
  );
}

function guarded(
  options: { inTransaction: boolean },
  queryFor: (usable: () => void, signal: AbortSignal) => Query,
): ToolDatabase {
  let closed = false;
  let outage: unknown;
  const usable = (): void => {
    if (closed) throw new Error("The call has ended, so its database can no longer be used");
  };
  return {
    open(signal) {
      const query = queryFor(usable, signal);
      const noting: Query = <Row extends object>(text: string, values?: readonly unknown[]) =>
        query<Row>(text, values).catch((error: unknown) => {
          if (isDatabaseOutage(error)) outage ??= error;
          throw error;
        });
      return userDatabase(noting, options);
    },
    close() {
      closed = true;
      return outage;
    },
  };
}
