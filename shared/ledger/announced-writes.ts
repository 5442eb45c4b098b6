import { anyOf, fromNow, toJson, type Queryable } from "../db/index.ts";
import type { CallOutcome } from "../tools/index.ts";
import type { LedgerCall } from "./effects.ts";
import type { WriteTry } from "./receipts.ts";
import { query } from "./tables.ts";

// A write in another database cannot commit with its ledger row. So it is announced here just before its commit, which
// is when its lease is checked, and its row is in doubt until it is settled by what the receipts there say.

export interface AnnouncedWrite extends WriteTry {
  scope: string;
  key: string;
}

/** False if the call's key is taken. The try must then not commit. */
export async function announceWrite(
  db: Queryable,
  { scope, key, caller, run, tool, fingerprint }: LedgerCall,
  database: string,
  { callId, tryId }: WriteTry,
): Promise<boolean> {
  const owner = { tenant: caller.tenant, rootId: run?.task.rootId, taskId: run?.task.id, lease: run?.lease };
  const { numInsertedOrUpdatedRows } = await query(db)
    .insertInto("effects")
    .values({ ...owner, scope, key, tool: tool.name, kind: "write", fingerprint, database, callId, tryId })
    .onConflict((conflict) => conflict.doNothing())
    .executeTakeFirstOrThrow();
  return numInsertedOrUpdatedRows === 1n;
}

/** Stores the outcome of a try that has committed. With none, the try never will, and its row is taken back. */
export async function settleWrite(
  db: Queryable,
  { scope, key, tryId }: AnnouncedWrite,
  outcome: CallOutcome | null,
): Promise<void> {
  const row = { scope, key, tryId, outcome: null };
  const ledger = query(db);
  if (!outcome) {
    await ledger
      .deleteFrom("effects")
      .where((eb) => eb.and(row))
      .execute();
    return;
  }
  await ledger
    .updateTable("effects")
    .set({ outcome: toJson(outcome) })
    .where((eb) => eb.and(row))
    .execute();
}

/** The oldest writes in a database that were announced over `ageMs` ago, and are not settled. */
export function findWritesInDoubt(
  db: Queryable,
  database: string,
  { ageMs, limit }: { ageMs: number; limit: number },
): Promise<AnnouncedWrite[]> {
  return query(db)
    .selectFrom("effects")
    .select(["scope", "key", "callId", "tryId"])
    .where((eb) => eb.and({ database, outcome: null }))
    .where("createdAt", "<", fromNow(-ageMs))
    .orderBy("createdAt")
    .limit(limit)
    .$narrowType<WriteTry>()
    .execute();
}

// A receipt is spent once its ledger row is deleted, as by erasure or retention. The trigger `spend_receipt` notes that.

export function findSpentReceipts(db: Queryable, database: string, limit: number): Promise<WriteTry[]> {
  const spent = query(db).selectFrom("spent_receipts").select(["callId", "tryId"]);
  return spent.where("database", "=", database).limit(limit).execute();
}

export async function isSpent(db: Queryable, { tryId }: WriteTry): Promise<boolean> {
  const spent = query(db).selectFrom("spent_receipts").select("tryId").where("tryId", "=", tryId);
  return (await spent.executeTakeFirst()) !== undefined;
}

export async function forgetSpentReceipts(db: Queryable, deleted: WriteTry[]): Promise<void> {
  const ids = deleted.map(({ tryId }) => tryId);
  await query(db).deleteFrom("spent_receipts").where("tryId", "=", anyOf(ids)).execute();
}
