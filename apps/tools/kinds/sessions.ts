import { setTimeout as sleep } from "node:timers/promises";
import {
  inOnePacket,
  lastResult,
  queryOn,
  usesPgBouncer,
  type Connection,
  type Query,
} from "../../../shared/db/index.ts";
import { CALL_ENDED, type CallConnections } from "../connections/tool-pool.ts";

// Tools share a pool, so whatever one leaves on a connection would reach the next tenant's call.

/**
 * What `DISCARD ALL` does, but for cached plans. Unlike that, it can follow a COMMIT in the same message, and so
 * reaches the same server connection behind PgBouncer.
 */
export const RESET_SESSION = `do $$ begin
  reset all; reset session authorization; reset role; execute 'close all'; deallocate all; unlisten *;
  perform pg_catalog.pg_advisory_unlock_all(); discard temp; discard sequences; end $$`;

export const ENDED_TRANSACTION = "A write tool may not end the transaction that it is given";

/** The statements that leave something for the call's later ones. A false match only holds a connection for longer. */
const USES_SESSION =
  /(^|;)\s*(set|prepare|listen|declare)\b|\bset_config\s*\((?![^()]*,\s*true\s*\))|\b(pg_(try_)?advisory_lock\w*|(pg_)?temp|temporary|nextval)\b/i;
const COMMENTS = /--[^\n]*|\/\*.*?\*\//gs;
/** A reply waits this long for its call's locks to be freed. */
const RESET_WAIT_MS = 1_000;

/** Where one call's statements run. */
export interface Session {
  query: Query;
  /** Starts no more statements, and gives back what it holds. It never rejects. */
  close(): Promise<void>;
}

/** For a `write` tool: every statement is in the call's transaction, whose owner resets the connection. */
export function ledgerSession(connection: Connection, { clock }: CallConnections): Session {
  const query = queryOn(connection);
  let last: Promise<unknown> = Promise.resolve();
  let closed = false;
  return {
    query<Row extends object>(text: string, values?: readonly unknown[]) {
      // One at a time, so that none can follow a ROLLBACK and commit by itself.
      const result = last.then(() => {
        if (closed) throw new Error(CALL_ENDED);
        if (connection.getTransactionStatus() === "I") throw new Error(ENDED_TRANSACTION);
        return clock.working(query<Row>(text, values));
      });
      last = result.catch(() => {});
      return result;
    },
    close: async () => void (closed = true),
  };
}

/**
 * Each statement commits by itself, on a connection that is reset in the same round trip. So a tool holds none while
 * it waits for an outside service. Only a call that sets something keeps its connection, until it ends. PgBouncer
 * lends a server connection for one transaction, so there nothing can be kept, and the reset goes with the COMMIT.
 */
export function pooledSession(connections: CallConnections, { readOnly }: { readOnly: boolean }): Session {
  const pgBouncer = usesPgBouncer(connections.databaseUrl);
  const begin = beginning(readOnly, pgBouncer);
  const held = new Set<Connection>();
  let kept: Promise<Connection> | undefined;
  let running = 0;
  let closed = false;

  async function release(connection: Connection, clean: boolean): Promise<void> {
    if (held.delete(connection))
      await connections.giveBack(connection, clean && connection.getTransactionStatus() === "I");
  }

  async function connect(): Promise<Connection> {
    const connection = await connections.borrow();
    held.add(connection);
    if (closed) void release(connection, true);
    return connection;
  }

  async function run<Row extends object>(text: string, values: readonly unknown[]) {
    if (!pgBouncer && USES_SESSION.test(text.replace(COMMENTS, " "))) kept ??= connect();
    const keep = kept !== undefined;
    const connection = await (kept ?? connect());
    if (closed || !held.has(connection)) throw new Error(CALL_ENDED);

    const end = [begin && "commit", !keep && RESET_SESSION].filter(Boolean).join(";");
    const [began, statement, ended] = await connections.clock.working(
      inOnePacket(connection, () =>
        Promise.allSettled([
          begin && connection.query(begin),
          connection.query<Row>(text, [...values]),
          end && connection.query(end),
        ]),
      ),
    );
    // Without our own transaction around it, the status tells whether the statement left one open.
    const leftOpen = !begin && connection.getTransactionStatus() !== "I";
    const clean = ended.status === "fulfilled" && !leftOpen;
    if (!keep || !clean) void release(connection, clean);
    if (keep && !clean) kept = undefined;

    if (began.status === "rejected") throw began.reason;
    if (statement.status === "rejected") throw statement.reason;
    if (begin && ended.status === "rejected") throw ended.reason;
    const control = [statement.value].flat().findLast(({ command }) => /^(BEGIN|START|COMMIT|ROLLBACK)/.test(command));
    if (leftOpen || /^(BEGIN|START)/.test(control?.command ?? "")) {
      throw new Error('Only a tool of kind "write" has a transaction');
    }
    return lastResult(statement.value);
  }

  return {
    query<Row extends object>(text: string, values: readonly unknown[] = []) {
      running++;
      return run<Row>(text, values).finally(() => running--);
    },
    async close() {
      closed = true;
      // A reset would wait behind a statement that is still running. Closing its connection cancels it.
      const [idle] = running === 0 ? held : [];
      if (idle) {
        const reset = idle.query(RESET_SESSION).then(() => release(idle, true));
        await Promise.race([reset, sleep(RESET_WAIT_MS, undefined, { ref: false })]).catch(() => {});
      }
      await Promise.all(Array.from(held, (connection) => release(connection, false)));
    },
  };
}

function beginning(readOnly: boolean, pgBouncer: boolean): string | undefined {
  if (!readOnly) return pgBouncer ? "begin" : undefined;
  // After its first query a transaction can no longer be made writable. The default covers a text that commits and goes on.
  const byDefault = pgBouncer ? "" : "begin; set default_transaction_read_only = on; commit;";
  return `${byDefault} begin read only; select`;
}
