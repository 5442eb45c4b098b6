import { isUndecided } from "../../shared/approvals/open-outcomes.ts";
import type { Queryable } from "../../shared/db/postgres.ts";
import type { TaskRef } from "../../shared/tasks/rows.ts";

export interface ExpiredRoot extends TaskRef {
  /** As Postgres wrote it, to the microsecond, since it is a cursor. */
  createdAt: string;
}

// "offset 0" keeps each subquery a look-up in an index, where the planner might hash a whole table.

const sameContext = (alias: string): string =>
  `${alias}.context_id = t.context_id and ${alias}.tenant = t.tenant and ${alias}.parent_id is null`;

/** A graph's state is in checkpoints, and a remote agent's conversation is named in a step. */
const leftState = (alias: string): string => `
  ${alias}.state = 'completed' and (
    exists (select from taskfleet.checkpoints where scope = ${alias}.scope offset 0)
    or exists (select from taskfleet.steps where scope = ${alias}.scope offset 0))`;

// A task that was retried goes only with its retry, which shares its ledger. An agent's last state in a context stays
// while the context is in use, because its next task starts from it.
const EXPIRED = `
  t.parent_id is null and t.phase = 'ended' and t.created_at < $1 and t.updated_at < $1
  and not exists (select from taskfleet.tasks retry where retry.retry_of = t.id offset 0)
  and case
    when not (${leftState("t")}) then true
    when exists (
      select from taskfleet.tasks later
      where ${sameContext("later")} and later.agent = t.agent and later.updated_at > t.updated_at and ${leftState("later")}
      offset 0) then true
    else not exists (
      select from taskfleet.tasks live where ${sameContext("live")} and (live.phase <> 'ended' or live.updated_at >= $1)
      offset 0)
  end`;

/** The next roots that ended before `cutoff` and that no later task needs, oldest first. */
export async function findExpired(
  db: Queryable,
  cutoff: string,
  after: ExpiredRoot | undefined,
  limit: number,
): Promise<ExpiredRoot[]> {
  const { rows } = await db.query<ExpiredRoot>(
    `select id, tenant, context_id as "contextId", root_id as "rootId", created_at::text as "createdAt"
     from taskfleet.tasks t where ${EXPIRED} and ($2::timestamptz is null or (created_at, id) > ($2, $3::uuid))
     order by t.created_at, id limit $4`,
    [cutoff, after?.createdAt, after?.id, limit],
  );
  return rows;
}

/**
 * Under their contexts' locks: those that are still expired, owe no webhook and have no outcome open for a person, with
 * the tasks that they retried.
 */
export async function confirmExpired(db: Queryable, cutoff: string, roots: TaskRef[]): Promise<TaskRef[]> {
  const { rows } = await db.query<TaskRef>(
    `with recursive chain as (
       select t.id as last, t.id, t.tenant, t.context_id, t.retry_of from taskfleet.tasks t where t.id = any($2) and ${EXPIRED}
       union all
       select chain.last, t.id, t.tenant, t.context_id, t.retry_of from chain join taskfleet.tasks t on t.id = chain.retry_of)
     select id, tenant, context_id as "contextId", id as "rootId" from chain
     where last not in (
       select last from chain
       where exists (select from taskfleet.deliveries where root_id = chain.id and state = 'pending' offset 0)
         or exists (select from taskfleet.waits where root_id = chain.id and state = 'pending' offset 0)
         or exists (select from taskfleet.effects e where root_id = chain.id and ${isUndecided("e")} offset 0))`,
    [cutoff, roots.map(({ id }) => id)],
  );
  return rows;
}
