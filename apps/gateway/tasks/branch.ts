import type { NewTask } from "../../../sdk/client/requests.ts";
import { mayUseAgent, type Caller } from "../../../shared/keys/caller.ts";
import { findBranchPoint, type BranchPoint } from "../../../shared/tasks/branch.ts";
import { Refusal } from "../../../shared/tasks/refusal.ts";
import type { Services } from "../services.ts";

/** The checkpoint that a request branches from, if it names one, as its caller may see it. */
export async function branchPointOf(
  { db }: Services,
  caller: Caller,
  { fromCheckpoint, agent }: Pick<NewTask, "fromCheckpoint" | "agent">,
): Promise<BranchPoint | undefined> {
  if (fromCheckpoint === undefined) return undefined;
  const point = await findBranchPoint(db, caller.tenant, fromCheckpoint);
  if (!point || !mayUseAgent(caller, point.entryAgent)) {
    throw new Refusal("not_found", `There is no checkpoint ${fromCheckpoint}. GET /api/history/<contextId> lists them`);
  }
  if (agent !== undefined && agent !== point.agent) {
    throw new Refusal("invalid_request", `That checkpoint is a state of ${point.agent}, and not of ${agent}`);
  }
  return point;
}
