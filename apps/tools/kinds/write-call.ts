import { inOnePacket } from "../../../shared/db/index.ts";
import type { CallReply } from "../../../shared/tools/index.ts";
import { CUT_OFF, otherDatabaseOf, type Admitted, type Call, type ToolHost } from "../call.ts";
import { receiptRecord } from "./receipt-record.ts";
import { runTool, timeoutOf } from "./run-tool.ts";
import { RESET_SESSION } from "./sessions.ts";
import { inTurn, NOT_AWAITED, toolDatabase, type ToolDatabase } from "./tool-database.ts";
import { ledgerRecord, unchanged, type Write, type WriteEnd, type WriteRecord } from "./write-record.ts";

/** The tool's change and its record commit together, and only if the lease still stands. */
export async function writeCall(host: ToolHost, call: Call, admitted: Admitted): Promise<CallReply> {
  const other = otherDatabaseOf(host, call);
  await other?.prepared();
  return inTurn(host, call, async (connections) => {
    const { signal } = call;
    const connection = await connections.borrow();
    const database = toolDatabase(host, call, connections, connection);
    const { leaseMs } = host;
    const limits = { idleMs: Math.ceil(leaseMs / 2), statementMs: Math.ceil(timeoutOf(host, call)) + leaseMs };
    const write = { host, call, connections, connection, limits };
    // Postgres ends the transaction of a frozen process. A live one shows that it is, however long its tool takes.
    const heartbeat = setInterval(() => void connection.query("").catch(() => {}), leaseMs / 6);
    // The ledger's own statements can be slow too: they wait for the call's key, and run the tool's deferred triggers.
    const cutOff = (): void => void connections.giveBack(connection, false);
    signal.addEventListener("abort", cutOff);
    let clean = false;
    try {
      const record = other ? receiptRecord(write, other) : ledgerRecord(write);
      const { reply, isOver } = await transact(write, record, admitted, database);
      // A ROLLBACK would wait behind a statement that is still running. Closing the connection rolls back too.
      const keeps = !database.interrupted && !signal.aborted;
      if (keeps && !isOver) await control(write, `rollback; ${RESET_SESSION}`);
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
  write: Write,
  record: WriteRecord,
  admitted: Admitted,
  database: ToolDatabase,
): Promise<WriteEnd> {
  const { host, call, connection } = write;
  const [, settled] = await inOnePacket(connection, () =>
    Promise.all([control(write, "begin isolation level read committed"), record.open()]),
  );
  if (settled) return { reply: settled };

  const { how, outcome } = await runTool(host, call, admitted, database);
  if (how === "aborted") return { reply: CUT_OFF };
  if (database.outage) throw database.outage;
  if (outcome.status !== "ok") return { reply: outcome };
  if (database.interrupted) return { reply: unchanged(call, NOT_AWAITED) };
  return record.commit(outcome);
}

/** For a statement that only an outage can fail. */
function control({ connections, connection }: Write, text: string): Promise<unknown> {
  return connection.query(text).catch((error: unknown) => Promise.reject(connections.unavailable(error)));
}
