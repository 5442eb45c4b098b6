import pg from "pg";
import type { Log } from "../log.ts";

export type Pool = pg.Pool;
export type Connection = pg.PoolClient;
export type Queryable = Pick<pg.ClientBase, "query">;

const CONNECT_TIMEOUT_MS = 5_000;
/** The fleet's own statements are short, so one that takes this long is on a dead connection. */
const STATEMENT_REPLY_TIMEOUT_MS = 30_000;

/** A pool for the fleet's own statements. */
export function createPool(url: string, log: Log, max: number): Pool {
  return openPool(log, { connectionString: url, max, query_timeout: STATEMENT_REPLY_TIMEOUT_MS });
}

/** A pool for statements that may be slow: users' tools, and migrations. */
export function createUntimedPool(url: string, log: Log, max: number): Pool {
  return openPool(log, { connectionString: url, max });
}

function openPool(log: Log, config: pg.PoolConfig): Pool {
  const pool = new pg.Pool({
    application_name: "taskfleet",
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
    keepAlive: true,
    // Statements sent without waiting for each other share one round trip.
    pipeline: true,
    ...config,
  });
  // A connection that breaks between queries reports it as an event, which would end the process if unheard.
  const report = (error: Error): void => log.debug({ err: error }, "a Postgres connection broke");
  pool.on("error", report);
  pool.on("connect", (connection) => connection.on("error", report));
  if (usesPgBouncer(config.connectionString ?? "")) pool.on("connect", dropStatementNames);
  return pool;
}

/** Whether the URL says that each transaction may get another server connection. */
export function usesPgBouncer(url: string): boolean {
  return /[?&]pgbouncer=true(&|$)/i.test(url);
}

/** A named statement lives on one server connection, and PgBouncer before 1.21 gives each transaction another. */
function dropStatementNames(connection: Connection): void {
  // oxlint-disable-next-line typescript/unbound-method -- the proxy passes `this` on
  connection.query = new Proxy(connection.query, {
    apply(query, self, [statement, ...rest]: unknown[]): unknown {
      const named = typeof statement === "object" && statement !== null && "name" in statement;
      return Reflect.apply(query, self, [named ? { ...statement, name: undefined } : statement, ...rest]);
    },
  });
}

/** The SQLSTATE of an error that Postgres itself sent. */
export function sqlState(error: unknown): string | undefined {
  return error instanceof pg.DatabaseError ? error.code : undefined;
}

/** Postgres could not be reached, or asked us to come back. The same request may succeed later. */
export class DatabaseUnavailable extends Error {
  override readonly name = "DatabaseUnavailable";

  constructor(cause: unknown) {
    super("The database is unavailable", { cause });
  }
}

// Connection faults, lack of resources, shutdown, deadlock, serialization, a standby, and an idle transaction cut off.
const TRANSIENT_STATES = /^(08|53|57P|40001|40P01|25006|25P03)/;
// pg gives its own connection errors no code or class.
const DRIVER_MESSAGES = /^(Connection terminated|Client .*not queryable|timeout exceeded when|Query read timeout)/;

/** For an error thrown by a query: whether it says that Postgres is away, and not that the statement is wrong. */
export function isDatabaseOutage(error: unknown): boolean {
  if (error instanceof DatabaseUnavailable) return true;
  if (error instanceof pg.DatabaseError) return TRANSIENT_STATES.test(error.code ?? "");
  if (error instanceof AggregateError) return error.errors.some(isDatabaseOutage);
  return error instanceof Error && ("syscall" in error || DRIVER_MESSAGES.test(error.message));
}
