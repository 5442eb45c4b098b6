import type { Backend } from "../../shared/backend.ts";

const STANDING_STILL = `
  select name from taskfleet.agents
  where paused or not exists (select from taskfleet.workers where name = any(agents) and alive_until > now())`;
const DISPATCHED = "select count(*)::integer as count from taskfleet.tasks where agent = $1 and job_id is not null";

/**
 * A canceled task's job stays until a worker takes it, which never happens in a queue that stands still. One pass
 * empties each such queue that is mostly stale. Recovery sends the other jobs again.
 */
export async function dropStaleJobs({
  db,
  redis,
  dispatcher,
}: Pick<Backend, "db" | "redis" | "dispatcher">): Promise<void> {
  for (const { name } of (await db.query<{ name: string }>(STANDING_STILL)).rows) {
    if (redis.status !== "ready") return;
    const jobs = await dispatcher.queue(name).count();
    const { rows } = await db.query<{ count: number }>(DISPATCHED, [name]);
    if (jobs > 2 * (rows[0]?.count ?? 0)) await dispatcher.queue(name).drain(true);
  }
}
