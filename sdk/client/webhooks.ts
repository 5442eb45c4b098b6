import { z } from "zod";
import { Approval, Task, TaskState } from "./schemas.ts";

const MAX_URL_LENGTH = 2_000;

/** Each message is `lead`, and then what the value must be. */
export function webhookFields(lead = "") {
  const urlError = `${lead}an http:// or https:// URL of at most ${MAX_URL_LENGTH} characters`;
  const secretError = `${lead}"whsec_" and then 16 to 96 random bytes in base64, as from: openssl rand -base64 32`;
  return {
    url: z.string(urlError).refine(isPostable, urlError),
    secret: z.string(secretError).regex(/^\s*(whsec_)?[A-Za-z0-9+/]{22,128}={0,2}\s*$/, secretError),
  };
}

function isPostable(text: string): boolean {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  return url !== undefined && /^https?:$/.test(url.protocol) && url.href.length <= MAX_URL_LENGTH;
}

const fields = webhookFields("Expected ");

export const Webhook = z
  .strictObject({
    url: fields.url.meta({ example: "https://example.com/hooks/taskfleet" }),
    secret: fields.secret.optional().meta({ description: "Signs its posts. Default: the tenant's secret." }),
  })
  .meta({ id: "Webhook", description: "Is told of each state of the task, and of its tree's approvals." });
export type Webhook = z.infer<typeof Webhook>;

export const WebhookSecret = z
  .object({
    secret: z.string(),
    previous: z
      .array(z.object({ endsAt: z.iso.datetime().nullable().meta({ description: "Null: until it is ended." }) }))
      .meta({ description: "The replaced secrets that still sign beside it, newest first." }),
  })
  .meta({ id: "WebhookSecret" });
export type WebhookSecret = z.infer<typeof WebhookSecret>;

export const MAX_OVERLAP_SECONDS = 30 * 86_400;

export const SecretRotation = z
  .strictObject({
    overlapSeconds: z.int().min(0).max(MAX_OVERLAP_SECONDS).default(86_400).meta({
      description: "How long the old secret signs beside the new one. 0 ends it, and every older one, at once.",
    }),
  })
  .meta({ id: "SecretRotation" });
export type SecretRotation = z.input<typeof SecretRotation>;

export const WebhookEventType = z.enum([
  ...TaskState.options.map((state) => `task.${state}` as const),
  "approval.requested",
  "approval.reminder",
  "approval.decided",
  "approval.expired",
]);
export type WebhookEventType = z.infer<typeof WebhookEventType>;

/** The body of a post. */
export const WebhookEvent = z
  .object({
    type: WebhookEventType,
    task: Task.nullable().meta({ description: "As it was then. Null for the approval of a direct MCP call." }),
    approval: Approval.optional(),
  })
  .meta({ id: "WebhookEvent" });
export type WebhookEvent = z.infer<typeof WebhookEvent>;

export const DeliveryAttempt = z
  .object({
    at: z.iso.datetime(),
    durationMs: z.int().nullable().meta({ description: "Null if the sender died during the attempt." }),
    status: z.int().nullable().meta({ description: "Null if there was no reply." }),
    reply: z.string().nullable().meta({ description: "The start of the reply's body." }),
    error: z.string().nullable().meta({ description: "Why there was no reply." }),
  })
  .meta({ id: "DeliveryAttempt" });
export type DeliveryAttempt = z.infer<typeof DeliveryAttempt>;

export const DeliveryState = z.enum(["pending", "delivered", "failed", "canceled"]).meta({
  description: "`canceled`: its webhook was removed, or had answered another post with 410.",
});
export type DeliveryState = z.infer<typeof DeliveryState>;

export const Delivery = z
  .object({
    id: z.uuid().meta({ description: "The `webhook-id` of every attempt." }),
    taskId: z.uuid().nullable(),
    approvalId: z.uuid().nullable(),
    type: z
      .enum([...WebhookEventType.options, "artifact", "answer", "data"])
      .meta({ description: "Only A2A push configs get `artifact`, `answer` and `data`." }),
    url: z.string(),
    state: DeliveryState,
    attempts: z.array(DeliveryAttempt).meta({ description: "Oldest first." }),
    nextAttemptAt: z.iso.datetime().nullable(),
    createdAt: z.iso.datetime(),
  })
  .meta({ id: "Delivery" });
export type Delivery = z.infer<typeof Delivery>;
