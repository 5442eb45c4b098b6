import type { Backend } from "../../shared/backend.ts";
import { reapLease } from "../../shared/tasks/retries.ts";
import type { TaskRef } from "../../shared/tasks/rows.ts";

const BATCH = 500;

// A worker ends its own run at the deadline, with its progress, so it is given a lease's time to do so.
const OVERDUE = `
  select t.id, t.tenant, t.context_id as "contextId", t.root_id as "rootId"
  from taskfleet.leases l join taskfleet.tasks t on t.id = l.task_id
  where $1 and (l.expires_at <= now() or l.deadline_at + $2 * interval '1 ms' <= now()) limit ${BATCH}`;

/**
 * Gives one pass over the leases of dead and frozen workers. Nobody can renew while Postgres is away, so a lease is
 * taken only after this process has had a whole lease of unbroken contact, in which its holder could have renewed it.
 */
export function leaseReaper({ db, store }: Pick<Backend, "db" | "store">, leaseMs: number): () => Promise<void> {
  let contactSince = performance.now();
  let lastContact = contactSince;

  return async () => {
    const mayReap = performance.now() - contactSince >= leaseMs;
    const { rows } = await db.query<TaskRef>(OVERDUE, [mayReap, leaseMs]).catch((error: unknown) => {
      lastContact = -Infinity;
      throw error;
    });
    // A long silence may have been Postgres frozen, which raises no error.
    const broken = performance.now() - lastContact > leaseMs / 2;
    if (broken) contactSince = performance.now();
    else await Promise.all(rows.map((task) => reapLease(store, task)));
    lastContact = performance.now();
  };
}
