import { v7 } from "uuid";
import type { Message } from "../../../sdk/client/schemas.ts";
import type { Handoff } from "../../../sdk/context.ts";
import { derivedId } from "../../db/index.ts";
import { payFor } from "./budgets.ts";
import { addTask, dropWaits, endTask, pause, promptOf, resolveWait, schedule } from "./state-machine.ts";
import type {
  ApprovalRequest,
  LimitRequest,
  OpenWait,
  SignalRequest,
  TaskRow,
  WaitRequest,
  WaitRow,
  WaitState,
} from "./task.ts";
import type { Tree } from "./tree.ts";
import { insertWait, settleWait } from "./writes.ts";

// How a run leaves its task to others: by waiting for them or for a time, or by handing the task over.

const treeLimits = { depth: 8, childrenOfTask: 100, openTasks: 500, handoffs: 8 };

/** A wait as the run that met it describes it. `key` names the call that asked, and is the same on every replay. */
export type NewWait = { key: string; fingerprint: string } & (
  | { kind: "question"; request: Message }
  | { kind: "approval"; request: ApprovalRequest; expiresInMs: number | null }
  | { kind: "child"; request: { agent: string }; input: Message }
  | { kind: "limit"; request: LimitRequest }
  | { kind: "sleep"; request: { name: string }; until: number | string }
  | { kind: "signal"; request: SignalRequest; expiresInMs: number | null }
);

export interface Pause {
  /** The ids of the waits that were open when the run began and that it still needs. */
  open: string[];
  added: NewWait[];
  /** The open waits for a time, a signal or a place that no call needs, as after a race. One that is met again is made anew. */
  abandoned: string[];
}

export function pauseTask(tree: Tree, task: TaskRow, { open, added, abandoned }: Pause): void {
  const children = added.filter(({ kind }) => kind === "child").length;
  if (children > 0 && !payFor(tree, task, { toolCalls: children })) return;
  const breach = delegationBreach(tree, task, children);
  if (breach) return endTask(tree, task, { state: "failed", error: { code: "delegation_limit", message: breach } });

  // A snapshot has only the oldest wait of each kind, and the task must show one of those that are left.
  if (abandoned.length > 0 && open.length > 0) tree.loadSubtree(task);
  for (const id of abandoned) {
    tree.closeWait(id);
    tree.write(settleWait({ id, state: "canceled", result: null, releaseKey: true }));
  }
  pause(tree, task);
  for (const wait of added) addWait(tree, task, wait);
  // A wait that was resolved while the task was still running woke nothing, so the task must go on at once.
  if (!areOpen(tree, open)) schedule(tree, task);
}

function areOpen(tree: Tree, waitIds: string[]): boolean {
  if (waitIds.some((id) => tree.hasClosed(id))) return false;
  return waitIds.length === 0 || tree.stored.countOpenWaits(waitIds) === waitIds.length;
}

export function handOver(tree: Tree, task: TaskRow, to: string, handoff: Omit<Handoff, "from">): void {
  if (task.handoffs >= treeLimits.handoffs) {
    const message = `The task changed hands ${task.handoffs} times with no answer; ${task.agent} was handing it to ${to}`;
    return endTask(tree, task, { state: "failed", error: { code: "handoff_limit", message } });
  }
  dropWaits(tree, task);
  tree.emit(task, { type: "handoff", data: { to, note: handoff.note } });
  tree.update(task, {
    handedOver: { ...handoff, from: task.agent },
    agent: to,
    agentVersion: null,
    misfits: [],
    scope: derivedId(task.scope, "handoff"),
    handoffs: task.handoffs + 1,
    // The next agent has its own attempts and deadline.
    failures: 0,
    crashes: 0,
    outages: 0,
    spentMs: 0,
    error: null,
  });
  schedule(tree, task);
}

