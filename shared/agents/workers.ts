import { hostname } from "node:os";
import type { WorkerInfo } from "../../sdk/client/schemas.ts";
import type { Queryable } from "../db/postgres.ts";
import type { AgentCode } from "./builds.ts";

export interface WorkerStatus {
  id: string;
  code: AgentCode[];
  concurrency: number;
  running: number;
}

/** Says that a worker is alive, and will be for `forMs` unless it says so again. */
export async function announceWorker(db: Queryable, worker: WorkerStatus, forMs: number): Promise<void> {
  const { id, code, concurrency, running } = worker;
  const agents = [...new Set(code.map(({ agent }) => agent))];
  await db.query(
    `insert into taskfleet.workers (id, host, pid, agents, code, concurrency, running, alive_until)
     values ($1, $2, $3, $4, $5, $6, $7, now() + $8 * interval '1 ms')
     on conflict (id) do update set running = excluded.running, alive_until = excluded.alive_until`,
    [id, hostname(), process.pid, agents, JSON.stringify(code), concurrency, running, forMs],
  );
}

export async function retireWorker(db: Queryable, id: string): Promise<void> {
  await db.query("delete from taskfleet.workers where id = $1", [id]);
}

export async function forgetDeadWorkers(db: Queryable): Promise<void> {
  await db.query("delete from taskfleet.workers where alive_until < now() - interval '1 hour'");
}

/** The workers that have lately said that they are alive, oldest first. */
export async function listLiveWorkers(db: Queryable): Promise<WorkerInfo[]> {
  const { rows } = await db.query<Omit<WorkerInfo, "startedAt"> & { startedAt: Date }>(
    `select id, host, pid, agents, concurrency, running, started_at as "startedAt"
     from taskfleet.workers where alive_until > now() order by started_at`,
  );
  return rows.map((worker) => ({ ...worker, startedAt: worker.startedAt.toISOString() }));
}
