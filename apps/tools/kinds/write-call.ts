import {
  DatabaseUnavailable,
  inOnePacket,
  isDatabaseOutage,
  sqlState,
  type Connection,
} from "../../../shared/db/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import {
  closeWrite,
  ENDED_TRANSACTION_STATE,
  LEASE_LOST_STATE,
  openWrite,
  readEffect,
  type WriteLimits,
} from "../../../shared/ledger/index.ts";
import type { CallOutcome, CallReply } from "../../../shared/tools/index.ts";
import { CUT_OFF, diverged, failed, type Admitted, type Call, type ToolHost } from "../call.ts";
import { runTool, timeoutOf } from "./run-tool.ts";
import { ENDED_TRANSACTION, RESET_SESSION } from "./sessions.ts";
import { inTurn, NOT_AWAITED, READ_ONLY_STATE, toolDatabase, type ToolDatabase } from "./tool-database.ts";

const FAILED_TRANSACTION_STATE = "25P02";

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

/** The tool's change and its ledger row commit together, and only if the lease still stands. */
export function writeCall(host: ToolHost, call: Call, admitted: Admitted): Promise<CallReply> {
  return inTurn(host, call, async (connections) => {
    const { signal } = call;
    const connection = await connections.borrow();
    const database = toolDatabase(host, call, connections, connection);
    // Postgres ends the transaction of a frozen process. A live one shows that it is, however long its tool takes.
    const heartbeat = setInterval(() => void connection.query("").catch(() => {}), host.leaseMs / 6);
    // The ledger's own statements can be slow too: they wait for the call's key, and run the tool's deferred triggers.
    const cutOff = (): void => void connections.giveBack(connection, false);
    signal.addEventListener("abort", cutOff);
    let clean = false;
    try {
      const { reply, isReset } = await transact(host, call, admitted, connection, database);
      // A ROLLBACK would wait behind a statement that is still running. Closing the connection rolls back too.
      const keeps = !database.interrupted && !signal.aborted;
      if (keeps && !isReset) await connection.query(`rollback; ${RESET_SESSION}`);
      clean = keeps;
      return reply;
    } catch (error) {
      if (signal.aborted) return CUT_OFF;
      throw error;
    } finally {
      clearInterval(heartbeat);
      signal.removeEventListener("abort", cutOff);
      await connections.giveBack(connection, clean);
    }
  });
}

async function transact(
  host: ToolHost,
  call: Call,
  admitted: Admitted,
  connection: Connection,
  database: ToolDatabase,
): Promise<{ reply: CallReply; isReset?: true }> {
  const limits = { idleMs: Math.ceil(host.leaseMs / 2), statementMs: Math.ceil(timeoutOf(host, call)) + host.leaseMs };
  const [, opened] = await inOnePacket(connection, () =>
    Promise.all([connection.query("begin isolation level read committed"), openWrite(connection, call, limits)]),
  );
  if (!opened) {
    const effect = await readEffect(connection, call);
    return { reply: effect && effect.fingerprint !== call.fingerprint ? diverged(call) : (effect?.outcome ?? CUT_OFF) };
  }

  const { how, outcome } = await runTool(host, call, admitted, database);
  if (how === "aborted") return { reply: CUT_OFF };
  if (database.outage) throw new DatabaseUnavailable(database.outage);
  if (outcome.status !== "ok") return { reply: outcome };
  const unchanged = (cause: string): CallOutcome => failed("tool_error", `${call.tool.name} changed nothing: ${cause}`);
  if (database.interrupted) return { reply: unchanged(NOT_AWAITED) };

  // If either of the first two fails, so has the transaction, and the COMMIT rolls it back.
  const results = await inOnePacket(connection, () =>
    Promise.allSettled([
      connection.query(restoring(limits)),
      closeWrite(connection, call, outcome),
      connection.query(`commit; ${RESET_SESSION}`),
    ]),
  );
  const failure = results.find((result) => result.status === "rejected");
  if (!failure) return { reply: outcome, isReset: true };
  const error: unknown = failure.reason;
  const state = sqlState(error);
  if (state === ENDED_TRANSACTION_STATE) return { reply: failed("tool_error", ENDED_TRANSACTION) };
  // The ledger's first statement could write, so it is the tool that has made the transaction read-only.
  if ((isDatabaseOutage(error) && state !== READ_ONLY_STATE) || state === LEASE_LOST_STATE) throw error;
  const cause = state === FAILED_TRANSACTION_STATE ? "one of its statements failed, and it went on" : messageOf(error);
  // The error may be the reset's, after a commit that stands.
  const stored = (await readEffect(host.db, call))?.outcome;
  if (!stored && call.signal.aborted) throw error;
  return { reply: stored ?? unchanged(cause) };
}
