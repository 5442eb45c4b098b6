import pg from "pg";
import type { Log } from "../log.ts";
import { CONNECT_TIMEOUT_MS, serverAt } from "./server.ts";
import { WatchedClient, type Patience } from "./watched-client.ts";

export type Pool = pg.Pool;
export type Connection = pg.PoolClient;
export type Queryable = Pick<pg.ClientBase, "query">;

// On every pool, a connection that goes silent fails its statements as an outage. And a connection that is ended, or
// released as broken, cancels the statement that it is running.

/** A pool for the fleet's own statements, which are short unless they write. */
export function createPool(url: string, log: Log, max: number): Pool {
  const pool = openPool(url, log, max, { replyMs: 30_000, failedLooks: 1 });
  pool.on("connect", ({ connection }) => connection.on("errorMessage", serverAt(url).noteError));
  return pool;
}

/** A pool for statements that may be slow, and costly to lose: users' tools, and migrations. */
export function createUntimedPool(url: string, log: Log, max: number): Pool {
  return openPool(url, log, max, { replyMs: Infinity, failedLooks: 2 });
}

function openPool(url: string, log: Log, max: number, patience: Patience): Pool {
  const server = serverAt(url);
  const pool = new pg.Pool({
    ...server.config,
    max,
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
    keepAlive: true,
    // Statements sent without waiting for each other share one round trip.
    pipeline: true,
    Client: class extends WatchedClient {
      constructor(config?: pg.ClientConfig) {
        super(config, { server, log, patience, pgBouncer: usesPgBouncer(url) });
      }
    },
  });
  // An idle connection that breaks is reported here too, which would end the process if unheard.
  pool.on("error", () => {});
  pool.on("acquire", (connection) => server.idle.delete(connection));
  pool.on("release", (error, connection) => error || server.idle.add(connection));
  pool.on("remove", (connection) => server.idle.delete(connection));
  return pool;
}

/** Sends the statements that `send` starts in one packet. A write to a socket costs more than a short statement does. */
export function inOnePacket<Result>({ connection: { stream } }: Connection, send: () => Result): Result {
  stream.cork();
  try {
    return send();
  } finally {
    stream.uncork();
  }
}

/** Whether the URL says that each transaction may get another server connection. */
export function usesPgBouncer(url: string): boolean {
  return /[?&]pgbouncer=true(&|$)/i.test(url);
}
