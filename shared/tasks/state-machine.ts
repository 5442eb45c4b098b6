import { randomUUID } from "node:crypto";
import type { Failure, FinalState, TaskState, WaitReason } from "../../sdk/client/schemas.ts";
import { refOf, type TaskRow, type WaitRow, type WaitState } from "./rows.ts";
import { addMilestone, addRunSpan, type LeaseEnd } from "./spans.ts";
import { deleteLease, settleWait } from "./tables.ts";
import type { NewEvent, Tree } from "./tree.ts";
import { usageOf } from "./usage.ts";

// The only module that sets a task's state:
//
//   submitted ──▶ working ◀──▶ input-required
//       └────────────┴──────────────┴──▶ completed | failed | canceled | rejected
//
// A change moves phases and waits. `reconcile` then derives the states, the context's turn and the jobs to send.

export interface Ending {
  state: FinalState;
  text?: string;
  error?: Failure;
  /** Whether a retry could only fail the same way. */
  final?: boolean;
}

const CHILD_CANCELED: Failure = { code: "canceled", message: "The task was canceled" };

/** Ends a task, and with it its open descendants, waits and lease. */
export function endTask(tree: Tree, task: TaskRow, ending: Ending): void {
  const { state, text } = ending;
  // A parent tells by the error that its child did not do the work.
  const error = ending.error ?? (state === "canceled" && task.parentId !== null ? CHILD_CANCELED : undefined);
  dropWaits(tree, task);
  if (tree.leases.has(task.id)) tree.outbox.interrupted.push(task.id);
  dropLease(tree, task, { outcome: state, error });
  tree.update(task, {
    state,
    phase: "ended",
    text: text ?? null,
    error: error ?? null,
    failureIsFinal: ending.final ?? false,
    waiting: null,
    waitingSince: null,
    shownWait: null,
    jobId: null,
    dueAt: null,
  });
  const { attempts, agentVersion } = task;
  const usage = usageOf(task.usage);
  const endedAt = tree.after(0);
  tree.emit(task, { type: "done", data: { state, text: task.text, usage, error, attempts, agentVersion, endedAt } });
  addMilestone(tree, task, "ended");

  const parentsWait = tree.waits.get(task.id);
  if (parentsWait) resolveWait(tree, parentsWait, state, null);
  const inTranscript = task === tree.root && task.lastLease > 0;
  const reply = { state, text: text ?? error?.message ?? "", ...(error && { errorCode: error.code }) };
  if (inTranscript) tree.record({ kind: "reply", agent: task.agent, ...reply });
}

/**
 * Cancels whatever a task still waits for. The question whether a call took effect only leaves the tree, and stays
 * open: a payment may have arrived, whatever becomes of the task that sent it.
 */
export function dropWaits(tree: Tree, task: TaskRow): void {
  for (const wait of tree.waits.values()) {
    if (wait.taskId !== task.id) continue;
    tree.waits.delete(wait.id);
    if (wait.kind === "approval" && wait.request.kind === "outcome") continue;
    tree.write(settleWait({ id: wait.id, state: "canceled", result: null, releaseKey: true }));
    const child = tree.tasks.get(wait.id);
    if (child) endTask(tree, child, { state: "canceled" });
  }
}

export function dropLease(tree: Tree, task: TaskRow, end: LeaseEnd): void {
  const lease = tree.leases.get(task.id);
  if (!lease) return;
  tree.leases.delete(task.id);
  tree.write(deleteLease({ taskId: task.id }));
  addRunSpan(tree, task, lease, end);
}

/** Stores a wait's result and wakes its task. A task that is still running finds the result when it pauses. */
export function resolveWait(tree: Tree, wait: WaitRow, state: WaitState, result: unknown): void {
  tree.waits.delete(wait.id);
  tree.write(settleWait({ id: wait.id, state, result, releaseKey: false }));
  if (wait.kind === "approval") tree.settledApprovals.push({ id: wait.id, state });
  const task = tree.tasks.get(wait.taskId);
  if (task?.phase === "paused") schedule(tree, task);
}

