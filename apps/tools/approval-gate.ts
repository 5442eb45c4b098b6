import type { Verdict } from "../../shared/approvals/approvals.ts";
import type { ApprovalState } from "../../sdk/client/schemas.ts";
import { describeIssues, messageOf } from "../../shared/describe-error.ts";
import type { CallReply, NeedsApproval } from "../../shared/tools/call-protocol.ts";
import { diverged, failed, type Call } from "./call.ts";
import type { Admitted } from "./run-tool.ts";

const DEFAULT_EXPIRY_MS = 7 * 24 * 60 * 60 * 1000;

/** The approval that is bound to a call. */
export interface CallApproval {
  id: string;
  fingerprint: string;
  request: NeedsApproval["request"];
  state: ApprovalState;
  verdict: Verdict | null;
}

/** A `CallApproval` as JSON, or null. */
export const approvalAt = (scope: string, key: string): string => `
  (select json_build_object('id', id, 'fingerprint', fingerprint, 'request', request, 'state', state, 'verdict', result)
   from taskfleet.waits where scope = ${scope} and key = ${key} and kind = 'approval')`;

/** Every call passes here before it runs. It is admitted, or answered. */
export function admit(call: Call, approval: CallApproval | null): Admitted | CallReply {
  if (approval) return afterAsking(call, approval);
  const { tool, caller, key, fingerprint } = call;
  const { data: input, error } = tool.input.safeParse(call.arguments);
  if (error) return failed("invalid_arguments", `Invalid arguments for ${tool.name}: ${describeIssues(error)}`);
  if (!tool.approval) return { input, review: {} };

  const rule = tool.approval === true ? {} : tool.approval;
  try {
    if (rule.when && !rule.when(input, caller)) return { input, review: {} };
    const summary = rule.summary?.(input, caller) ?? `Call ${tool.name}`;
    const request = { kind: "call" as const, tool: tool.name, arguments: call.arguments, summary };
    return { status: "approval", key, fingerprint, request, expiresInMs: rule.expiresInMs ?? DEFAULT_EXPIRY_MS };
  } catch (cause) {
    return failed("tool_error", `The approval rule of ${tool.name} failed, so it was not run: ${messageOf(cause)}`);
  }
}

function afterAsking(call: Call, { id, fingerprint, request, state, verdict }: CallApproval): Admitted | CallReply {
  const { tool, key } = call;
  if (fingerprint !== call.fingerprint) return diverged(call);
  if (state === "pending") return { status: "approval", key, fingerprint, request, expiresInMs: null, approvalId: id };

  const review = { editedArguments: verdict?.arguments, comment: verdict?.comment };
  if (state !== "approved") {
    const why = state === "expired" ? "Nobody approved this call in time" : "A person refused this call";
    return { ...failed("rejected", `${why}, so ${tool.name} was not run`), ...review };
  }
  const { data: input, error } = tool.input.safeParse(review.editedArguments ?? call.arguments);
  if (!error) return { input, review };
  if (review.editedArguments !== undefined || !call.run) {
    const message = `The arguments as approved are invalid, so ${tool.name} was not run: ${describeIssues(error)}`;
    return { ...failed("invalid_arguments", message), ...review };
  }
  const message = `The approved arguments no longer fit ${tool.name}: ${describeIssues(error)}`;
  return { status: "halt", code: "incompatible_checkpoint", message };
}
