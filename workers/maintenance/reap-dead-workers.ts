import { findLateWorkers, giveUpOnWorker, HEARTBEAT_MS } from "../../shared/agents/index.ts";
import type { Backend } from "../../shared/backend.ts";
import { watchDepartures } from "../../shared/queue/index.ts";
import { expireLeasesOf, reapLease } from "../../shared/tasks/index.ts";

// Nobody can be heard while Postgres is away. So a worker's heartbeats have stopped only if this process has seen the
// same one as its last for this long, and in this many passes, since one pass may have waited out a frozen Postgres.
const WATCH_MS = 2 * HEARTBEAT_MS;
const WATCH_PASSES = 4;

/**
 * Gives one pass that takes back a dead worker's leases before they expire. That needs two signs together: its
 * heartbeats have stopped, and its connection to a healthy Redis is gone. A frozen or busy worker shows only the first,
 * and one that cannot reach Redis only the second.
 */
export function deadWorkerReaper({ db, store, redis }: Pick<Backend, "db" | "store" | "redis">): () => Promise<void> {
  const hasLeft = watchDepartures(redis);
  let watched = new Map<string, { heardAt: string; since: number; passes: number }>();

  return async () => {
    const earlier = watched;
    // If Postgres fails, every watch begins again.
    watched = new Map();
    for (const worker of await findLateWorkers(db)) {
      const { id, heardAt } = worker;
      const last = earlier.get(id);
      const watch = last?.heardAt === heardAt ? last : { heardAt, since: performance.now(), passes: 0 };
      watched.set(id, watch);
      if (++watch.passes < WATCH_PASSES || performance.now() - watch.since < WATCH_MS) continue;
      // The worker's record goes first, so that no task waits for the version that only it had.
      if (!(await hasLeft(worker)) || !(await giveUpOnWorker(db, worker))) continue;
      await Promise.all((await expireLeasesOf(db, id)).map((task) => reapLease(store, task)));
    }
  };
}
