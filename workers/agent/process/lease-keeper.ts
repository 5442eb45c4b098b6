import { announceWorker, retireWorker, type WorkerStatus } from "../../../shared/agents/workers.ts";
import { createPool } from "../../../shared/db/postgres.ts";
import { repeat } from "../../../shared/repeat.ts";
import type { Settings } from "../../../shared/settings/settings.ts";
import type { Log } from "../../../shared/telemetry/log.ts";

export interface HeldLease {
  taskId: string;
  number: number;
  lost(): void;
}

// A lease that has expired is renewed too, since it stands until maintenance takes it back. A locked row is skipped:
// another transaction is ending or checking that lease, and waiting for it would delay the renewal of all the others.
const RENEW = `
  with held as (select * from unnest($1::uuid[], $2::integer[]) with ordinality as held(task_id, number, place)),
    renewed as (
      update taskfleet.leases set renewed_at = clock_timestamp(), expires_at = clock_timestamp() + $3 * interval '1 ms'
      where (task_id, number) in (
        select task_id, number from taskfleet.leases join held using (task_id, number) for no key update of leases skip locked))
  select place::integer from held
  where not exists (select from taskfleet.leases l where l.task_id = held.task_id and l.number = held.number)`;

/** Keeps a worker's leases, and its own record, alive. It has its own connection, so that no other work delays it. */
export async function keepLeases(
  { databaseUrl, leaseMs }: Settings,
  log: Log,
  worker: { held(): HeldLease[]; status(): WorkerStatus },
): Promise<{ stop(): Promise<void> }> {
  const db = createPool(databaseUrl, log, 1);

  async function renew(): Promise<void> {
    const held = worker.held();
    const values = [held.map(({ taskId }) => taskId), held.map(({ number }) => number), leaseMs];
    const [gone] = await Promise.all([
      held.length > 0 ? db.query<{ place: number }>(RENEW, values) : undefined,
      announceWorker(db, worker.status(), leaseMs),
    ]);
    for (const { place } of gone?.rows ?? []) held[place - 1]?.lost();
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
