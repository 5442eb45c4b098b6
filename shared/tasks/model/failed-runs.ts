import type { Failure } from "../../../sdk/client/schemas.ts";
import type { LeaseEnd } from "./spans.ts";
import { dropLease, endTask, hold, schedule } from "./state-machine.ts";
import type { LeaseRow, TaskRow } from "./task.ts";
import type { Tree } from "./tree.ts";

// What becomes of a task whose run threw, met an outage, crashed, or found that its code does not fit.

/**
 * When a worker dies, all its tasks have been in a crash, and one of them may be the cause. After this many crashes a
 * task is a suspect. A worker runs one suspect at a time, so that the next crash tells which is the poison task.
 */
export const SUSPECT_CRASHES = 2;

const FIRST_DELAY_MS = 500;
const MAX_DELAY_MS = 30_000;
const CRASH_JITTER_MS = 100;
const CRASHED: Failure = { code: "worker_crashed", message: "The worker died or froze" };

export const DEADLINE_EXCEEDED: Failure = { code: "deadline_exceeded", message: "The task ran past its deadline" };

/** Gives up a lease, and charges the task for the time that it ran. */
export function endLease(tree: Tree, task: TaskRow, lease: LeaseRow, end: LeaseEnd): void {
  const { at = tree.now } = end;
  dropLease(tree, task, end);
  tree.update(task, { spentMs: task.spentMs + Math.max(0, Date.parse(at) - Date.parse(lease.claimedAt)) });
}

export function afterError(tree: Tree, task: TaskRow, lease: LeaseRow, error: Failure): void {
  tree.update(task, { failures: task.failures + 1 });
  if (task.failures >= lease.maxAttempts) endTask(tree, task, { state: "failed", error });
  else tryAgain(tree, task, lease, error, backoffMs(task.failures));
}

export function afterOutage(tree: Tree, task: TaskRow, lease: LeaseRow, error: Failure, retryAfterMs = 0): void {
  tree.update(task, { outages: task.outages + 1 });
  tryAgain(tree, task, lease, error, Math.max(Math.ceil(retryAfterMs), backoffMs(task.outages)));
}

export function afterCrash(tree: Tree, task: TaskRow, lease: LeaseRow): void {
  endLease(tree, task, lease, { outcome: "crashed", error: CRASHED, at: lease.renewedAt });
  tree.update(task, { crashes: task.crashes + 1 });
  // Until it has crashed a worker as that worker's only suspect, a task may be a bystander, however few its attempts.
  if (task.crashes > SUSPECT_CRASHES && task.crashes >= lease.maxAttempts) {
    const message = `The worker died or froze in each of ${task.crashes} runs of this task`;
    endTask(tree, task, { state: "failed", error: { code: "worker_crashed", message } });
    return;
  }
  noteRetry(tree, task, { ...CRASHED, message: `${CRASHED.message}; another takes over` });
  schedule(tree, task, Math.round(Math.random() * CRASH_JITTER_MS));
}

/** A run has found that its code does not fit the task's history. */
export interface Misfit {
  error: Failure;
  build: string;
  /** The version that the task was on before this run tried another. */
  version: string | null;
}

/** The task keeps its waits and its attempts, and is not charged for the run. */
export function afterMisfit(tree: Tree, task: TaskRow, { error, build, version }: Misfit): void {
  tree.update(task, { misfits: [...task.misfits, build], agentVersion: version, failures: 0 });
  noteRetry(tree, task, error);
  hold(tree, task);
}

function tryAgain(tree: Tree, task: TaskRow, lease: LeaseRow, error: Failure, delayMs: number): void {
  if (delayMs >= tree.until(lease.deadlineAt)) {
    const message = `The task could not be tried again before its deadline: ${error.message}`;
    endTask(tree, task, { state: "failed", error: { ...DEADLINE_EXCEEDED, message } });
    return;
  }
  tree.update(task, { spentMs: task.spentMs + delayMs });
  noteRetry(tree, task, error);
  schedule(tree, task, delayMs);
}

function noteRetry(tree: Tree, task: TaskRow, error: Failure): void {
  tree.update(task, { error });
  if (task.state === "working") tree.emit(task, { type: "status", data: { state: task.state, error } });
}

function backoffMs(tries: number): number {
  return Math.round(Math.min(MAX_DELAY_MS, FIRST_DELAY_MS * 2 ** (tries - 1)) * (0.5 + Math.random() / 2));
}
