import type { AgentInfo } from "../../../sdk/client/schemas.ts";
import { readApproval, type ApprovalRow } from "../../../shared/approvals/approvals.ts";
import type { Caller } from "../../../shared/keys/caller.ts";
import { readTask, type StoredTask } from "../../../shared/tasks/reads.ts";
import { Refusal } from "../../../shared/tasks/refusal.ts";
import type { Services } from "../services.ts";

// Whatever a request names is looked up here, as its caller may see it.

/** With no name, the default agent. */
export async function findAgent({ registry }: Services, name: string | undefined): Promise<AgentInfo> {
  const agent = name === undefined ? (await registry.agents())[0] : await registry.agent(name);
  if (agent) return agent;
  const names = (await registry.agents()).map((known) => known.name);
  if (names.length === 0) throw new Refusal("not_found", "No agent is registered yet: start a worker");
  throw new Refusal("not_found", `There is no agent "${name}". The agents are: ${names.join(", ")}`);
}

export async function findTask({ db }: Services, caller: Pick<Caller, "tenant">, id: string): Promise<StoredTask> {
  const task = await readTask(db, caller.tenant, id);
  if (!task) throw noSuchTask(id);
  return task;
}

export function noSuchTask(id: string): Refusal {
  return new Refusal("not_found", `There is no task ${id}`);
}

export async function findApproval({ db }: Services, caller: Pick<Caller, "tenant">, id: string): Promise<ApprovalRow> {
  const approval = await readApproval(db, caller.tenant, id);
  if (!approval) throw new Refusal("not_found", `There is no approval ${id}`);
  return approval;
}
