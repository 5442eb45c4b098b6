import { outcomeRequest } from "../../../shared/approvals/index.ts";
import type { Effect } from "../../../shared/ledger/index.ts";
import { openApproval, outcomeKey, readCallApproval, type ApprovalRow } from "../../../shared/tasks/index.ts";
import type { CallOutcome, CallReply } from "../../../shared/tools/index.ts";
import { CUT_OFF, failed, termsOf, type Admitted, type Call, type ToolHost } from "../call.ts";
import { checkedOutput } from "./run-tool.ts";

// Each attempt at an external call that leaves no outcome has at most one question, whichever task comes to it.

export const OUTCOME_UNKNOWN = "outcome_unknown";

export function readQuestion({ db }: ToolHost, call: Call, { attempt }: Effect): Promise<ApprovalRow | undefined> {
  return readCallApproval(db, call.scope, outcomeKey(call.key, attempt));
}

/** The outcome that a person has given the call, unless they have yet to decide, or want it run again. */
export function decidedOutcome(call: Call, { review }: Admitted, question: ApprovalRow): CallOutcome | undefined {
  const { state, verdict } = question;
  if (state !== "resolved" && state !== "rejected") return undefined;
  const outcome =
    state === "resolved"
      ? checkedOutput(call, call.adopted ? { resolved: verdict?.result } : verdict?.result)
      : failed(
          "rejected",
          `${call.tool.name} may have taken effect, and a person decided that it must not be called again`,
        );
  const reviewed = { ...outcome, ...review, comment: verdict?.comment };
  return reviewed.status === "ok" ? reviewed : { ...reviewed, recorded: true, done: true };
}

export async function askPerson(host: ToolHost, call: Call, { review }: Admitted, effect: Effect): Promise<CallReply> {
  const { tool, scope, fingerprint, run, caller } = call;
  const key = outcomeKey(call.key, effect.attempt);
  const request = outcomeRequest({
    tool: tool.name,
    arguments: review.editedArguments ?? call.arguments,
    cause: effect.cause,
    isAdopted: call.adopted !== undefined,
    terms: termsOf(call),
  });

  // A task's worker stores the approval about the task's own attempt, together with its pause. The one about an ended
  // task's attempt is stored here instead, because maintenance may be storing it too, and a pause would then collide.
  if (run?.task.id !== effect.taskId) {
    const approval = { tenant: caller.tenant, scope, key, fingerprint, request, task: run?.task ?? null };
    await openApproval(host.store, approval, { inherit: run !== null });
  }
  const stored = await readQuestion(host, call, effect);
  // A person has just decided, and the next request finds that.
  if (stored && stored.state !== "pending") return CUT_OFF;
  if (run) return { status: "approval", key, fingerprint, request, expiresInMs: null, approvalId: stored?.id };
  return { ...failed(OUTCOME_UNKNOWN, `${request.summary}. A person decides, in approval ${stored?.id}`), done: true };
}
