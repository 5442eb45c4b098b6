import { sql, type RawBuilder } from "kysely";
import { hasCheckpoints } from "../../checkpoints/index.ts";
import { deleteInBatches, fromNow, transaction, type Pool, type Queryable } from "../../db/index.ts";
import { deleteOldCounts, deleteOldDirectEffects } from "../../ledger/index.ts";
import { deleteOldMoments } from "../../usage/index.ts";
import { deleteOldDeliveries, owesDelivery } from "../../webhooks/index.ts";
import { query, REF, signals, waits } from "../model/tables.ts";
import type { TaskRef } from "../model/task.ts";
import { hasOpenOutcome, isUndecided } from "../queries/approvals.ts";
import { lockContexts } from "../store/load-trees.ts";
import { deleteEmptyContexts, deleteTrees } from "./erase.ts";

interface ExpiredRoot extends TaskRef {
  createdAt: string;
}

const TREES_AT_ONCE = 100;

/** One pass that deletes, in small batches, all that has been over for `retentionMs`. `signal` ends it between two. */
export async function deleteExpired(db: Pool, retentionMs: number, signal?: AbortSignal): Promise<void> {
  const { cutoff } = await query(db).selectNoFrom(fromNow(-retentionMs).as("cutoff")).executeTakeFirstOrThrow();

  let last: ExpiredRoot | undefined;
  while (!signal?.aborted) {
    const roots = await findExpired(db, cutoff, last, TREES_AT_ONCE);
    if (roots.length > 0) await deleteBatch(db, cutoff, roots);
    if (roots.length < TREES_AT_ONCE) break;
    last = roots.at(-1);
  }

  // What belongs to no tree. A direct call goes before its approval: a call that had lost the decision about its
  // outcome would be put to a person again.
  await deleteOldDirectEffects(db, cutoff, (effect) => sql.raw(isUndecided(effect)), signal);
  await deleteInBatches(db, waits, sql`root_id is null and state <> 'pending' and settled_at < ${cutoff}`, signal);
  await deleteInBatches(db, signals, sql`state <> 'pending' and created_at < ${cutoff}`, signal);
  await deleteOldDeliveries(db, cutoff, signal);
  await deleteOldCounts(db, cutoff, signal);
  await deleteOldMoments(db, cutoff, signal);
}

/** A context that is busy, or that another worker is clearing, is left for the next pass. */
function deleteBatch(db: Pool, cutoff: string, roots: TaskRef[]): Promise<void> {
  return transaction(db, { byIndex: true }, async (connection) => {
    const locks = await connection.query<{ locked: boolean }>(lockContexts(roots));
    const locked = roots.filter((_root, index) => locks.rows[index]?.locked);
    const expired = await confirmExpired(connection, cutoff, locked);
    await deleteTrees(connection, expired);
    await deleteEmptyContexts(connection, expired);
  });
}

// "offset 0" keeps each subquery a look-up in an index, where the planner might hash a whole table.

const sameContext = (alias: string): RawBuilder<boolean> =>
  sql.raw(`${alias}.context_id = t.context_id and ${alias}.tenant = t.tenant and ${alias}.parent_id is null`);

/** A graph's state is in checkpoints, and a remote agent's conversation is named in a step. */
const leftState = (alias: string): RawBuilder<boolean> =>
  sql.raw(`${alias}.state = 'completed' and (
    ${hasCheckpoints(`${alias}.scope`)} or exists (select from taskfleet.steps where scope = ${alias}.scope offset 0))`);

/**
 * Whether the root `t` can go. One that was retried goes only together with its retry, which relies on its ledger rows.
 * One that left its agent's latest state stays while the context is in use, because the next task starts from that.
 */
const isExpired = (cutoff: string): RawBuilder<boolean> => sql`
  t.parent_id is null and t.phase = 'ended' and t.created_at < ${cutoff} and t.updated_at < ${cutoff}
  and not exists (select from taskfleet.tasks retry where retry.retry_of = t.id offset 0)
  and case
    when not (${leftState("t")}) then true
    when exists (
      select from taskfleet.tasks later
      where ${sameContext("later")} and later.agent = t.agent and later.updated_at > t.updated_at and ${leftState("later")}
      offset 0) then true
    else not exists (
      select from taskfleet.tasks live
      where ${sameContext("live")} and (live.phase <> 'ended' or live.updated_at >= ${cutoff}) offset 0)
  end`;

/** The next roots that ended before `cutoff` and that no later task needs, oldest first. */
function findExpired(
  db: Queryable,
  cutoff: string,
  after: ExpiredRoot | undefined,
  limit: number,
): Promise<ExpiredRoot[]> {
  let roots = query(db)
    .selectFrom("tasks as t")
    .select([...REF, "createdAt"])
    .where(isExpired(cutoff));
  if (after) roots = roots.where(sql<boolean>`(created_at, id) > (${after.createdAt}::timestamptz, ${after.id}::uuid)`);
  return roots.orderBy("createdAt").orderBy("id").limit(limit).execute();
}

/**
 * Under their contexts' locks: those that are still expired, owe no webhook and have no outcome open for a person, with
 * the tasks that they retried.
 */
async function confirmExpired(db: Queryable, cutoff: string, roots: TaskRef[]): Promise<TaskRef[]> {
  const hasOpenBusiness = sql`${sql.raw(owesDelivery("chain.id"))}
    or exists (select from taskfleet.waits where root_id = chain.id and state = 'pending' offset 0)
    or ${hasOpenOutcome(sql.ref("chain.id"))}`;
  const { rows } = await sql<TaskRef>`
    with recursive chain as (
      select t.id as last, t.id, t.tenant, t.context_id, t.retry_of from taskfleet.tasks t
      where t.id = any(${roots.map(({ id }) => id)}) and ${isExpired(cutoff)}
      union all
      select chain.last, t.id, t.tenant, t.context_id, t.retry_of from chain join taskfleet.tasks t on t.id = chain.retry_of)
    select id, tenant, context_id, id as root_id from chain
    where last not in (select last from chain where ${hasOpenBusiness})`.execute(query(db));
  return rows;
}
