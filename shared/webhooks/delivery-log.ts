import { sql } from "kysely";
import { validate as isUuid } from "uuid";
import type { Page } from "../../sdk/client/requests.ts";
import type { Delivery, DeliveryState } from "../../sdk/client/webhooks.ts";
import { deleteInBatches, positionIn, toPage, utc, type Queryable, type TreeFilter } from "../db/index.ts";
import { Refusal } from "../errors.ts";
import { deliveries, query } from "./tables.ts";

/** Which deliveries a caller may see. */
export interface DeliveryView {
  tenant: string;
  /** Default: those of every tree, and those of none. */
  inTree?: TreeFilter | undefined;
  /** Those of the webhooks that the tenant has asked for. */
  own: boolean;
  /** Those of the standing webhooks, for every tenant. Their URLs and replies belong to the deployment. */
  standing: boolean;
}

/** SQL: whether the delivery `d` is of a standing webhook, or null if its webhook has been removed. */
const IS_STANDING = sql<boolean | null>`(select w.tenant is null from taskfleet.webhooks w where w.id = d.webhook_id)`;

/** What the view holds, as queries that share no row and that each follow an index. */
async function visibleDeliveries(db: Queryable, { tenant, inTree, own, standing }: DeliveryView) {
  let all = query(db)
    .selectFrom("deliveries as d")
    .select(["id", "position", "taskId", "approvalId", "type", "url", "state", "attempts", "createdAt"])
    .select(sql<string | null>`case when state = 'pending' and claimed_at is null then due_at end`.as("nextAttemptAt"));
  if (inTree) all = all.where((eb) => inTree(eb.ref("d.rootId")));
  const tenants = all.where("tenant", "=", tenant);
  const asked = own ? [tenants.where(IS_STANDING, "is", false)] : [];
  if (!standing) return asked;
  const hooks = await query(db).selectFrom("webhooks").select("id").where("rootId", "is", null).execute();
  // A webhook that has been removed may have been either kind, so its deliveries take both rights.
  const askedOrRemoved = own ? [tenants.where(IS_STANDING, "is not", true)] : [];
  return [...askedOrRemoved, ...hooks.map(({ id }) => all.where("webhookId", "=", id))];
}

/** Newest first. */
export async function listDeliveries(
  db: Queryable,
  view: DeliveryView,
  { taskId, state, limit, cursor }: { taskId?: string; state?: DeliveryState; limit: number; cursor?: string },
): Promise<Page<Delivery>> {
  const before = positionIn(cursor);
  const pages = (await visibleDeliveries(db, view)).map((part) =>
    (before ? part.where("position", "<", before) : part)
      .where((eb) => eb.and({ subject: taskId, state }))
      .orderBy("position", "desc")
      .limit(limit + 1)
      .execute(),
  );
  const rows = (await Promise.all(pages)).flat().toSorted((a, b) => Number(BigInt(b.position) - BigInt(a.position)));
  return toPage(rows, limit, ({ position }) => position, publicDelivery);
}

/** Another tenant's delivery is as missing as one that never was. */
export async function findDelivery(db: Queryable, view: DeliveryView, id: string): Promise<Delivery> {
  for (const part of isUuid(id) ? await visibleDeliveries(db, view) : []) {
    const row = await part.where("id", "=", id).executeTakeFirst();
    if (row) return publicDelivery(row);
  }
  throw new Refusal("not_found", `There is no webhook delivery ${id}`);
}

// A pending delivery cannot pass those before it, so they become due too.
const REDELIVER = `
  with chosen as (
    select d.* from taskfleet.deliveries d join taskfleet.webhooks w on w.id = d.webhook_id and w.url = d.url
    where d.id = $1
  ), revived as (
    update taskfleet.webhooks w set gone = false from chosen where w.id = chosen.webhook_id and w.gone
  ), due as (
    update taskfleet.deliveries d set state = 'pending', due_at = now(), trying_since = now(), tries = 0
    from chosen where d.subject = chosen.subject and d.url = chosen.url and d.claimed_at is null
      and (d.id = chosen.id or (d.state = 'pending' and d.position < chosen.position))
  )
  select from chosen`;

/** Makes a delivery due now, with another day of retries, and opens again a webhook that had answered 410. */
export async function redeliver(db: Queryable, { id }: Delivery): Promise<void> {
  const { rowCount } = await db.query(REDELIVER, [id]);
  if (!rowCount) throw new Refusal("not_retryable", `The webhook of delivery ${id} has been removed`);
}

/** What a task tree's trace shows of its posts, oldest first. An error may name a receiver that is the deployment's. */
export async function readTreeDeliveries(db: Queryable, rootId: string) {
  const rows = await query(db)
    .selectFrom("deliveries as d")
    .select(["id", "taskId", "type", "attempts", IS_STANDING.as("isStanding")])
    .where("rootId", "=", rootId)
    .orderBy("position")
    .$narrowType<{ taskId: string }>()
    .execute();
  return rows.map(({ isStanding, attempts, ...row }) => ({
    ...row,
    attempts:
      isStanding === false
        ? attempts
        : attempts.map((attempt) => ({ ...attempt, reply: null, error: attempt.error && "No reply" })),
  }));
}

export function readDeliveryBacklog(db: Queryable): Promise<{ pending: number; oldestSeconds: number }> {
  return query(db)
    .selectFrom("deliveries")
    .select(sql<number>`count(*)::integer`.as("pending"))
    .select(sql<number>`coalesce(extract(epoch from now() - min(trying_since)), 0)::float`.as("oldestSeconds"))
    .where("state", "=", "pending")
    .executeTakeFirstOrThrow();
}

/** SQL: whether a task tree has a post that is still to be delivered. */
export const owesDelivery = (rootId: string): string =>
  `exists (select from taskfleet.deliveries where root_id = ${rootId} and state = 'pending' offset 0)`;

/** Deletes the finished deliveries from before `cutoff` that belong to no task tree. */
export function deleteOldDeliveries(db: Queryable, cutoff: string, signal?: AbortSignal): Promise<void> {
  return deleteInBatches(
    db,
    deliveries,
    sql`root_id is null and state <> 'pending' and created_at < ${cutoff}`,
    signal,
  );
}

function publicDelivery({ attempts, nextAttemptAt, createdAt, ...row }: Delivery): Delivery {
  const { id, taskId, approvalId, type, url, state } = row;
  return {
    id,
    taskId,
    approvalId,
    type,
    url,
    state,
    attempts: attempts.map(({ at, durationMs, status, reply, error }) => ({
      at: utc(at),
      durationMs,
      status,
      reply,
      error,
    })),
    nextAttemptAt: nextAttemptAt && utc(nextAttemptAt),
    createdAt: utc(createdAt),
  };
}
