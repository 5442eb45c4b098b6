import { announceWorker, HEARTBEAT_MS, retireWorker, type WorkerStatus } from "../../../shared/agents/index.ts";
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

  const beat = (): Promise<void> => announceWorker(db, worker.status(), leaseMs);

  async function renew(): Promise<void> {
    for (const lease of await renewLeases(db, worker.held(), leaseMs)) lease.lost();
  }

  await beat();
  const duties = [
    repeat("heartbeat", Math.min(HEARTBEAT_MS, leaseMs / 3), log, beat),
    repeat("lease renewal", leaseMs / 3, log, renew),
  ];
  return {
    async stop() {
      await Promise.all(duties.map((duty) => duty.stop()));
      // If this fails, the record lapses by itself.
      await retireWorker(db, worker.status().id).catch(() => {});
      await db.end();
    },
  };
}
