import type { Queryable } from "../db/postgres.ts";

/** What one tenant's tasks ask of one agent at this moment. */
export interface Load {
  tenant: string;
  agent: string;
  backlog: number;
  oldestWaitMs: number;
  running: number;
}

// Both parts are found by indexes that hold only open work, so ended and paused tasks cost nothing.
const READ_LOAD = `
  select tenant, agent, count(due_at)::integer as backlog, (count(*) - count(due_at))::integer as running,
    coalesce(round(extract(epoch from now() - min(due_at)) * 1000), 0)::float as "oldestWaitMs"
  from (
    select tenant, agent, due_at from taskfleet.tasks where job_id is not null and due_at <= now()
    union all
    select tenant, agent, null from taskfleet.tasks where id = any(array(select task_id from taskfleet.leases))
  ) open where $1::text is null or tenant = $1 group by tenant, agent`;

/** With no tenant, every tenant's. An agent with nothing to do is left out. */
export async function readLoad(db: Queryable, tenant?: string): Promise<Load[]> {
  return (await db.query<Load>(READ_LOAD, [tenant])).rows;
}

export function sumLoad(loads: Load[]): Omit<Load, "tenant" | "agent"> {
  return {
    backlog: loads.reduce((sum, { backlog }) => sum + backlog, 0),
    oldestWaitMs: loads.reduce((most, { oldestWaitMs }) => Math.max(most, oldestWaitMs), 0),
    running: loads.reduce((sum, { running }) => sum + running, 0),
  };
}
