import type { Backend } from "../../shared/backend.ts";
import { findOverdueRuns, reapLease } from "../../shared/tasks/index.ts";

/**
 * Gives one pass over the leases of dead and frozen workers. Nobody can renew while Postgres is away, so a lease is
 * taken only after this process has had a whole lease of unbroken contact, in which its holder could have renewed it.
 */
export function leaseReaper({ db, store }: Pick<Backend, "db" | "store">, leaseMs: number): () => Promise<void> {
  let contactSince = performance.now();
  let lastContact = contactSince;

  return async () => {
    const mayReap = performance.now() - contactSince >= leaseMs;
    const overdue = await findOverdueRuns(db, leaseMs).catch((error: unknown) => {
      lastContact = -Infinity;
      throw error;
    });
    // A Postgres that was frozen raises no error, so a long gap between two passes counts as an outage too.
    const broken = performance.now() - lastContact > leaseMs / 2;
    if (broken) contactSince = performance.now();
    else if (mayReap) await Promise.all(overdue.map((task) => reapLease(store, task)));
    lastContact = performance.now();
  };
}
