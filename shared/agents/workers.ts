import { hostname } from "node:os";
import type { WorkerInfo } from "../../sdk/client/schemas.ts";
import { fromNow, NOW, toJson, utc, type Queryable } from "../db/index.ts";
import type { AgentCode } from "./fleet-config.ts";
import { query } from "./tables.ts";

const KEEP_DEAD_MS = 60 * 60_000;

export interface WorkerStatus {
  id: string;
  code: AgentCode[];
  concurrency: number;
  running: number;
}

/** Says that a worker is alive, and will be for `forMs` unless it says so again. */
export async function announceWorker(db: Queryable, { code, ...worker }: WorkerStatus, forMs: number): Promise<void> {
  const agents = [...new Set(code.map(({ agent }) => agent))];
  const aliveUntil = fromNow(forMs);
  await query(db)
    .insertInto("workers")
    .values({ ...worker, host: hostname(), pid: process.pid, agents, code: toJson(code), aliveUntil })
    .onConflict((conflict) => conflict.column("id").doUpdateSet({ running: worker.running, aliveUntil }))
    .execute();
}

export async function retireWorker(db: Queryable, id: string): Promise<void> {
  await query(db).deleteFrom("workers").where("id", "=", id).execute();
}

export async function forgetDeadWorkers(db: Queryable): Promise<void> {
  await query(db).deleteFrom("workers").where("aliveUntil", "<", fromNow(-KEEP_DEAD_MS)).execute();
}

/** The workers that have lately said that they are alive, oldest first. */
export async function listLiveWorkers(db: Queryable): Promise<WorkerInfo[]> {
  const rows = await query(db)
    .selectFrom("workers")
    .select(["id", "host", "pid", "agents", "concurrency", "running", "startedAt"])
    .where("aliveUntil", ">", NOW)
    .orderBy("startedAt")
    .execute();
  return rows.map((worker) => ({ ...worker, startedAt: utc(worker.startedAt) }));
}

/** SQL: whether a live worker serves the agent. */
export const hasLiveWorker = (agent: string): string =>
  `exists (select from taskfleet.workers w where ${agent} = any(w.agents) and w.alive_until > now())`;

/** SQL: the `AgentCode`s that live workers have for the agent, as a JSON array. */
export const liveCodeOf = (agent: string): string => `
  (select coalesce(json_agg(live), '[]') from taskfleet.workers w, json_array_elements(w.code) live
   where w.alive_until > now() and live->>'agent' = ${agent})`;
