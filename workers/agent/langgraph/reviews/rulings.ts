import { z } from "zod";
import { TaskError } from "../../../../sdk/index.ts";
import { fingerprint } from "../../../../shared/db/index.ts";
import type { StoredWait } from "../../../../shared/tasks/index.ts";
import type { ReviewedCall, Ruling } from "./review-forms.ts";

export type Approval = Extract<StoredWait, { kind: "approval" }>;

const Verdict = z.object({ arguments: z.unknown(), result: z.unknown(), comment: z.string() }).partial().catch({});

export function isEdited({ state, request, result }: Approval): boolean {
  const edited = Verdict.parse(result).arguments;
  return state === "approved" && edited !== undefined && fingerprint(edited) !== fingerprint(request.arguments);
}

/** Whether the call may run just as the model made it. */
export function isApprovedAsAsked(approval: Approval): boolean {
  return approval.state === "approved" && !isEdited(approval);
}

/** What a settled approval means for its call. Undefined if a deploy has since taken that decision out of the review. */
export function rulingOf(call: ReviewedCall, approval: Approval): Ruling | undefined {
  const { arguments: edited = call.arguments, result, comment } = Verdict.parse(approval.result);
  const { tool, allowedDecisions: allowed } = call;
  if (approval.state === "approved") {
    if (!isEdited(approval) && allowed.includes("approve")) return { call, type: "approve" };
    return allowed.includes("edit") ? { call, type: "edit", arguments: edited } : undefined;
  }
  const withComment = (text: string): string => (comment ? `${text}\nThe person's comment: ${comment}` : text);
  if (approval.state === "resolved") {
    const message = withComment(typeof result === "string" ? result : JSON.stringify(result));
    return allowed.includes("resolve") ? { call, type: "resolve", message } : undefined;
  }
  const why = approval.state === "expired" ? "Nobody approved this call in time" : "A person refused this call";
  const message = withComment(`${why}, so ${tool} was not run. Do not make this call again.`);
  if (allowed.includes("reject")) return { call, type: "reject", message, hasComment: Boolean(comment) };
  if (allowed.includes("resolve")) return { call, type: "resolve", message };
  throw new TaskError(`${why}, and the review of ${tool} does not allow "reject". Retry the task to ask again`, {
    code: "rejected",
  });
}
