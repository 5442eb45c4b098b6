import { validate as isUuid } from "uuid";
import type { Page } from "../../sdk/client/requests.ts";
import type { Delivery, DeliveryState } from "../../sdk/client/webhooks.ts";
import type { Queryable } from "../db/postgres.ts";
import type { Caller } from "../keys/caller.ts";
import { badCursor } from "../tasks/list-tasks.ts";
import { utc } from "../tasks/reads.ts";
import { Refusal } from "../tasks/refusal.ts";
import { sentTo } from "../tasks/sent-to.ts";

type LoggedDelivery = Delivery & { position: string };

const SELECT_DELIVERIES = `
  select id, position, task_id as "taskId", approval_id as "approvalId", type, url, state, attempts,
    case when state = 'pending' and claimed_at is null then to_json(due_at) end as "nextAttemptAt",
    to_json(created_at) as "createdAt"
  from taskfleet.deliveries d where tenant = $1 and ${sentTo("d.root_id", "$2")}
    and ($3 or exists (select from taskfleet.webhooks w where w.id = d.webhook_id and w.tenant is not null))`;

/** A standing webhook's URL and replies belong to the deployment, so only an admin sees its deliveries. */
function viewOf({ tenant, agents, rights }: Caller): unknown[] {
  return [tenant, agents, rights.includes("admin")];
}

/** Newest first. */
export async function listDeliveries(
  db: Queryable,
  caller: Caller,
  { taskId, state, limit, cursor = "" }: { taskId?: string; state?: DeliveryState; limit: number; cursor?: string },
): Promise<Page<Delivery>> {
  if (!/^\d{0,18}$/.test(cursor)) throw badCursor();
  const { rows } = await db.query<LoggedDelivery>(
    `${SELECT_DELIVERIES} and ($4::uuid is null or subject = $4) and ($5::text is null or state = $5)
     and ($6::bigint is null or position < $6) order by position desc limit $7`,
    [...viewOf(caller), taskId, state, cursor || null, limit + 1],
  );
  const page = rows.slice(0, limit);
  return { items: page.map(publicDelivery), nextCursor: (rows.length > limit && page.at(-1)?.position) || null };
}

/** Another tenant's delivery is as missing as one that never was. */
export async function findDelivery(db: Queryable, caller: Caller, id: string): Promise<Delivery> {
  const text = `${SELECT_DELIVERIES} and id = $4`;
  const row = isUuid(id) && (await db.query<LoggedDelivery>(text, [...viewOf(caller), id])).rows[0];
  if (!row) throw new Refusal("not_found", `There is no webhook delivery ${id}`);
  return publicDelivery(row);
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
