import type { Delivery, WebhookEventType } from "../../sdk/client/webhooks.ts";
import { rowInserter } from "../db/row-writer.ts";
import type { TaskRow } from "../tasks/rows.ts";

export type DeliveryType = Delivery["type"];
export type ApprovalEventType = Extract<WebhookEventType, `approval.${string}`>;

/** An A2A push config, as its client gave it. */
export interface PushConfig {
  id: string;
  url: string;
  token: string;
  authentication?: { scheme: string; credentials: string };
}

/** Where to post, what and how. */
export interface Target {
  /** Tells it from its task's other webhooks. Adding one of the same name replaces it. */
  name: string;
  /** Normalized, and with no password, since the log shows it. */
  url: string;
  format: "fleet" | "a2a-1.0" | "a2a-0.3";
  types: DeliveryType[];
  /** Null for the fleet's. */
  secret: string | null;
  headers: Record<string, string>;
  pushConfig: PushConfig | null;
}

/** What a tree knows of a webhook. A standing one has no task, and hears of every root. */
export interface Subscriber extends Pick<Target, "url" | "types"> {
  id: string;
  taskId: string | null;
}

/** What could change in a task between an event and its post. `lastEvent` is that event. */
export type Moment = Pick<
  TaskRow,
  | "agent"
  | "agentVersion"
  | "state"
  | "waiting"
  | "waitingSince"
  | "shownWait"
  | "text"
  | "error"
  | "usage"
  | "attempts"
  | "updatedAt"
  | "lastEvent"
>;

export interface NewDelivery {
  tenant: string;
  rootId: string | null;
  taskId: string | null;
  approvalId: string | null;
  webhookId: string;
  url: string;
  type: DeliveryType;
  moment: Moment | null;
}

export const insertDelivery = rowInserter<NewDelivery>("deliveries", {
  tenant: "text",
  rootId: "uuid",
  taskId: "uuid",
  approvalId: "uuid",
  webhookId: "uuid",
  url: "text",
  type: "text",
  moment: "json",
});

type WebhookRow = Omit<Target, "name"> & Subscriber & { tenant: string | null; rootId: string | null };

export const putWebhook = rowInserter<WebhookRow>(
  "webhooks",
  {
    id: "uuid",
    tenant: "text",
    rootId: "uuid",
    taskId: "uuid",
    url: "text",
    format: "text",
    types: "text[]",
    secret: "text",
    headers: "json",
    pushConfig: "json",
  },
  `on conflict (id) do update set url = excluded.url, format = excluded.format, types = excluded.types,
     secret = excluded.secret, headers = excluded.headers, push_config = excluded.push_config, gone = false`,
);

/** A tree's `Subscriber`s as JSON. The second half names no tree, so Postgres reads it once for a whole batch. */
export const subscribersOf = (rootId: string): string => {
  const where = (test: string): string => `
    (select coalesce(jsonb_agg(jsonb_build_object('id', id, 'taskId', task_id, 'url', url, 'types', types)), '[]')
     from taskfleet.webhooks where root_id ${test})`;
  return `${where(`= ${rootId}`)} || ${where("is null")}`;
};
