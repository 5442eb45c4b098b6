import { unservedAgents } from "../../shared/agents/index.ts";
import type { Backend } from "../../shared/backend.ts";
import { countDispatched, dispatchAgain, findOldestDispatched } from "../../shared/tasks/index.ts";

const BATCH = 100;
const MAX_BATCHES = 20;
/** A worker has a slot before it takes a job, so it claims the task at once. */
const CLAIM_GRACE_MS = 1_500;

type Stores = Pick<Backend, "db" | "store" | "redis" | "dispatcher">;

/**
 * Gives one pass over an agent's oldest unclaimed tasks, sending again those whose job Redis has lost, or has given to
 * a worker that never claimed it. A younger task's turn to be checked comes as the queue moves.
 */
export function jobRecoverer(stores: Stores, agent: string, leaseMs: number): () => Promise<void> {
  const graceMs = Math.min(CLAIM_GRACE_MS, leaseMs);
  /** When each job was first seen to be taken. The job's own time is by the clock of the worker that took it. */
  let takenSince = new Map<string, number>();

  return async () => {
    const earlier = takenSince;
    takenSince = new Map();
    for (let batch = 0; batch < MAX_BATCHES && stores.redis.status === "ready"; batch++) {
      const rows = await findOldestDispatched(stores.db, agent, BATCH);
      const jobs = await Promise.all(rows.map(({ jobId }) => stores.dispatcher.queue(agent).getJob(jobId)));
      const now = performance.now();
      const lost = rows.filter(({ jobId }, index) => {
        const job = jobs[index];
        if (job?.processedOn === undefined) return !job;
        const since = earlier.get(jobId) ?? now;
        takenSince.set(jobId, since);
        return now - since > graceMs;
      });
      await Promise.all(lost.map((row) => dispatchAgain(stores.store, row)));
      if (lost.length < BATCH / 10) return;
    }
  };
}

/**
 * A canceled task's job stays until a worker takes it, which never happens in a queue that nobody serves. One pass
 * empties each such queue that is mostly stale. Recovery sends the other jobs again.
 */
export async function dropStaleJobs({ db, redis, dispatcher }: Omit<Stores, "store">): Promise<void> {
  for (const agent of await unservedAgents(db)) {
    if (redis.status !== "ready") return;
    const jobs = await dispatcher.queue(agent).count();
    if (jobs > 2 * (await countDispatched(db, agent))) await dispatcher.queue(agent).drain(true);
  }
}
