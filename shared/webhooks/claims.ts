import type { DeliveryAttempt, DeliveryState } from "../../sdk/client/webhooks.ts";
import { NOW, toJson, type Queryable } from "../db/index.ts";
import { query, type NewDelivery } from "./tables.ts";
import type { Target } from "./targets.ts";

/** A delivery that this process holds. */
export interface ClaimedDelivery extends Omit<NewDelivery, "rootId" | "webhookId"> {
  id: string;
  /** Also tells this claim from any other. */
  claimedAt: string;
  /** Counts this one. */
  tries: number;
  triedForMs: number;
  /** Null if the webhook has been removed, or has answered 410. */
  target: (Pick<Target, "format" | "secret" | "headers"> & { isStanding: boolean }) | null;
}

export interface PostOutcome {
  state: DeliveryState;
  attempt?: Omit<DeliveryAttempt, "at">;
  /** For one that is still pending. */
  retryInMs?: number;
  /** The receiver wants no more posts. */
  gone?: boolean;
}

const CLAIM = `
  with due as (
    select id from taskfleet.deliveries d
    where url = $1 and state = 'pending' and due_at <= now() and not exists (
      select from taskfleet.deliveries earlier
      where earlier.subject = d.subject and earlier.position < d.position and earlier.url = d.url
        and earlier.state = 'pending' offset 0)
    order by due_at, position limit $2 for update skip locked)
  update taskfleet.deliveries d
  set claimed_at = now(), due_at = now() + $3 * interval '1 ms', tries = tries + 1,
    attempts = case when claimed_at is null then attempts else attempts || jsonb_build_object(
      'at', claimed_at, 'durationMs', null, 'status', null, 'reply', null,
      'error', 'The sender died or froze, so the outcome is unknown') end
  where id = any(array(select id from due))
  returning id, tenant, task_id as "taskId", approval_id as "approvalId", url, type, moment, tries,
    to_json(claimed_at) as "claimedAt", extract(epoch from now() - trying_since)::float * 1000 as "triedForMs",
    (select json_build_object('format', format, 'secret', secret, 'headers', headers, 'isStanding', w.tenant is null)
     from taskfleet.webhooks w where w.id = d.webhook_id and w.url = d.url and not w.gone) as target`;

/** Takes the deliveries to a URL that are due, each being the first in line for its subject. */
export async function claimDeliveries(
  db: Queryable,
  url: string,
  limit: number,
  leaseMs: number,
): Promise<ClaimedDelivery[]> {
  return (await db.query<ClaimedDelivery>(CLAIM, [url, limit, leaseMs])).rows;
}

export async function renewClaims(db: Queryable, claims: ClaimedDelivery[], leaseMs: number): Promise<void> {
  if (claims.length === 0) return;
  await db.query(
    `update taskfleet.deliveries set due_at = now() + $3 * interval '1 ms' where id in (
       select id from taskfleet.deliveries join unnest($1::uuid[], $2::timestamptz[]) held (id, claimed_at)
       using (id, claimed_at) for update of deliveries skip locked)`,
    [claims.map(({ id }) => id), claims.map(({ claimedAt }) => claimedAt), leaseMs],
  );
}

// Those next in line become due when this one does, so that no search for due deliveries has to step over them.
const SETTLE = `
  with settled as (
    update taskfleet.deliveries
    set state = $3, claimed_at = null, due_at = now() + $4 * interval '1 ms', attempts = attempts || $5::jsonb
    where id = $1 and claimed_at = $2 returning subject, position, url, state, due_at, webhook_id
  ), closed as (
    update taskfleet.webhooks w set gone = true from settled where $6 and w.id = settled.webhook_id and w.url = settled.url
  )
  update taskfleet.deliveries d set due_at = settled.due_at from settled
  where d.subject = settled.subject and d.position > settled.position and d.url = settled.url
    and d.state = 'pending' and d.claimed_at is null and (settled.state = 'pending' or d.due_at > now())`;

/** Ends a claim. It does nothing if the claim no longer stands. */
export async function settleClaim(
  db: Queryable,
  { id, claimedAt }: ClaimedDelivery,
  outcome: PostOutcome,
): Promise<void> {
  const { state, attempt, retryInMs = 0, gone = false } = outcome;
  const attempts = toJson(attempt ? [{ at: claimedAt, ...attempt }] : []);
  await db.query(SETTLE, [id, claimedAt, state, retryInMs, attempts, gone]);
}

export async function readDueUrls(db: Queryable): Promise<string[]> {
  const rows = await query(db)
    .selectFrom("deliveries")
    .select("url")
    .distinct()
    .where("state", "=", "pending")
    .where("dueAt", "<=", NOW)
    .execute();
  return rows.map(({ url }) => url);
}
