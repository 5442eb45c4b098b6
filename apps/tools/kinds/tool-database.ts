import type { Database } from "../../../sdk/index.ts";
import {
  isDatabaseOutage,
  sqlState,
  userDatabase,
  type Connection,
  type DatabaseUnavailable,
  type Query,
} from "../../../shared/db/index.ts";
import type { CallReply } from "../../../shared/tools/index.ts";
import { NOT_BEGUN, otherDatabaseOf, type Call, type ToolHost } from "../call.ts";
import { CALL_ENDED, type CallConnections } from "../connections/tool-pool.ts";
import { ledgerSession, pooledSession, type Session } from "./sessions.ts";

export const READ_ONLY_STATE = "25006";
const READ_CANNOT_WRITE = 'A tool of kind "read" cannot write. Make it a "write", or use cacheDb for a cache';
export const NOT_AWAITED = "it ended while one of its statements was running. Await each db.query";

/** The database as one call has it. */
export interface ToolDatabase {
  db: Database;
  cacheDb: Database;
  /** The fleet's database, outside the ledger. It is `cacheDb`, unless the tool names another. */
  fleetDb: Database;
  connections: CallConnections;
  /** The outage that a statement met. It is noted here, because the tool may swallow the error or wrap it. */
  readonly outage: DatabaseUnavailable | undefined;
  /** Whether a statement of `db` was still running at the close. */
  readonly interrupted: boolean;
  /** Rejects and cancels the statements that are running, and rejects any later one. It never rejects itself. */
  close(): Promise<unknown>;
}

/** Runs `work` once it is the call's turn for a connection. Until then nothing is stored, and no timeout runs. */
export async function inTurn(
  host: ToolHost,
  call: Call,
  work: (connections: CallConnections) => Promise<CallReply>,
): Promise<CallReply> {
  const connections = (otherDatabaseOf(host, call) ?? host).toolPool.forCall(call);
  try {
    return (await connections.reserve()) ? await work(connections) : NOT_BEGUN;
  } finally {
    connections.close();
  }
}

/** With `transaction`, for a `write` tool. */
export function toolDatabase(
  host: ToolHost,
  call: Call,
  connections: CallConnections,
  transaction?: Connection,
): ToolDatabase {
  const { tool } = call;
  const readOnly = tool.kind === "read";
  const main = transaction ? ledgerSession(transaction, connections) : pooledSession(connections, { readOnly });
  const cache = pooledSession(connections, { readOnly: false });
  const toFleet = tool.database ? host.toolPool.forCall(call, connections.clock) : connections;
  const fleet = tool.database ? pooledSession(toFleet, { readOnly: false }) : cache;
  const running = new Set<{ session: Session; reject(error: Error): void }>();
  let closing: Promise<unknown> | undefined;

  function noted(error: unknown, session: Session): unknown {
    // Elsewhere this state means that Postgres has become a standby. Here we or the tool asked for it.
    if (sqlState(error) === READ_ONLY_STATE && session === main && (readOnly || transaction)) {
      return readOnly ? new Error(READ_CANNOT_WRITE, { cause: error }) : error;
    }
    if (isDatabaseOutage(error) && !closing)
      database.outage ??= (session === fleet ? toFleet : connections).unavailable(error);
    return error;
  }

  const queryIn =
    (session: Session): Query =>
    <Row extends object>(text: string, values?: readonly unknown[]) =>
      new Promise<{ rows: Row[]; rowCount: number }>((resolve, reject) => {
        if (closing) throw new Error(CALL_ENDED);
        const statement = { session, reject };
        running.add(statement);
        void session
          .query<Row>(text, values)
          .finally(() => running.delete(statement))
          .then(resolve, (error: unknown) => reject(noted(error, session)));
      });

  const database: { -readonly [Field in keyof ToolDatabase]: ToolDatabase[Field] } = {
    db: userDatabase(queryIn(main), { inTransaction: transaction !== undefined }),
    cacheDb: userDatabase(queryIn(cache), { inTransaction: false }),
    fleetDb: userDatabase(queryIn(fleet), { inTransaction: false }),
    connections,
    outage: undefined,
    interrupted: false,
    close() {
      if (closing) return closing;
      database.interrupted = [...running].some(({ session }) => session === main);
      for (const statement of running) statement.reject(new Error(`The call has ended: ${NOT_AWAITED}`));
      connections.close();
      toFleet.close();
      return (closing = Promise.all(Array.from(new Set([main, cache, fleet]), (session) => session.close())));
    },
  };
  return database;
}
