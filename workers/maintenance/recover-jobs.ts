import type { Backend } from "../../shared/backend.ts";
import { refOf, type TaskRef } from "../../shared/tasks/rows.ts";
import { schedule } from "../../shared/tasks/state-machine.ts";

const BATCH = 100;
const MAX_BATCHES = 20;
/** A job that was sent this lately may still be on its way. */
const SEND_GRACE_MS = 500;

// Each tenant's oldest comes before any tenant's second, so one's backlog does not hide another's lost job.
const OLDEST_DISPATCHED = `
  with recursive tenants as (
    select min(tenant) as tenant from taskfleet.tasks where agent = $1 and job_id is not null
    union all
    select (select min(tenant) from taskfleet.tasks where agent = $1 and job_id is not null and tenant > tenants.tenant)
    from tenants where tenant is not null)
  select id, tenant, context_id as "contextId", root_id as "rootId", job_id as "jobId"
  from tenants, lateral (
    select id, context_id, root_id, job_id, due_at from taskfleet.tasks
    where agent = $1 and tenant = tenants.tenant and job_id is not null and due_at < now() - interval '${SEND_GRACE_MS} ms'
    order by due_at limit ${BATCH}) oldest
  order by row_number() over (partition by tenant order by due_at, id), due_at limit ${BATCH}`;

type Stores = Pick<Backend, "db" | "store" | "redis" | "dispatcher">;

/**
 * One pass over an agent's oldest unclaimed tasks, sending again those whose job Redis has lost, or has given to a
 * worker that never claimed it. A younger task's turn to be checked comes as the queue moves.
 */
export async function recoverJobs(stores: Stores, agent: string, leaseMs: number): Promise<void> {
  for (let batch = 0; batch < MAX_BATCHES && stores.redis.status === "ready"; batch++) {
    const { rows } = await stores.db.query<TaskRef & { jobId: string }>({
      name: "oldest-dispatched",
      text: OLDEST_DISPATCHED,
      values: [agent],
    });
    const jobs = await Promise.all(rows.map(({ jobId }) => stores.dispatcher.queue(agent).getJob(jobId)));
    const lost = rows.filter((_row, index) => {
      const job = jobs[index];
      return !job || (job.processedOn !== undefined && Date.now() - job.processedOn > leaseMs);
    });
    await Promise.all(lost.map((row) => sendAgain(stores, row)));
    if (lost.length < BATCH / 10) return;
  }
}

function sendAgain({ store }: Stores, row: TaskRef & { jobId: string }): Promise<void> {
  return store.change(refOf(row), (tree) => {
    const task = tree.openTask();
    if (task?.jobId === row.jobId) schedule(tree, task);
  });
}
