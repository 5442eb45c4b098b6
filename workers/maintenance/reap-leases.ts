import { findSilentWorkers, giveUpOnWorker, SILENT_MS } from "../../shared/agents/index.ts";
import type { Backend } from "../../shared/backend.ts";
import { watchDepartures } from "../../shared/queue/index.ts";
import { expireLeasesOf, findOverdueRuns, reapLease } from "../../shared/tasks/index.ts";

type Pass = () => Promise<void>;

/** Gives one pass over the leases that have expired, and the runs that are past their deadlines. */
export function leaseReaper({ db, store }: Pick<Backend, "db" | "store">, leaseMs: number): Pass {
  return afterUnbrokenContact(
    leaseMs,
    () => findOverdueRuns(db, leaseMs),
    (task) => reapLease(store, task),
  );
}

/**
 * Gives one pass that takes back a dead worker's leases before they expire. That needs two signs together: its
 * heartbeats have stopped, and its connection to a healthy Redis is gone. A frozen or busy worker shows only the first,
 * and one that cannot reach Redis only the second.
 */
export function deadWorkerReaper({ db, store, redis }: Pick<Backend, "db" | "store" | "redis">): Pass {
  const hasLeft = watchDepartures(redis);
  return afterUnbrokenContact(
    SILENT_MS,
    () => findSilentWorkers(db),
    async (worker) => {
      // The worker's record goes first, so that no task waits for the version that only it had.
      if (!(await hasLeft(worker)) || !(await giveUpOnWorker(db, worker.id))) return;
      await Promise.all((await expireLeasesOf(db, worker.id)).map((task) => reapLease(store, task)));
    },
  );
}

/**
 * Nobody can be heard while Postgres is away. So what `find` gives is acted on only after this process has had
 * `windowMs` of unbroken contact, in which a live worker would have been heard.
 */
function afterUnbrokenContact<Found>(
  windowMs: number,
  find: () => Promise<Found[]>,
  act: (found: Found) => Promise<void>,
): Pass {
  let contactSince = performance.now();
  let lastContact = contactSince;

  return async () => {
    const mayAct = performance.now() - contactSince >= windowMs;
    const found = await find().catch((error: unknown) => {
      lastContact = -Infinity;
      throw error;
    });
    // A Postgres that was frozen raises no error, so a long gap between two passes counts as an outage too.
    const broken = performance.now() - lastContact > windowMs / 2;
    if (broken) contactSince = performance.now();
    else if (mayAct) await Promise.all(found.map(act));
    lastContact = performance.now();
  };
}
