import { z } from "zod";
import { ApprovalKind, ApprovalTerms, Message } from "../../sdk/client/schemas.ts";
import type { Tool } from "../../sdk/index.ts";

// What a worker and the tool service add to MCP, in `_meta`.

export const CALL_META = "taskfleet/call";
export const REPLY_META = "taskfleet/reply";
/** The HTTP header in which a worker says how many milliseconds of silence it bears. A slower reply must have pings. */
export const SILENCE_HEADER = "taskfleet-silence-ms";

/** What a person did to a call before it ran. */
const review = { editedArguments: z.unknown().optional(), comment: z.string().optional() };

const Succeeded = z.object({ status: z.literal("ok"), output: z.unknown().optional(), ...review });
const Failed = z.object({
  status: z.literal("error"),
  code: z.string(),
  message: z.string(),
  /** Any later call under this key gets this same failure. */
  recorded: z.literal(true).optional(),
  /** The call took effect, or may have. */
  done: z.literal(true).optional(),
  /** What an adopted tool threw, as its worker stores an error. */
  thrown: z.unknown().optional(),
  /** What the task's caller said instead of confirming the call. */
  correction: Message.optional(),
  ...review,
});

/** How a call ended. It is the only kind of reply that an agent sees. */
export const CallOutcome = z.discriminatedUnion("status", [Succeeded, Failed]);
export type CallOutcome = z.infer<typeof CallOutcome>;

const NeedsApproval = z.object({
  status: z.literal("approval"),
  key: z.string(),
  fingerprint: z.string(),
  request: ApprovalTerms.extend({ kind: ApprovalKind, tool: z.string(), arguments: z.unknown(), summary: z.string() }),
  expiresInMs: z.number().nullable(),
  /** Set if the approval is already stored. A task's is stored by its worker, together with the pause. */
  approvalId: z.uuid().optional(),
});
export type NeedsApproval = z.infer<typeof NeedsApproval>;

/** There is no outcome yet. Ask again under the same key. With a `code`, the tool itself is in trouble: back off first. */
const Later = z.object({
  status: z.literal("later"),
  message: z.string(),
  code: z.string().optional(),
  retryAfterMs: z.number().optional(),
  /** Set if the tool is at its limit: Postgres's time, by which the task takes its place in the tool's line. */
  busyAt: z.number().optional(),
  /** Set if the worker may now run the code of its adopted tool. */
  proceed: z.object(review).optional(),
  /** Set if a worker's report has been taken, and need not be sent again. */
  noted: z.literal(true).optional(),
});

export const CallReply = z.discriminatedUnion("status", [
  Succeeded,
  Failed,
  NeedsApproval,
  Later,
  /** The run cannot go on. */
  z.object({
    status: z.literal("halt"),
    code: z.enum(["lease_lost", "replay_diverged", "incompatible_checkpoint", "tool_crashed"]),
    message: z.string(),
  }),
]);
export type CallReply = z.infer<typeof CallReply>;

/** How a tool's code ended. What that means for the call depends on the tool's kind. */
const AttemptEnd = z.discriminatedUnion("how", [
  /** The outcome is a failure if the result cannot be used. */
  z.object({ how: z.literal("returned"), outcome: CallOutcome }),
  /** Nothing happened, and it may work later. */
  z.object({ how: z.literal("put-off"), outcome: Later }),
  /** `failed` is by a `ToolError`. After `timeout` or `aborted` the code was left running, with its signal aborted. */
  z.object({ how: z.enum(["failed", "threw", "timeout", "aborted"]), outcome: Failed }),
]);
export type AttemptEnd = z.infer<typeof AttemptEnd>;

const RuleTerms = ApprovalTerms.pick({ by: true, editable: true, remindAfterMs: true });
export type RuleTerms = z.infer<typeof RuleTerms>;

/** All that the tool service knows of an adopted tool, as its rules come out for one call. */
const Adoption = z.object({
  name: z.string(),
  kind: z.enum(["read", "external"]),
  idempotent: z.boolean(),
  approval: ApprovalTerms.pick({ inputSchema: true })
    .extend({ summary: z.string(), expiresInMs: z.number().optional() })
    .optional(),
  /** These hold also for a call that needs no approval, since its outcome may need a person. */
  terms: RuleTerms.optional(),
});
export type Adoption = z.infer<typeof Adoption>;

/** With no `end`, it says that the code is still running. */
const AttemptReport = z.object({ scope: z.uuid(), end: AttemptEnd.optional() });
export type AttemptReport = z.infer<typeof AttemptReport>;

/** One try at an adopted tool. With no `report`, it asks to begin. */
const AdoptedTry = Adoption.extend({ tryId: z.uuid(), report: AttemptReport.optional() });
export type AdoptedTry = z.infer<typeof AdoptedTry>;

/** Which run is calling, and the name of the call, which is the same on every replay. */
export const CallMeta = z.object({
  taskId: z.uuid(),
  lease: z.int(),
  key: z.string(),
  /** Set when this run has sent the call before, and got no outcome. */
  again: z.literal(true).optional(),
  /** Set while the task is at the front of the tool's line. `ticket` is the wait by which it was called from there. */
  turn: z.object({ ticket: z.uuid().optional() }).optional(),
  /** The approvals by which a graph's review has let this call through, if its tool would ask for one too. */
  reviews: z.array(z.uuid()).optional(),
  /** The task's trace, and the number of this call's span within its run. */
  trace: z.object({ id: z.string(), call: z.int() }).optional(),
  adopted: AdoptedTry.optional(),
});
export type CallMeta = z.infer<typeof CallMeta>;

/** Whether a call needs a place before it may run. */
export function hasLimits({ concurrency, rateLimit }: Tool): boolean {
  return concurrency !== undefined || rateLimit !== undefined;
}

/** Carries one MCP message to a tool service in the same process, and gives what HTTP would have answered. */
export type LocalExchange = (body: string) => Promise<{ status: number; body: string }>;
