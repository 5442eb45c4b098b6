import { setTimeout as sleep } from "node:timers/promises";
import { v7 } from "uuid";
import { isDatabaseOutage } from "../../../shared/db/index.ts";
import {
  announceWrite,
  closeReceipt,
  deleteReceipts,
  isSpent,
  openReceipt,
  settleWrite,
  type AnnouncedWrite,
  type Effect,
} from "../../../shared/ledger/index.ts";
import { leaseStands } from "../../../shared/tasks/index.ts";
import type { CallOutcome } from "../../../shared/tools/index.ts";
import { CUT_OFF, diverged, LEASE_LOST, type Call, type ToolHost } from "../call.ts";
import type { OpenDatabase } from "../connections/other-databases.ts";
import { afterTool, COMMIT, failureOf, type Write, type WriteRecord } from "./write-record.ts";

/** A check of the lease that took longer than this is made again, since the process may have been frozen meanwhile. */
const FRESH_MS = 250;
const SETTLE_RETRY_MS = 50;

/**
 * In another database a receipt commits with the change. The ledger hears of the try between the tool's end and that
 * commit. So no write commits that the ledger does not know of, and one that fails leaves no trace in either database.
 */
export function receiptRecord(write: Write, other: OpenDatabase): WriteRecord {
  const { host, call, connections, connection, limits } = write;
  const { scope, key, fingerprint, run, signal } = call;
  const thisTry = { scope, key, callId: other.callId(call), tryId: v7() };
  const there = <Result>(statements: Promise<Result>): Promise<Result> =>
    statements.catch((error: unknown) => Promise.reject(other.unavailable(error)));

  return {
    async open() {
      const receipt = await there(openReceipt(connection, thisTry, limits));
      if (!receipt) return undefined;
      if (await isSpent(host.db, receipt)) {
        // Its task has been erased, and this one was submitted under the same idempotency key.
        await there(deleteReceipts(connection, [receipt]));
        return undefined;
      }
      if (receipt.fingerprint !== fingerprint) return diverged(call);
      // The ledger lacks the row only if the fleet's database has been restored to a time before the write.
      await announceWrite(host.db, call, other.name, receipt);
      await settleWrite(host.db, { ...receipt, scope, key }, receipt.outcome);
      return receipt.outcome;
    },

    async commit(outcome) {
      const fault = await afterTool(write, () => [closeReceipt(connection, { ...thisTry, fingerprint, outcome })]);
      if (fault) return { reply: failureOf(write, fault.reason) };

      const announcedAt = performance.now();
      if (!(await announceWrite(host.db, call, other.name, thisTry))) return { reply: CUT_OFF };
      const isStale = performance.now() - announcedAt > FRESH_MS;
      if (run && isStale && !(await leaseStands(host.db, run.task.id, run.lease))) return { reply: LEASE_LOST };
      if (signal.aborted) return { reply: CUT_OFF };

      try {
        await connection.query(COMMIT);
      } catch (error) {
        // If the transaction is still open, this ends it, and lets go of the call's lock.
        await connections.giveBack(connection, false);
        return { reply: (await fateOf(host, call, other, thisTry)) ?? failureOf(write, error), isOver: true };
      }
      // The write stands even if the ledger is away now. Its row is then settled from the receipt.
      await settleWrite(host.db, thisTry, outcome).catch((error: unknown) => {
        if (!isDatabaseOutage(error)) throw error;
      });
      return { reply: outcome, isOver: true };
    },
  };
}

/** A call's ledger row once any doubt about it is settled: it has its outcome, or it is gone as the write never was. */
export async function settledEffect(host: ToolHost, call: Call, effect: Effect | null): Promise<Effect | null> {
  const other = effect?.inDoubt && host.databases.get(effect.inDoubt.database);
  if (!effect?.inDoubt || !other) return effect;
  const outcome = await fateOf(host, call, other, { ...effect.inDoubt, scope: call.scope, key: call.key });
  return outcome && { ...effect, outcome, inDoubt: null };
}

/** Waits for a try to end, and gives its outcome if it committed. Postgres ends a frozen process's within half a lease. */
async function fateOf(
  { leaseMs }: ToolHost,
  { run, signal }: Call,
  other: OpenDatabase,
  write: AnnouncedWrite,
): Promise<CallOutcome | null> {
  const giveUpAt = performance.now() + leaseMs;
  for (;;) {
    const isLast = signal.aborted || performance.now() > giveUpAt;
    try {
      const [fate] = await other.settle([write]);
      if (fate !== undefined) return fate;
    } catch (error) {
      // A task asks again. A direct caller may have no key to ask under, so a short outage is waited out here.
      if (run || isLast || !isDatabaseOutage(error)) throw error;
    }
    if (isLast) throw other.unavailable(new Error("It cannot yet tell whether the call's write has committed"));
    await sleep(SETTLE_RETRY_MS);
  }
}
