import { setTimeout as sleep } from "node:timers/promises";
import type { Tool } from "../../../sdk/index.ts";
import { createUntimedPool, DatabaseUnavailable, isDatabaseOutage, type Connection } from "../../../shared/db/index.ts";
import type { Log } from "../../../shared/log.ts";
import type { Settings } from "../../../shared/settings/index.ts";
import { isMounted } from "../../../shared/tools/index.ts";
import { createCallClock, type CallClock } from "./call-clock.ts";
import { createShares } from "./shares.ts";

export const CALL_ENDED = "The call has ended, so its database can no longer be used";

/** A task waits until its deadline. A direct caller has most likely gone by now, and its call must not run after all. */
const DIRECT_WAIT_MS = 60_000;
const RECONNECT_MS = 200;

/** The connections that the tools' statements run on. */
export interface ToolPool {
  /** `clock` is for a call that already has one, from another pool. */
  forCall(call: PoolUser, clock?: CallClock): CallConnections;
  end(): Promise<void>;
}

/** How a pool's database is reached, and how its outages are told from another's. */
interface Access {
  reach(connect: () => Promise<Connection>): Promise<Connection>;
  unavailable(this: void, cause: unknown): DatabaseUnavailable;
}

const TO_FLEET: Access = { reach: (connect) => connect(), unavailable: (cause) => new DatabaseUnavailable(cause) };

interface PoolUser {
  tool: Tool;
  caller: { tenant: string };
  /** Null for a direct call. */
  run: object | null;
  signal: AbortSignal;
}

/** What one run of a tool's code borrows. */
export interface CallConnections extends Pick<Access, "unavailable"> {
  databaseUrl: string;
  clock: CallClock;
  /**
   * Before the call begins, waits for the connection that its first statement will get, if it is likely to begin with
   * one. False if the call was cut off first, or is a direct one that has waited too long.
   */
  reserve(): Promise<boolean>;
  /** The tool's code has had its first turn. If it made no statement, it may be about to wait for something slow. */
  begun(this: void): void;
  borrow(): Promise<Connection>;
  /** A connection that is not `clean` is closed, which cancels its statement. It never rejects, and may be repeated. */
  giveBack(connection: Connection, clean: boolean): Promise<void>;
  /** Lends no more. What has been lent must still be given back. */
  close(): void;
}

export function createToolPool(
  { databaseUrl, toolConnections }: Pick<Settings, "databaseUrl" | "toolConnections">,
  log: Log,
  access = TO_FLEET,
): ToolPool {
  const pool = createUntimedPool(databaseUrl, log, toolConnections);
  const borrowerFor = createShares(toolConnections);
  /** The tools whose last call did not begin with a statement. */
  const beginElsewhere = new Set<string>();

  function forCall({ tool, caller, run, signal }: PoolUser, clock = createCallClock()): CallConnections {
    const borrower = borrowerFor(caller.tenant, tool.name);
    const lent = new Set<Connection>();
    let reserved: Connection | undefined;
    let hasBorrowed = false;
    let closed = false;

    async function connect(): Promise<Connection | undefined> {
      if (!(await borrower.take())) return undefined;
      try {
        const connection = await access.reach(() => pool.connect());
        lent.add(connection);
        return connection;
      } catch (error) {
        borrower.giveBack();
        throw error;
      }
    }

    /** An external call that fails now has an unknown outcome, although no statement was sent. So it waits for Postgres. */
    async function connectMidCall(): Promise<Connection> {
      const giveUpAt = run ? Infinity : performance.now() + DIRECT_WAIT_MS;
      while (!closed) {
        try {
          const connection = await connect();
          if (connection) return connection;
        } catch (error) {
          if (tool.kind !== "external" || !isDatabaseOutage(error) || performance.now() > giveUpAt) throw error;
          await sleep(RECONNECT_MS);
        }
      }
      throw new Error(CALL_ENDED);
    }

    async function giveBack(connection: Connection, clean: boolean): Promise<void> {
      if (!lent.delete(connection)) return;
      // It counts until it has closed, so that calls which keep timing out cannot pile up sessions.
      if (!clean) await connection.end();
      connection.release(!clean);
      borrower.giveBack();
    }

    function dropReserved(): void {
      if (reserved) void giveBack(reserved, true);
      reserved = undefined;
    }

    function close(): void {
      closed = true;
      borrower.leave();
      dropReserved();
    }

    return {
      databaseUrl,
      unavailable: access.unavailable,
      clock,
      async reserve() {
        if (signal.aborted) return false;
        if (tool.kind !== "write" && (isMounted(tool) || beginElsewhere.has(tool.name))) return true;
        const timer = run ? undefined : setTimeout(close, DIRECT_WAIT_MS);
        signal.addEventListener("abort", close);
        try {
          reserved = await connect();
        } finally {
          clearTimeout(timer);
          signal.removeEventListener("abort", close);
        }
        if (closed) dropReserved();
        return !closed;
      },
      begun() {
        if (hasBorrowed) beginElsewhere.delete(tool.name);
        else beginElsewhere.add(tool.name);
        dropReserved();
      },
      borrow() {
        const first = reserved;
        reserved = undefined;
        hasBorrowed = true;
        return first ? Promise.resolve(first) : clock.waiting(connectMidCall());
      },
      giveBack,
      close,
    };
  }

  return { forCall, end: () => pool.end() };
}