function delegationBreach(tree: Tree, task: TaskRow, children: number): string | undefined {
  if (children === 0) return undefined;
  const { depth, childrenOfTask, openTasks } = treeLimits;
  if (task.depth >= depth) return `Delegation may go ${depth} levels deep`;
  if (task.children + children > childrenOfTask) return `A task may delegate ${childrenOfTask} times`;
  const { root } = tree;
  const elsewhere = root.children > 0 ? tree.stored.countOpenChildren(root.id, tree.touchedIds(), openTasks) : 0;
  if (elsewhere + tree.openTasks().length + children > openTasks) return `A tree may have ${openTasks} open tasks`;
  return undefined;
}

export function addWait(tree: Tree, task: TaskRow, added: NewWait): void {
  const expiresAt = expiryOf(tree, added);
  const wait = openWait(tree, task, added, expiresAt);
  switch (added.kind) {
    case "child":
      return addChild(tree, task, wait.id, added);
    case "approval":
      tree.emit(task, { type: "hitl_request", data: { approvalId: wait.id, ...added.request } });
      return recordPrompt(tree, task, wait);
    case "question":
      return recordPrompt(tree, task, wait);
    case "sleep":
      if (expiresAt !== null && tree.until(expiresAt) <= 0) resolveWait(tree, wait, "expired", null);
      return;
    case "signal":
    case "limit":
      return;
  }
}

/** Keeps a new task out of its context's line and its agent's queue until a time. */
export function delayStart(tree: Tree, task: TaskRow, startAt: string): void {
  pause(tree, task);
  openWait(tree, task, { kind: "start", request: {}, key: null, fingerprint: "" }, startAt);
}

/** Resolves a wait for a time or a signal, unless that has been done. Its length is no part of any task's latency. */
export function wake(
  tree: Tree,
  wait: Pick<OpenWait, "id" | "kind" | "taskId">,
  state: WaitState,
  result: unknown,
): void {
  if (!isOpen(tree, wait)) return;
  resolveWait(tree, wait, state, result);
  for (const task of tree.lineage(wait.taskId)) tree.update(task, { resumedAt: tree.now });
}

export function isOpen(tree: Tree, { id, taskId }: Pick<OpenWait, "id" | "taskId">): boolean {
  const task = tree.openTask(taskId);
  return task !== undefined && (tree.waitsOf(task).some((wait) => wait.id === id) || tree.findWait(id) !== null);
}

function expiryOf(tree: Tree, wait: NewWait): string | null {
  if (wait.kind === "sleep") return typeof wait.until === "string" ? wait.until : tree.after(wait.until);
  return "expiresInMs" in wait && wait.expiresInMs !== null ? tree.after(wait.expiresInMs) : null;
}

function openWait(
  tree: Tree,
  task: TaskRow,
  asked: WaitRequest & { key: string | null; fingerprint: string },
  expiresAt: string | null,
): WaitRow {
  const { kind, request, key, fingerprint } = asked;
  const { id: taskId, tenant, rootId, scope } = task;
  const aboutOutcome = asked.kind === "approval" && asked.request.kind === "outcome";
  const wait: WaitRow = { ...asked, id: v7(), taskId, aboutOutcome, inherited: false };
  tree.addWait(wait);
  const row = { id: wait.id, tenant, rootId, taskId, scope, key, fingerprint, kind, request, expiresAt };
  tree.write(insertWait({ ...row, state: "pending", inherited: false, createdAt: tree.now }));
  return wait;
}

function recordPrompt(tree: Tree, task: TaskRow, wait: WaitRow): void {
  const { text = "", data } = promptOf(wait);
  tree.record({ kind: "question", agent: task.agent, text, data });
}

function addChild(tree: Tree, parent: TaskRow, id: string, wait: Extract<NewWait, { kind: "child" }>): void {
  const { traceId, requestedAt } = parent;
  const entryAgent = wait.request.agent;
  tree.update(parent, { children: parent.children + 1 });
  tree.emit(parent, { type: "delegate", data: { to: entryAgent, childId: id, text: wait.input.text } });
  // The scope follows from the call, so a child that a retry delegates again repeats none of its effects.
  const scope = derivedId(parent.scope, `child/${wait.key}/${wait.fingerprint}`);
  const depth = parent.depth + 1;
  addTask(tree, { id, parentId: parent.id, depth, scope, entryAgent, traceId, requestedAt }, { input: wait.input });
}
