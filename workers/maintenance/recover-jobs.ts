import { unservedAgents } from "../../shared/agents/index.ts";
import type { Backend } from "../../shared/backend.ts";
import { countDispatched, dispatchAgain, findOldestDispatched } from "../../shared/tasks/index.ts";

const BATCH = 100;
const MAX_BATCHES = 20;

type Stores = Pick<Backend, "db" | "store" | "redis" | "dispatcher">;

/**
 * One pass over an agent's oldest unclaimed tasks, sending again those whose job Redis has lost, or has given to a
 * worker that never claimed it. A younger task's turn to be checked comes as the queue moves.
 */
export async function recoverJobs(stores: Stores, agent: string, leaseMs: number): Promise<void> {
  for (let batch = 0; batch < MAX_BATCHES && stores.redis.status === "ready"; batch++) {
    const rows = await findOldestDispatched(stores.db, agent, BATCH);
    const jobs = await Promise.all(rows.map(({ jobId }) => stores.dispatcher.queue(agent).getJob(jobId)));
    const lost = rows.filter((_row, index) => {
      const job = jobs[index];
      return !job || (job.processedOn !== undefined && Date.now() - job.processedOn > leaseMs);
    });
    await Promise.all(lost.map((row) => dispatchAgain(stores.store, row)));
    if (lost.length < BATCH / 10) return;
  }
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