/** Asks for another run of a task, now or after a delay. */
export function schedule(tree: Tree, task: TaskRow, delayMs = 0): void {
  tree.update(task, { phase: delayMs > 0 ? "delayed" : "ready", dueAt: tree.after(delayMs), jobId: null });
}

/** The open questions and approvals of a task and of its descendants, oldest first. */
export function waitsForPeople(tree: Tree, task: TaskRow): WaitRow[] {
  return [...tree.waits.values()].filter((wait) => wait.kind !== "child" && tree.lineage(wait.taskId).includes(task));
}

/** Brings everything that follows from the phases and waits up to date. It runs at the end of every change. */
export function reconcile(tree: Tree): void {
  if (!tree.tasks.has(tree.ref.rootId)) return;
  const open = tree.openTasks();
  settleTurn(tree, open);
  if (tree.root.turn === "holding") dispatch(tree, open);
  for (const task of open.toReversed()) showState(tree, task);
}

/** A tree holds its context's turn for as long as any of its tasks can run. */
function settleTurn(tree: Tree, open: TaskRow[]): void {
  const { root } = tree;
  const rivalRoot = tree.rival.find((task) => task.parentId === null);
  if (open.some(({ phase }) => phase !== "paused" && phase !== "held")) {
    if (root.turn === null) tree.update(root, { turn: rivalRoot ? "waiting" : "holding" });
    return;
  }
  if (root.turn === "holding" && rivalRoot) {
    tree.update(rivalRoot, { turn: "holding" });
    dispatch(tree, tree.rival);
    for (const task of tree.rival) if (task.waiting === "context") showWaiting(tree, task, "queue");
  }
  if (root.turn !== null) tree.update(root, { turn: null });
}

function dispatch(tree: Tree, tasks: TaskRow[]): void {
  for (const task of tasks) {
    if (task.jobId !== null || (task.phase !== "ready" && task.phase !== "delayed")) continue;
    const delayMs = Math.max(0, tree.until(task.dueAt ?? tree.now));
    const jobId = randomUUID();
    tree.update(task, { jobId, dueAt: tree.after(delayMs) });
    const urgent = task.lastLease > 0 || task.parentId !== null;
    tree.outbox.dispatches.push({ task: refOf(task), agent: task.agent, jobId, delayMs, urgent });
  }
}

function showState(tree: Tree, task: TaskRow): void {
  const [wait] = waitsForPeople(tree, task);
  const state: TaskState = wait ? "input-required" : task.lastLease > 0 ? "working" : "submitted";
  showWaiting(tree, task, wait && wait.kind !== "child" ? wait.kind : waitReason(task));
  if (state === task.state && (wait?.id ?? null) === task.shownWait) return;
  if (task.state === "input-required" && !wait) tree.update(task, { resumedAt: tree.now, firstTokenAt: null });
  if (wait?.inherited && wait.kind === "approval" && wait.taskId === task.id) {
    tree.emit(task, { type: "hitl_request", data: { approvalId: wait.id, ...wait.request } });
  }
  const prompt = wait ? promptOf(wait) : {};
  tree.update(task, { state, shownWait: wait?.id ?? null, text: prompt.text ?? null });
  tree.emit(task, { type: "status", data: { state, ...prompt } });
}

function showWaiting(tree: Tree, task: TaskRow, waiting: WaitReason | null): void {
  if (waiting !== task.waiting) tree.update(task, { waiting, waitingSince: waiting && tree.now });
}

function waitReason({ phase, jobId }: TaskRow): WaitReason | null {
  if (phase === "running") return null;
  if (phase === "paused") return "children";
  if (phase === "held") return "incompatible";
  if (jobId === null) return "context";
  return phase === "delayed" ? "retry" : "queue";
}

type Prompt = Omit<Extract<NewEvent, { type: "status" }>["data"], "state">;

/** How a question or an approval is put to the caller. */
export function promptOf(wait: WaitRow): Prompt {
  if (wait.kind === "question") return { questionId: wait.id, text: wait.request.text, data: wait.request.data };
  if (wait.kind === "approval") return { approvalId: wait.id, text: `Waiting for approval: ${wait.request.summary}` };
  return {};
}
