import type { Approval } from "../../sdk/client/index.ts";
import type { Decision } from "../../sdk/client/schemas.ts";
import type { Registry } from "../agents/index.ts";
import { asStored, fingerprint, utc, type Queryable } from "../db/index.ts";
import { Refusal } from "../errors.ts";
import { actorOf, type Caller } from "../keys/index.ts";
import {
  listDueReminders,
  listOverdueApprovals,
  readApproval,
  remindOf,
  settleApproval,
  type ApprovalRow,
  type TaskStore,
  type Verdict,
} from "../tasks/index.ts";
import { checkDecision, withWholeEdit } from "./check-decision.ts";
import { checkMayDecide } from "./who-decides.ts";

export interface Stores {
  db: Queryable;
  store: TaskStore;
}

const STATE_AFTER = { approve: "approved", reject: "rejected", resolve: "resolved" } as const;

/** Records a person's decision and wakes the task. Of two decisions at once, one is refused. */
export async function decideApproval(
  backend: Stores & { registry: Registry },
  approval: ApprovalRow,
  given: Decision,
  caller: Caller,
): Promise<ApprovalRow> {
  checkMayDecide(caller, approval);
  if (given.onBehalfOf !== undefined && (caller.person || caller.conversation)) {
    throw new Refusal("invalid_request", 'Only a key may send "onBehalfOf". This decision is recorded as your own');
  }
  const whole = withWholeEdit(approval.request, given);
  await checkDecision(backend.registry, approval.request, whole);
  const decided = await settleApproval(backend, approval, STATE_AFTER[whole.decision], verdictOf(whole, caller));
  const current = (await readApproval(backend.db, approval.tenant, approval.id)) ?? approval;
  if (decided) return current;
  const state = current.state === "pending" ? "expired" : current.state;
  throw new Refusal("already_decided", `Approval ${approval.id} is already ${state}`);
}

/** Who decided comes from the credential alone. */
export function verdictOf({ decision: _decision, ...details }: Decision, caller: Caller): Verdict {
  return { ...details, decidedBy: caller.person?.id ?? caller.name, decider: actorOf(caller) };
}

/** Whether this caller has made just this decision before. */
export function wasDecidedSo({ request, state, verdict }: ApprovalRow, given: Decision, caller: Caller): boolean {
  const again = asStored(verdictOf(withWholeEdit(request, given), caller));
  return state === STATE_AFTER[given.decision] && fingerprint(verdict) === fingerprint(again);
}

const AT_ONCE = 200;

/** One pass of maintenance. */
export async function expireApprovals(stores: Stores): Promise<void> {
  const overdue = await listOverdueApprovals(stores.db, AT_ONCE);
  await Promise.all(overdue.map((approval) => settleApproval(stores, approval, "expired", null)));
}

/** One pass of maintenance. It reads only those that are due, however many are pending. */
export async function remindOfApprovals({ db, store }: Stores): Promise<void> {
  await Promise.all((await listDueReminders(db, AT_ONCE)).map((approval) => remindOf(store, approval)));
}

export function publicApproval({ id, task, request, state, verdict, ...times }: ApprovalRow): Approval {
  return {
    id,
    taskId: task?.id ?? null,
    ...request,
    editedArguments: verdict?.arguments,
    state,
    comment: verdict?.comment ?? null,
    createdAt: utc(times.createdAt),
    expiresAt: times.expiresAt && utc(times.expiresAt),
    decidedAt: times.settledAt && utc(times.settledAt),
    decidedBy: verdict?.decidedBy ?? null,
    decider: verdict?.decider ?? null,
    onBehalfOf: verdict?.onBehalfOf ?? null,
  };
}
