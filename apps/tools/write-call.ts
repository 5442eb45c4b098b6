import { commit, DatabaseUnavailable, isDatabaseOutage, sqlState, type Connection } from "../../shared/db/postgres.ts";
import { messageOf } from "../../shared/describe-error.ts";
import type { CallReply } from "../../shared/tools/call-protocol.ts";
import { CUT_OFF, diverged, failed, NoReply, type Call, type ToolHost } from "./call.ts";
import { closeEffect, LEASE_LOST_STATE, openEffect, readEffect } from "./ledger.ts";
import { runTool, timedOut, timeoutOf, type Admitted } from "./run-tool.ts";
import { ENDED_TRANSACTION, ledgerDatabase } from "./tool-database.ts";

const FAILED_TRANSACTION_STATE = "25P02";

/** The tool's change and its ledger row commit together, and only if the lease still stands. */
export async function writeCall(host: ToolHost, call: Call, admitted: Admitted): Promise<CallReply> {
  const connection = await host.toolDb.connect();
  // Postgres ends the transaction of a frozen process. A live one shows that it is, however long its tool takes.
  const heartbeat = setInterval(() => void connection.query("").catch(() => {}), host.leaseMs / 6);
  let reusable = false;
  try {
    const reply = await transact(host, call, admitted, connection);
    // A tool that was left running may have a statement in progress, which a ROLLBACK would wait behind.
    if (reply === "timeout") return timedOut(host, call);
    if (reply === "aborted") return CUT_OFF;
    if (reply.status !== "ok" || connection.getTransactionStatus() !== "I") await connection.query("rollback");
    reusable = true;
    return reply;
  } finally {
    clearInterval(heartbeat);
    connection.release(!reusable);
  }
}

async function transact(
  host: ToolHost,
  call: Call,
  admitted: Admitted,
  connection: Connection,
): Promise<CallReply | "timeout" | "aborted"> {
  const [, opened] = await Promise.all([
    connection.query(`
      begin isolation level read committed;
      set local idle_in_transaction_session_timeout = ${Math.ceil(host.leaseMs / 2)};
      set local statement_timeout = ${Math.ceil(timeoutOf(host, call)) + host.leaseMs}`),
    openEffect(connection, call, null),
  ]);
  if (!opened) {
    const effect = await readEffect(connection, call);
    return effect && effect.fingerprint !== call.fingerprint ? diverged(call) : (effect?.outcome ?? CUT_OFF);
  }

  const database = ledgerDatabase(connection);
  const end = await runTool(host, call, admitted, database.open);
  const outage = database.close();
  if (typeof end === "string") return end;
  if (end instanceof NoReply) throw end;
  if (outage) throw new DatabaseUnavailable(outage);
  if (end.status === "error") return end;

  try {
    if (!(await closeEffect(connection, call, end))) return failed("tool_error", ENDED_TRANSACTION);
    await commit(connection);
    return end;
  } catch (error) {
    if (isDatabaseOutage(error) || sqlState(error) === LEASE_LOST_STATE) throw error;
    const swallowed = sqlState(error) === FAILED_TRANSACTION_STATE;
    const cause = swallowed ? "one of its statements failed, and it went on" : messageOf(error);
    return failed("tool_error", `${call.tool.name} changed nothing: ${cause}`);
  }
}
