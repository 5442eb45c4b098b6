import type { Approval } from "../../sdk/client/index.ts";
import type { Decision } from "../../sdk/client/schemas.ts";
import type { Registry } from "../agents/index.ts";
import { utc, type Queryable } from "../db/index.ts";
import { Refusal } from "../errors.ts";
import {
  listOverdueApprovals,
  readApproval,
  settleApproval,
  type ApprovalRow,
  type TaskStore,
} from "../tasks/index.ts";
import { checkDecision } from "./check-decision.ts";

export interface Stores {
  db: Queryable;
  store: TaskStore;
}

export const STATE_AFTER = { approve: "approved", reject: "rejected", resolve: "resolved" } as const;

/** Records a person's decision and wakes the task. Of two decisions at once, one is refused. */
export async function decideApproval(
  backend: Stores & { registry: Registry },
  approval: ApprovalRow,
  { decision, ...details }: Decision,
  decidedBy: string,
): Promise<ApprovalRow> {
  await checkDecision(backend.registry, approval.request, { decision, ...details });
  const decided = await settleApproval(backend, approval, STATE_AFTER[decision], { ...details, decidedBy });
  const current = (await readApproval(backend.db, approval.tenant, approval.id)) ?? approval;
  if (decided) return current;
  const state = current.state === "pending" ? "expired" : current.state;
  throw new Refusal("already_decided", `Approval ${approval.id} is already ${state}`);
}

const EXPIRED_AT_ONCE = 200;

/** One pass of maintenance. */
export async function expireApprovals(stores: Stores): Promise<void> {
  const overdue = await listOverdueApprovals(stores.db, EXPIRED_AT_ONCE);
  await Promise.all(overdue.map((approval) => settleApproval(stores, approval, "expired", null)));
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
    onBehalfOf: verdict?.onBehalfOf ?? null,
  };
}
