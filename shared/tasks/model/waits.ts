import { v7 } from "uuid";
import type { Failure, Message } from "../../../sdk/client/schemas.ts";
import type { Handoff } from "../../../sdk/context.ts";
import { derivedId } from "../../db/index.ts";
import { payFor } from "./budgets.ts";
import { changedItem, countToStart, mappedBreach, openMap, type NewMap } from "./maps.ts";
import { addChild, dropWaits, endTask, pause, promptOf, resolveWait, schedule } from "./state-machine.ts";
import {
  askedOf,
  type ApprovalRequest,
  type LimitRequest,
  type OpenWait,
  type SignalRequest,
  type TaskRow,
  type WaitRequest,
  type WaitRow,
  type WaitState,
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
  | ({ kind: "map" } & NewMap)
  | Extract<WaitRequest, { kind: "sleep" }>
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
  if (!admitChildren(tree, task, added)) return;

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

/** Pays for all the children of a pause before any starts. If they are refused, the task has ended. */
function admitChildren(tree: Tree, task: TaskRow, added: NewWait[]): boolean {
  const delegated = added.filter(({ kind }) => kind === "child").length;
  const maps = added.filter((wait) => wait.kind === "map");
  if (delegated + maps.length === 0) return true;
  const items = maps.reduce((sum, map) => sum + countToStart(tree, task, map), 0);
  if (!payFor(tree, task, { toolCalls: delegated + items })) return false;
  const message = delegationBreach(tree, task, { delegated, maps: maps.length, items });
  const error: Failure | undefined = message
    ? { code: "delegation_limit", message }
    : maps.map((map) => changedItem(tree, task, map)).find(Boolean);
  if (error) endTask(tree, task, { state: "failed", error });
  return !error;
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

function delegationBreach(
  tree: Tree,
  task: TaskRow,
  { delegated, maps, items }: Record<"delegated" | "maps" | "items", number>,
): string | undefined {
  const { depth, childrenOfTask, openTasks } = treeLimits;
  if (task.depth >= depth) return `Delegation may go ${depth} levels deep`;
  if (task.children + delegated + maps > childrenOfTask) {
    return `A task may delegate ${childrenOfTask} times${maps > 0 ? ", and a map counts once" : ""}`;
  }
  const head = headOf(tree, task);
  if (delegated > 0) {
    const elsewhere = head.children > 0 ? tree.stored.countDelegated(head.id, tree.touchedIds(), openTasks) : 0;
    const loaded = tree.openTasks().filter((each) => headOf(tree, each) === head).length;
    if (elsewhere + loaded + delegated > openTasks) return `A tree may have ${openTasks} open tasks`;
  }
  const mapped = items + (head === tree.root ? 0 : delegated);
  return mapped > 0 ? mappedBreach(tree, mapped) : undefined;
}

/** For the limit on open tasks, each child of a map heads a tree of its own. */
function headOf(tree: Tree, task: TaskRow): TaskRow {
  return tree.lineage(task.id).find(({ mapId }) => mapId !== null) ?? tree.root;
}

export function addWait(tree: Tree, task: TaskRow, added: NewWait): void {
  if (added.kind === "map") {
    const { kind, key, fingerprint, request, items } = added;
    const waitFor = (id: string): string =>
      openWait(tree, task, { kind, key, fingerprint, request: { ...request, id, size: items.length } }, null).id;
    return openMap(tree, task, added, waitFor);
  }
  const expiresAt = expiryOf(tree, added);
  const wait = openWait(tree, task, added, expiresAt);
  switch (added.kind) {
    case "child":
      return delegate(tree, task, wait.id, added);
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
  if (wait.kind === "sleep")
    return typeof wait.request.until === "string" ? wait.request.until : tree.after(wait.request.until);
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
  const terms = termColumns(tree, asked.kind === "approval" ? asked.request : {});
  tree.write(insertWait({ ...row, ...terms, state: "pending", inherited: false, createdAt: tree.now }));
  return wait;
}

/** What the queries of approvals need of a request. */
export function termColumns(tree: Tree, { by, remindAfterMs }: Pick<ApprovalRequest, "by" | "remindAfterMs">) {
  return { askedOf: askedOf(by), remindAt: remindAfterMs === undefined ? null : tree.after(remindAfterMs) };
}

function recordPrompt(tree: Tree, task: TaskRow, wait: WaitRow): void {
  const { text = "", data, confirmation } = promptOf(wait);
  tree.record({ kind: "question", agent: task.agent, text, data, confirmationId: confirmation?.id });
}

function delegate(tree: Tree, parent: TaskRow, id: string, wait: Extract<NewWait, { kind: "child" }>): void {
  tree.update(parent, { children: parent.children + 1 });
  // The scope follows from the call, so a child that a retry delegates again repeats none of its effects.
  const scope = derivedId(parent.scope, `child/${wait.key}/${wait.fingerprint}`);
  addChild(tree, parent, { id, scope, entryAgent: wait.request.agent }, wait.input);
}
