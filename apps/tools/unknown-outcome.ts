import { readCallApproval, storeApproval, type ApprovalRow } from "../../shared/approvals/approvals.ts";
import { inheritQuestion, questionKey, questionOf } from "../../shared/approvals/open-outcomes.ts";
import type { CallOutcome, CallReply } from "../../shared/tools/call-protocol.ts";
import type { Admitted } from "./approval-gate.ts";
import { CUT_OFF, failed, type Call, type ToolHost } from "./call.ts";
import type { Effect } from "./ledger.ts";
import { checkedOutput } from "./run-tool.ts";

// Each attempt at an external call that leaves no outcome has at most one question, whichever task comes to it.

export const OUTCOME_UNKNOWN = "outcome_unknown";

export function readQuestion({ db }: ToolHost, call: Call, { attempt }: Effect): Promise<ApprovalRow | undefined> {
  return readCallApproval(db, call.scope, questionKey(call.key, attempt));
}

/** The outcome that a person has given the call, unless they have yet to decide, or want it run again. */
export function decidedOutcome(call: Call, { review }: Admitted, question: ApprovalRow): CallOutcome | undefined {
  const { state, verdict } = question;
  if (state !== "resolved" && state !== "rejected") return undefined;
  const outcome =
    state === "resolved"
      ? checkedOutput(call, verdict?.result)
      : failed(
          "rejected",
          `${call.tool.name} may have taken effect, and a person decided that it must not be called again`,
        );
  const reviewed = { ...outcome, ...review, comment: verdict?.comment };
  return reviewed.status === "ok" ? reviewed : { ...reviewed, recorded: true, done: true };
}

export async function askPerson(host: ToolHost, call: Call, { review }: Admitted, effect: Effect): Promise<CallReply> {
  const { tool, scope, fingerprint, run, caller } = call;
  const key = questionKey(call.key, effect.attempt);
  const request = questionOf(tool.name, review.editedArguments ?? call.arguments, effect.cause);

  // A task's worker stores the question about its own attempt, together with the pause. Maintenance may at this moment
  // be storing the one about an ended task's attempt, and the worker's write would collide with that.
  if (!run || run.taskId !== effect.taskId) {
    const task = run && effect.taskId ? { taskId: effect.taskId, rootId: run.rootId } : null;
    await storeApproval(host.db, { tenant: caller.tenant, scope, key, fingerprint, request, task });
    if (run) await inheritQuestion(host.db, scope, key, run);
  }
  const stored = await readQuestion(host, call, effect);
  // A person has just decided, and the next request finds that.
  if (stored && stored.state !== "pending") return CUT_OFF;
  if (run) return { status: "approval", key, fingerprint, request, expiresInMs: null, approvalId: stored?.id };
  return { ...failed(OUTCOME_UNKNOWN, `${request.summary}. A person decides, in approval ${stored?.id}`), done: true };
}
