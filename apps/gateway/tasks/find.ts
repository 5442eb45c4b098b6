import type { NewTask } from "../../../sdk/client/requests.ts";
import type { AgentInfo } from "../../../sdk/client/schemas.ts";
import { Refusal } from "../../../shared/errors.ts";
import { mayUseAgent, type Caller } from "../../../shared/keys/index.ts";
import {
  findBranchPoint,
  readApproval,
  readTask,
  readTaskRow,
  rootsSentTo,
  type ApprovalRow,
  type BranchPoint,
  type StoredTask,
  type TaskRow,
} from "../../../shared/tasks/index.ts";
import { forbidden } from "../errors.ts";
import type { Services } from "../services.ts";

// Whatever a request names is looked up here, as its caller may see it.

/** A caller, or only a tenant to read again what a caller has already been shown. */
type Viewer = Pick<Caller, "tenant"> & Partial<Pick<Caller, "agents" | "conversation">>;

/** With no name, the default agent. */
export async function findAgent({ registry }: Services, name: string | undefined): Promise<AgentInfo> {
  const agent = name === undefined ? (await registry.agents())[0] : await registry.agent(name);
  if (agent) return agent;
  const names = (await registry.agents()).map((known) => known.name);
  if (names.length === 0) throw new Refusal("not_found", "No agent is registered yet: start a worker");
  throw new Refusal("not_found", `There is no agent "${name}". The agents are: ${names.join(", ")}`);
}

/** An agent that the caller may send to. The default of a caller with a list of agents is the first on it. */
export async function findAllowedAgent(services: Services, caller: Caller, given?: string): Promise<AgentInfo> {
  const name = given ?? caller.agents?.[0];
  if (name === undefined || mayUseAgent(caller, name)) return findAgent(services, name);
  throw forbidden(`This ${caller.conversation ? "token" : "key"} is only for: ${caller.agents?.join(", ")}`);
}

export async function findTask(services: Services, viewer: Viewer, id: string): Promise<StoredTask> {
  return requireVisible(services, viewer, id, await readTask(services.db, viewer.tenant, id));
}

/** For a route that does not show the task, and so need not load its files. */
export async function findTaskRow(services: Services, viewer: Viewer, id: string): Promise<TaskRow> {
  return requireVisible(services, viewer, id, await readTaskRow(services.db, viewer.tenant, id));
}

async function requireVisible<Task extends TaskRow>(
  services: Services,
  viewer: Viewer,
  id: string,
  task?: Task,
): Promise<Task> {
  if (!task || !(await maySeeTask(services, viewer, task))) throw noSuchTask(id);
  return task;
}

async function maySeeTask(services: Services, viewer: Viewer, task: TaskRow): Promise<boolean> {
  const { agents = null, conversation } = viewer;
  if (conversation && (task.contextId !== conversation.contextId || task.parentId !== null)) return false;
  return task.parentId === null ? mayUseAgent({ agents }, task.entryAgent) : maySeeTree(services, viewer, task.rootId);
}

async function maySeeTree({ db }: Services, { agents }: Viewer, rootId: string | undefined): Promise<boolean> {
  return !agents || (rootId !== undefined && (await rootsSentTo(db, agents, [rootId])).has(rootId));
}

export function noSuchTask(id: string): Refusal {
  return new Refusal("not_found", `There is no task ${id}`);
}

export async function findApproval(services: Services, viewer: Viewer, id: string): Promise<ApprovalRow> {
  const approval = await readApproval(services.db, viewer.tenant, id);
  if (approval && (await maySeeTree(services, viewer, approval.task?.rootId))) return approval;
  throw new Refusal("not_found", `There is no approval ${id}`);
}

/** Of a conversation's turns, those whose root tasks the caller may see. */
export async function visibleItems<Item>(
  { db }: Services,
  { agents }: Viewer,
  items: Item[],
  rootIdOf: (item: Item) => string,
): Promise<Item[]> {
  if (!agents) return items;
  const visible = await rootsSentTo(db, agents, items.map(rootIdOf));
  return items.filter((item) => visible.has(rootIdOf(item)));
}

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
