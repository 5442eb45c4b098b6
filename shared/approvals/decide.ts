import { z } from "zod";
import type { ApprovalState, Decision } from "../../sdk/client/schemas.ts";
import type { Backend } from "../backend.ts";
import { toJson } from "../db/json.ts";
import { describeIssues } from "../describe-error.ts";
import { Refusal } from "../tasks/refusal.ts";
import { resolveWait } from "../tasks/state-machine.ts";
import { notifyStanding, settlementType } from "../webhooks/notify.ts";
import { readApproval, type ApprovalRow, type Verdict } from "./approvals.ts";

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
  const decided = await settle(backend, approval, STATE_AFTER[decision], { ...details, decidedBy });
  const current = (await readApproval(backend.db, approval.tenant, approval.id)) ?? approval;
  if (decided) return current;
  const state = current.state === "pending" ? "expired" : current.state;
  throw new Refusal("already_decided", `Approval ${approval.id} is already ${state}`);
}

export async function expireApproval(stores: Stores, approval: ApprovalRow): Promise<void> {
  await settle(stores, approval, "expired", null);
}

/** Past its time an approval can only expire, whether or not maintenance has come to it yet. */
async function settle(
  stores: Stores,
  approval: ApprovalRow,
  state: ApprovalState,
  verdict: Verdict | null,
): Promise<boolean> {
  if (approval.task) {
    return stores.store.change(approval.task, (tree) => {
      const wait = tree.waits.get(approval.id);
      if (!wait || (verdict && wait.expiresAt !== null && tree.until(wait.expiresAt) <= 0)) return false;
      resolveWait(tree, wait, state, verdict);
      return true;
    });
  }
  const { rowCount } = await stores.db.query(
    `with settled as (
       update taskfleet.waits set state = $2, result = $3, settled_at = now()
       where id = $1 and state = 'pending' and ($2 = 'expired' or expires_at is null or expires_at > now())
       returning id, tenant
     ), told as (${notifyStanding("table settled", settlementType(state))})
     select from settled`,
    [approval.id, state, verdict && toJson(verdict)],
  );
  return rowCount === 1;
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
  const { error } = z.fromJSONSchema(schema).safeParse(edited ?? result);
  if (error) throw invalid(`"${field}" does not fit the tool ${tool.name}: ${describeIssues(error)}`);
}
