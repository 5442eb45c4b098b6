import type { DeliveryAttempt, DeliveryState } from "../../sdk/client/webhooks.ts";
import { column, queryBuilder, rowInserter, table, type RowOf } from "../db/index.ts";
import type { DeliveryType, PushConfig, Target } from "./targets.ts";

const { uuid, text, boolean, integer, bigint, time, typed, json, jsonb, oneOf, orNull, withDefault, packed } = column;

/** What a task tree knows of a webhook. A standing one has no task, and hears of every root. */
export interface Subscriber extends Pick<Target, "url" | "types"> {
  id: string;
  taskId: string | null;
}

const givenWebhook = {
  id: uuid,
  tenant: orNull(text),
  rootId: orNull(uuid),
  taskId: orNull(uuid),
  url: text,
  format: oneOf<Target["format"]>(),
  types: typed<DeliveryType[]>("text[]"),
  secret: orNull(text),
  headers: json<Target["headers"]>(),
  pushConfig: orNull(json<PushConfig>()),
};

export const webhooks = table("webhooks", {
  ...givenWebhook,
  gone: withDefault(boolean),
  createdAt: withDefault(time),
});

const givenDelivery = {
  tenant: text,
  rootId: orNull(uuid),
  taskId: orNull(uuid),
  approvalId: orNull(uuid),
  webhookId: uuid,
  url: text,
  type: oneOf<DeliveryType>(),
  /** The fields of the task that may change before the post is sent, as they were at the event. */
  moment: packed(orNull(json<object>())),
};
export type NewDelivery = RowOf<typeof givenDelivery>;

export const deliveries = table("deliveries", {
  ...givenDelivery,
  id: withDefault(uuid),
  position: withDefault(bigint),
  /** Posts to one URL keep their order within a subject, which is a task, or an approval that has none. */
  subject: withDefault(uuid),
  createdAt: withDefault(time),
  state: withDefault(oneOf<DeliveryState>()),
  /** While a sender has claimed the delivery, this is when its claim runs out. */
  dueAt: withDefault(time),
  claimedAt: orNull(time),
  tryingSince: withDefault(time),
  tries: withDefault(integer),
  attempts: withDefault(jsonb<DeliveryAttempt[]>()),
});

/** A secret that has been replaced, and signs beside the new one until `endsAt`, or with none until it is ended. */
export interface PreviousSecret {
  secret: string | null;
  endsAt: string | null;
}

/** A null tenant is the deployment, and a null secret the fleet's original one. */
export const webhookSecrets = table("webhook_secrets", {
  id: withDefault(uuid),
  tenant: orNull(text),
  secret: orNull(text),
  previous: withDefault(jsonb<PreviousSecret[]>()),
});

export const query = queryBuilder<typeof webhooks | typeof deliveries | typeof webhookSecrets>();

// The rest goes into the task store's batches, so that a change and its deliveries commit together.

export const insertDelivery = rowInserter(deliveries, givenDelivery);

export const putWebhook = rowInserter(
  webhooks,
  givenWebhook,
  `on conflict (id) do update set url = excluded.url, format = excluded.format, types = excluded.types,
     secret = excluded.secret, headers = excluded.headers, push_config = excluded.push_config, gone = false`,
);

export const WEBHOOK_WRITERS = [insertDelivery, putWebhook];

const subscribersWhere = (test: string): string => `
  (select coalesce(jsonb_agg(jsonb_build_object('id', id, 'taskId', task_id, 'url', url, 'types', types)), '[]')
   from taskfleet.webhooks where root_id ${test})`;

/** SQL: the standing `Subscriber`s as JSON. It names no tree, so Postgres reads it once for a whole batch. */
export const STANDING_SUBSCRIBERS = subscribersWhere("is null");

/** SQL: a tree's `Subscriber`s as JSON, with the standing ones. */
export const subscribersOf = (rootId: string): string =>
  `${subscribersWhere(`= ${rootId}`)} || ${STANDING_SUBSCRIBERS}`;

/** SQL: whether a tree has a webhook of its own. */
export const hasWebhooks = (rootId: string): string =>
  `exists (select from taskfleet.webhooks where root_id = ${rootId} offset 0)`;
