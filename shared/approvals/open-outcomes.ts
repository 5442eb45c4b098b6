import {
  findAbandonedCalls,
  findAnsweredOutcomes,
  openApproval,
  outcomeKey,
  settleApproval,
  type AbandonedCall,
  type ApprovalRequest,
} from "../tasks/index.ts";
import { outcomeTerms } from "../tools/index.ts";
import type { Stores } from "./decide.ts";

// An external call that may have taken effect stays a question for a person, whatever becomes of its task.

const AT_ONCE = 200;

export function outcomeRequest(
  call: Pick<AbandonedCall, "tool" | "arguments" | "cause" | "isAdopted" | "terms">,
): ApprovalRequest {
  const { tool, cause, isAdopted } = call;
  const death = isAdopted
    ? "Its worker died, or lost the tool service,"
    : "The tool service died, or lost its database,";
  const summary = `${tool} may have taken effect: ${cause ?? `${death} during the call`}`;
  // With a schema of its own, it is not taken for a listed tool of the same name, whose results have a shape.
  const terms = { ...outcomeTerms(call.terms ?? {}), ...(isAdopted && { inputSchema: {} }) };
  return { kind: "outcome", tool, arguments: call.arguments, summary, ...terms };
}

/** One pass of maintenance, which makes the open approvals agree with the ledger. */
export async function reviewOpenOutcomes(stores: Stores): Promise<void> {
  // A task that is open asks for itself, when it next makes the call. These calls have no such task.
  for (const call of await findAbandonedCalls(stores.db, AT_ONCE)) {
    const request = outcomeRequest(call);
    await openApproval(stores.store, { ...call, key: outcomeKey(call.key, call.attempt), request });
  }

  // These calls returned after all, or are idempotent and have been repeated, so no person is needed.
  for (const approval of await findAnsweredOutcomes(stores.db, AT_ONCE)) {
    const { outcome } = approval.effect;
    const returned = outcome?.status === "ok" || (outcome?.recorded && outcome.done);
    await settleApproval(stores, approval, returned ? "resolved" : "canceled", {
      result: outcome?.status === "ok" ? outcome.output : undefined,
      comment: returned ? "The call returned" : "The call was repeated under its key",
      decidedBy: "taskfleet",
    });
  }
}
