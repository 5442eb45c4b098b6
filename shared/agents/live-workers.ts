import type { WorkerInfo } from "../../sdk/client/schemas.ts";
import type { Queryable } from "../db/postgres.ts";

/** The workers that have lately said that they are alive, oldest first. */
export async function listLiveWorkers(db: Queryable): Promise<WorkerInfo[]> {
  const { rows } = await db.query<Omit<WorkerInfo, "startedAt"> & { startedAt: Date }>(
    `select id, host, pid, agents, concurrency, running, started_at as "startedAt"
     from taskfleet.workers where alive_until > now() order by started_at`,
  );
  return rows.map((worker) => ({ ...worker, startedAt: worker.startedAt.toISOString() }));
}
