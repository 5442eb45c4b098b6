import { announceWorker, retireWorker, type WorkerStatus } from "../../../shared/agents/index.ts";
import { createPool } from "../../../shared/db/index.ts";
import type { Log } from "../../../shared/log.ts";
import { repeat } from "../../../shared/repeat.ts";
import type { Settings } from "../../../shared/settings/index.ts";
import { renewLeases } from "../../../shared/tasks/index.ts";

export interface HeldLease {
  taskId: string;
  number: number;
  lost(): void;
}

/** Keeps a worker's leases, and its own record, alive. It has its own connection, so that no other work delays it. */
export async function keepLeases(
  { databaseUrl, leaseMs }: Settings,
  log: Log,
  worker: { held(): HeldLease[]; status(): WorkerStatus },
): Promise<{ stop(): Promise<void> }> {
  const db = createPool(databaseUrl, log, 1);

  async function renew(): Promise<void> {
    const [gone] = await Promise.all([
      renewLeases(db, worker.held(), leaseMs),
      announceWorker(db, worker.status(), leaseMs),
    ]);
    for (const lease of gone) lease.lost();
  }

  await renew();
  const renewing = repeat("lease renewal", leaseMs / 3, log, renew);
  return {
    async stop() {
      await renewing.stop();
      // If this fails, the record lapses by itself.
      await retireWorker(db, worker.status().id).catch(() => {});
      await db.end();
    },
  };
}
