import { unescape } from "node:querystring";
import { Delivery, WebhookEventType, type Webhook } from "../../sdk/client/webhooks.ts";
import type { StandingWebhook } from "../../sdk/config.ts";

// Where posts go. Each of the three ways to ask for them becomes a `Target`.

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
  /** Null for its tenant's, or for a standing webhook the deployment's. */
  secret: string | null;
  headers: Record<string, string>;
  pushConfig: PushConfig | null;
}

export const TASK_WEBHOOK = "task";

export function taskTarget({ url, secret }: Webhook): Target {
  const types = WebhookEventType.options;
  return { ...address(url), name: TASK_WEBHOOK, format: "fleet", types, secret: secret ?? null, pushConfig: null };
}

/** Each is named by its URL, so that it keeps its pending deliveries when its secret or its events change. */
export function standingTargets(webhooks: StandingWebhook[]): Target[] {
  const targets = webhooks.map(({ events = ["*"], ...webhook }) => ({
    ...taskTarget(webhook),
    types: [...new Set(events.flatMap(typesMatching))],
  }));
  return targets.map((target) => {
    const place = targets.filter(({ url }) => url === target.url).indexOf(target);
    return { ...target, name: `${place} ${target.url}` };
  });
}

/** `approval.*` stands for each type that begins so, and `*` for all. */
export function typesMatching(pattern: string): WebhookEventType[] {
  const [, prefix] = /^(|\w+\.)\*$/.exec(pattern) ?? [];
  return WebhookEventType.options.filter((type) => (prefix === undefined ? type === pattern : type.startsWith(prefix)));
}

export type PushTarget = Target & { pushConfig: PushConfig };

export function pushTarget(pushConfig: PushConfig, version: "1.0" | "0.3"): PushTarget {
  const { id, token, authentication } = pushConfig;
  const { url, headers } = address(pushConfig.url);
  if (token) headers["x-a2a-notification-token"] = token;
  if (authentication?.credentials) headers.authorization = `${authentication.scheme} ${authentication.credentials}`;
  // A 0.3 body is the whole task, so the one that says "completed" has the answer.
  const artifacts: DeliveryType[] = version === "1.0" ? ["artifact", "answer", "data"] : ["artifact"];
  const types = [...typesMatching("task.*"), ...artifacts];
  return { name: pushName(id), url, format: `a2a-${version}`, types, secret: null, headers, pushConfig };
}

export function pushName(configId: string): string {
  return `a2a/${configId}`;
}

/** A user and password in a URL mean Basic authentication. */
function address(given: string): Pick<Target, "url" | "headers"> {
  const { origin, pathname, search, username, password } = new URL(given);
  const url = origin + pathname + search;
  if (!username && !password) return { url, headers: {} };
  const credentials = Buffer.from(unescape(`${username}:${password}`)).toString("base64");
  return { url, headers: { authorization: `Basic ${credentials}` } };
}
