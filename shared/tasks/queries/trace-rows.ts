import { sql } from "kysely";
import type { DeliveryAttempt } from "../../../sdk/client/webhooks.ts";
import { anyOf, transaction, type Pool } from "../../db/index.ts";
import { unpack } from "../../large-values/index.ts";
import { readTreeDeliveries } from "../../webhooks/index.ts";
import { query } from "../model/tables.ts";
import type { LeaseRow, SpanRow, TaskRef, WaitRequest, WaitState } from "../model/task.ts";
import { readFamily, storedTasks, type StoredTask } from "./tasks.ts";

/** A child has spans of its own, and a delayed start is time in the queue. */
const TRACED = ["question", "approval", "sleep", "signal", "limit"] as const;

export type TracedWait = Extract<WaitRequest, { kind: (typeof TRACED)[number] }> & {
  id: string;
  taskId: string;
  state: WaitState;
  result: unknown;
  createdAt: string;
  settledAt: string | null;
};

/** All that is stored about a task and its descendants. */
export interface TraceRows {
  now: string;
  /** Parents first. */
  tasks: StoredTask[];
  /** Whether the limit has left some out. */
  truncated: boolean;
  spans: SpanRow[];
  leases: LeaseRow[];
  waits: TracedWait[];
  deliveries: { id: string; taskId: string; type: string; attempts: DeliveryAttempt[] }[];
}

/** In one snapshot, so that every part is of the same moment. `limit` is the most tasks. */
export function readTraceRows(pool: Pool, task: TaskRef, limit?: number): Promise<TraceRows> {
  return transaction(pool, { oneSnapshot: true }, async (db) => {
    const ids = await readFamily(db, task, limit && limit + 1);
    const family = anyOf(ids.slice(0, limit));
    const [{ now }, tasks, spans, leases, waits, deliveries] = await Promise.all([
      query(db)
        .selectNoFrom(sql<string>`clock_timestamp()`.as("now"))
        .executeTakeFirstOrThrow(),
      storedTasks(db).where("id", "=", family).orderBy("depth").orderBy("id").execute(),
      query(db)
        .selectFrom("spans")
        .selectAll()
        .where("taskId", "=", family)
        .orderBy("lease")
        .orderBy("number")
        .execute(),
      query(db).selectFrom("leases").selectAll().where("taskId", "=", family).execute(),
      query(db)
        .selectFrom("waits")
        .select(["id", "taskId", "kind", "request", "state", "result", "createdAt", "settledAt"])
        .where("rootId", "=", task.rootId)
        .where("taskId", "=", family)
        .where(sql`kind`, "in", TRACED)
        .orderBy("id")
        .$castTo<TracedWait>()
        .execute(),
      readTreeDeliveries(db, task.rootId),
    ]);
    return unpack(db, { now, tasks, truncated: ids.length > tasks.length, spans, leases, waits, deliveries });
  });
}
