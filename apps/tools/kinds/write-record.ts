import { inOnePacket, isDatabaseOutage, sqlState, type Connection } from "../../../shared/db/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import {
  closeWrite,
  ENDED_TRANSACTION_STATE,
  LEASE_LOST_STATE,
  NO_GUARD_STATE,
  openWrite,
  readEffect,
  type WriteLimits,
} from "../../../shared/ledger/index.ts";
import type { CallOutcome, CallReply } from "../../../shared/tools/index.ts";
import { CUT_OFF, diverged, failed, type Call, type Failed, type ToolHost } from "../call.ts";
import type { CallConnections } from "../connections/tool-pool.ts";
import { ENDED_TRANSACTION, RESET_SESSION } from "./sessions.ts";
import { READ_ONLY_STATE } from "./tool-database.ts";

const FAILED_TRANSACTION_STATE = "25P02";
export const COMMIT = `commit; ${RESET_SESSION}`;

/** One try at a write, with the connection that its transaction is on. */
export interface Write {
  host: ToolHost;
  call: Call;
  connections: CallConnections;
  connection: Connection;
  limits: WriteLimits;
}

export interface WriteEnd {
  reply: CallReply;
  /** The connection needs no rollback: it has been reset, or closed. */
  isOver?: true;
}

/** The row that commits with a write's change, and so makes it happen once. */
export interface WriteRecord {
  /** Follows the BEGIN in one packet, and takes the call's key. It gives a reply if the tool must not run. */
  open(): Promise<CallReply | undefined>;
  commit(outcome: CallOutcome): Promise<WriteEnd>;
}

/** In the fleet's own database that row is the ledger's, which commits only if the lease still stands. */
export function ledgerRecord(write: Write): WriteRecord {
  const { host, call, connection, limits } = write;
  return {
    async open() {
      if (await openWrite(connection, call, limits)) return undefined;
      const effect = await readEffect(connection, call);
      return effect && effect.fingerprint !== call.fingerprint ? diverged(call) : (effect?.outcome ?? CUT_OFF);
    },
    async commit(outcome) {
      // If one statement fails, so has the transaction, and the COMMIT rolls it back.
      const fault = await afterTool(write, () => [closeWrite(connection, call, outcome), connection.query(COMMIT)]);
      if (!fault) return { reply: outcome, isOver: true };
      const failure = failureOf(write, fault.reason);
      // The error may be the reset's, after a commit that stands.
      const stored = (await readEffect(host.db, call))?.outcome;
      if (!stored && call.signal.aborted) throw fault.reason;
      return { reply: stored ?? failure };
    },
  };
}

/**
 * Undoes what the tool may have set that would stop the ledger's statement or weaken the commit. Its other settings
 * last until after the commit, since its deferred triggers may read them. Those run inside the COMMIT, where the lease
 * is locked and only the lock timeout applies. A setting of null is a reset.
 */
const restoring = ({ idleMs, statementMs }: WriteLimits): string => `select
  pg_catalog.set_config('session_authorization', null, false), pg_catalog.set_config('role', null, false),
  pg_catalog.set_config('synchronous_commit', null, false), pg_catalog.set_config('client_encoding', null, false),
  pg_catalog.set_config('idle_in_transaction_session_timeout', '${idleMs}', true),
  pg_catalog.set_config('statement_timeout', '${statementMs}', true), pg_catalog.set_config('lock_timeout', '${statementMs}', true)`;

/** Sends the statements that follow the tool's own in one packet, and gives the first that failed. */
export async function afterTool(
  { connection, limits }: Write,
  send: () => Promise<unknown>[],
): Promise<PromiseRejectedResult | undefined> {
  const results = await inOnePacket(connection, () =>
    Promise.allSettled([connection.query(restoring(limits)), ...send()]),
  );
  return results.find((result) => result.status === "rejected");
}

/** What the agent is told of such a statement's error. One that is no fault of the tool's is thrown. */
export function failureOf({ call, connections }: Write, error: unknown): Failed {
  const state = sqlState(error);
  if (state === ENDED_TRANSACTION_STATE || state === NO_GUARD_STATE) return failed("tool_error", ENDED_TRANSACTION);
  // The transaction could write when it was opened, so it is the tool that has made it read-only.
  if (isDatabaseOutage(error) && state !== READ_ONLY_STATE) throw connections.unavailable(error);
  if (state === LEASE_LOST_STATE) throw error;
  const cause = state === FAILED_TRANSACTION_STATE ? "one of its statements failed, and it went on" : messageOf(error);
  return unchanged(call, cause);
}

export function unchanged({ tool }: Call, cause: string): Failed {
  return failed("tool_error", `${tool.name} changed nothing: ${cause}`);
}
