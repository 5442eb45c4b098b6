import { z } from "zod";
import type { Approval } from "../../sdk/client/index.ts";
import type { Decision } from "../../sdk/client/schemas.ts";
import type { Registry } from "../agents/index.ts";
import { utc, type Queryable } from "../db/index.ts";
import { describeIssues, Refusal } from "../errors.ts";
import {
  listOverdueApprovals,
  readApproval,
  settleApproval,
  type ApprovalRow,
  type TaskStore,
} from "../tasks/index.ts";
import { unknownFields } from "./unknown-fields.ts";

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
  await checkDecision(backend, approval, { decision, ...details });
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

/** Catches a mistake while the person can still mend it. The tool service checks again, with the tool's own schema. */
async function checkDecision(
  { registry }: { registry: Registry },
  { request }: ApprovalRow,
  { decision, arguments: edited, result }: Decision,
): Promise<void> {
  const invalid = (message: string): Refusal => new Refusal("invalid_request", message);
  if (decision === "resolve" && request.kind !== "outcome") {
    throw invalid('"resolve" is for a call whose outcome is unknown: approve or reject this one');
  }
  if (edited !== undefined && (decision !== "approve" || request.kind !== "call")) {
    throw invalid("Arguments can be edited only when approving a call that has not yet run");
  }
  if ((result !== undefined) !== (decision === "resolve")) throw invalid('"resolve" and "result" go together');
  if (edited === undefined && result === undefined) return;

  const tool = (await registry.tools()).find(({ name }) => name === request.tool);
  if (!tool) return;
  const [field, schema] = edited ? ["arguments", tool.inputSchema] : ["result", tool.outputSchema];
  const unknown = edited ? unknownFields(schema, edited) : [];
  if (unknown.length > 0)
    throw invalid(`The tool ${tool.name} takes no ${unknown.map((name) => `"${name}"`).join(", ")}`);
  const { error } = z.fromJSONSchema(schema).safeParse(edited ?? result);
  if (error) throw invalid(`"${field}" does not fit the tool ${tool.name}: ${describeIssues(error)}`);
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
