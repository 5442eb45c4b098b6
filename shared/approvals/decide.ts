import { z } from "zod";
import type { ApprovalState, Decision } from "../../sdk/client/schemas.ts";
import type { Backend } from "../backend.ts";
import { toJson } from "../db/json.ts";
import { describeIssues } from "../describe-error.ts";
import { Refusal } from "../tasks/refusal.ts";
import { resolveWait } from "../tasks/state-machine.ts";
import { notifyStanding, settlementType } from "../webhooks/notify.ts";
import { readApproval, type ApprovalRow, type Verdict } from "./approvals.ts";
import { unknownFields } from "./unknown-fields.ts";

type Stores = Pick<Backend, "db" | "store">;

export const STATE_AFTER = { approve: "approved", reject: "rejected", resolve: "resolved" } as const;

/** Records a person's decision and wakes the task. Of two decisions at once, one is refused. */
export async function decideApproval(
  backend: Stores & Pick<Backend, "registry">,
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

export async function expireApproval(stores: Stores, approval: ApprovalRow): Promise<void> {
  await settleApproval(stores, approval, "expired", null);
}

/** False if it was settled before. Past its time it can only expire, whether or not maintenance has come to it yet. */
export async function settleApproval(
  stores: Stores,
  approval: ApprovalRow,
  state: ApprovalState,
  verdict: Verdict | null,
): Promise<boolean> {
  const { id, tenant, task } = approval;
  if (task) {
    const settled = await stores.store.change(task, (tree) => {
      const wait = tree.waits.get(id);
      if (!wait) return undefined;
      if (verdict && wait.expiresAt !== null && tree.until(wait.expiresAt) <= 0) return false;
      resolveWait(tree, wait, state, verdict);
      return true;
    });
    if (settled !== undefined) return settled;
  }
  // No task waits for it: it is a direct call's, or its task has ended and left it open.
  const { rowCount } = await stores.db.query(
    `with settled as (
       update taskfleet.waits
       set state = $2, result = $3, settled_at = now(), key = case when $2 <> 'canceled' then key end
       where id = $1 and state = 'pending' and ($2 = 'expired' or expires_at is null or expires_at > now())
         and task_id is not distinct from $4
       returning id, tenant
     ), told as (${notifyStanding("table settled", settlementType(state))})
     select from settled`,
    [id, state, verdict && toJson(verdict), task?.id],
  );
  if (rowCount === 1) return true;
  // A retry may have inherited it since it was read, and must be woken.
  const current = await readApproval(stores.db, tenant, id);
  return (
    current?.state === "pending" && current.task?.id !== task?.id && settleApproval(stores, current, state, verdict)
  );
}

/** Catches a mistake while the person can still mend it. The tool service checks again, with the tool's own schema. */
async function checkDecision(
  { registry }: Pick<Backend, "registry">,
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
