import { sql } from "kysely";
import { deleteInBatches, fromNow, type Queryable } from "../db/index.ts";
import { query, unfinishedCalls } from "./tables.ts";

// A call that is being repeated is counted before it runs, and counted off when it ends. What remains is the number of
// times that a tool service died under it.

/** The runs of a call that began and did not end. */
export interface Unfinished {
  runs: number;
  /** Whether one of them has lately shown that it is alive. */
  running: boolean;
}

/** SQL: an `Unfinished` as JSON, or null. */
export const unfinishedAt = (taskId: string, key: string): string => `
  (select json_build_object('runs', runs, 'running', running_until > now())
   from taskfleet.unfinished_calls where task_id = ${taskId} and key = ${key})`;

export interface CountedCall {
  taskId: string;
  key: string;
}

export async function countRun(db: Queryable, { taskId, key }: CountedCall, aliveForMs: number): Promise<void> {
  const runningUntil = fromNow(aliveForMs);
  await query(db)
    .insertInto("unfinished_calls")
    .values({ taskId, key, runs: 1, runningUntil })
    .onConflict((conflict) =>
      conflict
        .columns(["taskId", "key"])
        .doUpdateSet((eb) => ({ runs: eb("unfinished_calls.runs", "+", 1), runningUntil })),
    )
    .execute();
}

export async function renewRun(db: Queryable, { taskId, key }: CountedCall, aliveForMs: number): Promise<void> {
  await query(db)
    .updateTable("unfinished_calls")
    .set({ runningUntil: fromNow(aliveForMs) })
    .where((eb) => eb.and({ taskId, key }))
    .execute();
}

/** Takes one run off the count, or with `all` every one. */
export async function countOffRun(
  db: Queryable,
  { taskId, key }: CountedCall,
  { all }: { all: boolean },
): Promise<void> {
  const clears = sql<boolean>`(runs <= 1 or ${all})`;
  await query(db)
    .with("cleared", (statement) =>
      statement
        .deleteFrom("unfinished_calls")
        .where((eb) => eb.and({ taskId, key }))
        .where(clears),
    )
    .updateTable("unfinished_calls")
    .set((eb) => ({ runs: eb("runs", "-", 1) }))
    .where((eb) => eb.and({ taskId, key }))
    .where((eb) => eb.not(clears))
    .execute();
}

/** A count is kept for a day at least, however short the retention, since its task may still be repeating the call. */
export function deleteOldCounts(db: Queryable, cutoff: string, signal?: AbortSignal): Promise<void> {
  return deleteInBatches(db, unfinishedCalls, sql`running_until < least(${cutoff}, now() - interval '1 day')`, signal);
}
