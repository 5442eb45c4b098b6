import type { NewTask, Page } from "../../../sdk/client/requests.ts";
import type { AgentInfo, Turn } from "../../../sdk/client/schemas.ts";
import { userIdOf } from "../../../sdk/client/memory.ts";
import { Refusal } from "../../../shared/errors.ts";
import { isConfined, mayUseAgent, userOf, type Caller } from "../../../shared/keys/index.ts";
import {
  findBranchPoint,
  listTurns,
  readApproval,
  readContext,
  readRoots,
  readTask,
  readTaskRow,
  type ApprovalRow,
  type BranchPoint,
  type RootFacts,
  type StoredTask,
  type TaskRow,
} from "../../../shared/tasks/index.ts";
import { refuseConfined } from "../access/confine.ts";
import { forbidden } from "../errors.ts";
import type { Services } from "../services.ts";

// Whatever a request names is looked up here, as its caller may see it.

/** A caller, or only a tenant to read again what a caller has already been shown. */
type Viewer = Pick<Caller, "tenant"> & Partial<Pick<Caller, "agents" | "conversation" | "rights" | "person">>;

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
  const { agents, conversation } = caller;
  const name = given ?? agents?.[0];
  if (!agents || (name !== undefined && agents.includes(name))) return findAgent(services, name);
  if (userOf(caller) === undefined) {
    throw forbidden(`This ${conversation ? "token" : "key"} is only for: ${agents.join(", ")}`);
  }
  throw forbidden(`A user may send only to agents that have forUsers: ${agents.join(", ") || "there are none"}`);
}

/** Of these agents, those that the caller is shown. A user gets only theirs, and without the names of their tools. */
export function visibleAgents<Agent extends AgentInfo>(caller: Caller, agents: Agent[]): Agent[] {
  if (userOf(caller) === undefined) return agents;
  return agents.filter(({ name }) => mayUseAgent(caller, name)).map((agent) => ({ ...agent, tools: [] }));
}

/** The same rule as `maySeeRoot`, for a list. No browser token may list. */
export function sightOf(caller: Caller): { tenant: string; agents: string[] | null; owner: string | undefined } {
  return { tenant: caller.tenant, agents: caller.agents, owner: userOf(caller) };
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
  if (task.parentId === null) return maySeeRoot(viewer, task);
  return !isConfined(viewer) && maySeeTree(services, viewer, task.rootId);
}

/** For a user or a browser token, this says whether the tree is in a conversation of their own. */
export async function maySeeTree({ db }: Services, viewer: Viewer, rootId: string | undefined): Promise<boolean> {
  if (seesEveryTree(viewer)) return true;
  const root = rootId === undefined ? undefined : (await readRoots(db, [rootId])).get(rootId);
  return root !== undefined && maySeeRoot(viewer, root);
}

function seesEveryTree(viewer: Viewer): boolean {
  return !viewer.agents && !isConfined(viewer);
}

function maySeeRoot(viewer: Viewer, { entryAgent, contextId, owner }: RootFacts): boolean {
  const { agents = null, conversation } = viewer;
  if (!mayUseAgent({ agents }, entryAgent)) return false;
  if (!conversation) return !isConfined(viewer) || owner === userOf(viewer);
  // A user may have taken the id since the token was made.
  return contextId === conversation.contextId && (owner === null || owner === userIdOf(conversation.metadata));
}

export function noSuchTask(id: string): Refusal {
  return new Refusal("not_found", `There is no task ${id}`);
}

export async function findApproval(services: Services, viewer: Viewer, id: string): Promise<ApprovalRow> {
  const approval = await readApproval(services.db, viewer.tenant, id);
  if (approval && (await maySeeTree(services, viewer, approval.task?.rootId))) return approval;
  throw new Refusal("not_found", `There is no approval ${id}`);
}

/** A page of a conversation's turns, with only those whose root tasks the caller may see. */
export async function findTurns(
  { db }: Services,
  caller: Caller,
  contextId: string,
  paging: { limit: number; cursor?: string },
): Promise<Page<Turn>> {
  const { tenant, owner } = sightOf(caller);
  const page = await listTurns(db, { tenant, contextId, owner }, paging);
  if (seesEveryTree(caller) || page.items.length === 0) return page;
  const roots = await readRoots(
    db,
    page.items.map(({ taskId }) => taskId),
  );
  // Retention deletes tasks before their turns. A user keeps those, for as long as the conversation's agent is theirs.
  const hasOld = owner !== undefined && page.items.some(({ taskId }) => !roots.has(taskId));
  const context = hasOld ? await readContext(db, { tenant, contextId }) : undefined;
  const isVisible = ({ taskId }: Turn): boolean => {
    const root = roots.get(taskId);
    return root ? maySeeRoot(caller, root) : context !== undefined && mayUseAgent(caller, context.agent);
  };
  return { ...page, items: page.items.filter(isVisible) };
}

/** The checkpoint that a request branches from, if it names one, as its caller may see it. */
export async function branchPointOf(
  { db }: Services,
  caller: Caller,
  { fromCheckpoint, agent }: Pick<NewTask, "fromCheckpoint" | "agent">,
): Promise<BranchPoint | undefined> {
  if (fromCheckpoint === undefined) return undefined;
  refuseConfined(caller, 'set "fromCheckpoint"');
  const point = await findBranchPoint(db, caller.tenant, fromCheckpoint);
  if (!point || !mayUseAgent(caller, point.entryAgent)) {
    throw new Refusal("not_found", `There is no checkpoint ${fromCheckpoint}. GET /api/history/<contextId> lists them`);
  }
  if (agent !== undefined && agent !== point.agent) {
    throw new Refusal("invalid_request", `That checkpoint is a state of ${point.agent}, and not of ${agent}`);
  }
  return point;
}
