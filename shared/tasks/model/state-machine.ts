import { randomUUID } from "node:crypto";
import type { Failure, FinalState, Message, TaskState, WaitReason } from "../../../sdk/client/schemas.ts";
import { confirmationOf, confirmationText, isConfirmation } from "../../tools/index.ts";
import { addMilestone, addRunSpan, type LeaseEnd } from "./spans.ts";
import {
  refOf,
  toDataJson,
  type LeaseRow,
  type Phase,
  type TaskOrigin,
  type TaskRow,
  type WaitRequest,
  type WaitRow,
  type WaitState,
} from "./task.ts";
import type { NewEvent, TaskRequest, TaskUpdate, Tree } from "./tree.ts";
import { noUsage, usageOf } from "./usage.ts";
import { answerWait, deleteLease, deleteMapItems, insertLease, settleWait } from "./writes.ts";

// The only module that changes a task's phase or its state.
//
// The phase says what the fleet must do next with a task. The functions that move it are named on the arrows:
//
//   addTask ──▶ ready, or delayed ── startRun ──▶ running ── pause ──▶ paused
//                 ▲      │                         │   │                 │
//                 │      └── hold ──▶ held ◀─ hold ┘   │                 │
//                 └────── schedule ◀───┴───────────────┴─────────────────┘      any phase ── endTask ──▶ ended
//
// The state is what callers see. `reconcile` derives it from the phases and the open waits, after every change:
//
//   submitted ──▶ working ◀──▶ input-required
//       └────────────┴──────────────┴──▶ completed | failed | canceled | rejected

/**
 * What each kind of wait means for the state. One that is `forPerson` makes its task, and each task above it,
 * `input-required`. Any other leaves its task `working`. `reason` is what the task then shows as `waiting`.
 * docs/architecture.md lists all that a new kind needs.
 */
export const WAIT_KINDS = {
  question: { forPerson: true, reason: "question" },
  approval: { forPerson: true, reason: "approval" },
  child: { forPerson: false, reason: "children" },
  map: { forPerson: false, reason: "children" },
  sleep: { forPerson: false, reason: "sleep" },
  signal: { forPerson: false, reason: "signal" },
  limit: { forPerson: false, reason: "limit" },
  start: { forPerson: false, reason: "scheduled" },
} as const satisfies Record<WaitRequest["kind"], { forPerson: boolean; reason: WaitReason }>;

export const KINDS_FOR_PEOPLE = Object.entries(WAIT_KINDS).flatMap(([kind, { forPerson }]) => (forPerson ? kind : []));

export type TaskFields = Pick<TaskOrigin, "id" | "traceId" | "entryAgent"> & Partial<TaskOrigin> & TaskUpdate;

/** Adds a task that is ready to run. */
export function addTask(tree: Tree, fields: TaskFields, request: TaskRequest): TaskRow {
  const { tenant, contextId, rootId } = tree.ref;
  const task: TaskRow = {
    tenant,
    contextId,
    rootId,
    parentId: null,
    mapId: null,
    mapPlace: null,
    depth: 0,
    retryOf: null,
    fromCheckpoint: null,
    requestHash: null,
    owner: null,
    createdAt: tree.now,
    requestedAt: tree.now,
    agent: fields.entryAgent,
    agentVersion: null,
    misfits: [],
    scope: fields.id,
    handedOver: null,
    historyEnd: null,
    state: "submitted",
    phase: "ready",
    turn: null,
    waiting: null,
    waitingSince: null,
    shownWait: null,
    jobId: null,
    dueAt: tree.now,
    text: null,
    dataJson: null,
    error: null,
    failureIsFinal: false,
    usage: noUsage(),
    account: null,
    lastEvent: 0,
    lastLease: 0,
    attempts: 0,
    failures: 0,
    crashes: 0,
    outages: 0,
    handoffs: 0,
    children: 0,
    maps: null,
    mapped: 0,
    spentMs: 0,
    resumedAt: null,
    firstTokenAt: null,
    endedAt: null,
    updatedAt: tree.now,
    ...fields,
  };
  tree.add(task, request);
  tree.emit(task, { type: "status", data: { state: "submitted" } });
  addMilestone(tree, task, "submitted");
  return task;
}

export function addChild(tree: Tree, parent: TaskRow, fields: Omit<TaskFields, "traceId">, input: Message): void {
  const { id: parentId, depth, traceId, requestedAt } = parent;
  tree.emit(parent, { type: "delegate", data: { to: fields.entryAgent, childId: fields.id, text: input.text } });
  addTask(tree, { ...fields, parentId, depth: depth + 1, traceId, requestedAt }, { input });
}

/** Whether a task is queued or running, or will be after a retry's delay. */
export function isActive({ phase }: TaskRow): boolean {
  return phase === "ready" || phase === "delayed" || phase === "running";
}

/** Asks for another run of a task, now or after a delay. `reconcile` gives it a job once its tree may run. */
export function schedule(tree: Tree, task: TaskRow, delayMs = 0): void {
  enter(tree, task, delayMs > 0 ? "delayed" : "ready", { dueAt: tree.after(delayMs), jobId: null });
}

/** Gives a task to the worker that holds this new lease. */
export function startRun(tree: Tree, task: TaskRow, lease: LeaseRow): void {
  tree.leases.set(task.id, lease);
  tree.write(insertLease(lease));
  enter(tree, task, "running", { jobId: null, dueAt: null, lastLease: lease.number });
}

/** The task holds no worker, and runs again when one of its waits is resolved. */
export function pause(tree: Tree, task: TaskRow): void {
  enter(tree, task, "paused", { outages: 0, error: null });
}

/** No live code fits the task's history, so it waits for a deploy. */
export function hold(tree: Tree, task: TaskRow): void {
  enter(tree, task, "held", { jobId: null, dueAt: null });
}

function enter(tree: Tree, task: TaskRow, phase: Phase, fields: TaskUpdate): void {
  tree.update(Object.assign(task, { phase }), fields);
}

export interface Ending {
  state: FinalState;
  text?: string;
  data?: unknown;
  error?: Failure;
  /** Whether a retry could only fail the same way. */
  final?: boolean;
}

const CHILD_CANCELED: Failure = { code: "canceled", message: "The task was canceled" };

/** Ends a task, and with it its open descendants, waits and lease. */
export function endTask(tree: Tree, task: TaskRow, ending: Ending): void {
  const { state, text, data } = ending;
  // A parent that checks only `error` must not take a canceled child for one that did its work.
  const error = ending.error ?? (state === "canceled" && task.parentId !== null ? CHILD_CANCELED : undefined);
  dropWaits(tree, task);
  if (tree.leases.has(task.id)) tree.outbox.interrupted.push(task.id);
  dropLease(tree, task, { outcome: state, error });
  enter(tree, task, "ended", {
    state,
    text: text ?? null,
    dataJson: toDataJson(data),
    error: error ?? null,
    failureIsFinal: ending.final ?? false,
    waiting: null,
    waitingSince: null,
    shownWait: null,
    jobId: null,
    dueAt: null,
    endedAt: tree.now,
  });
  const { attempts, agentVersion } = task;
  const usage = usageOf(task.usage);
  const endedAt = tree.after(0);
  tree.emit(task, {
    type: "done",
    data: { state, text: task.text, data, usage, error, attempts, agentVersion, endedAt },
  });
  addMilestone(tree, task, "ended");

  const { id, parentId } = task;
  const hasOwnWait = parentId !== null && task.mapId === null && !tree.hasClosed(id);
  if (hasOwnWait) resolveWait(tree, { id, kind: "child", taskId: parentId }, state, null);
  const inTranscript = task === tree.root && task.lastLease > 0;
  const reply = { state, text: text ?? error?.message ?? "", data, ...(error && { errorCode: error.code }) };
  if (inTranscript) tree.record({ kind: "reply", agent: task.agent, ...reply });
}

/**
 * Cancels whatever a task still waits for, except an approval that asks whether a call took effect. That one stays
 * open for a person, because a payment may have arrived whatever becomes of the task that sent it.
 */
export function dropWaits(tree: Tree, task: TaskRow): void {
  tree.loadSubtree(task);
  for (const wait of tree.waitsOf(task)) {
    tree.closeWait(wait.id);
    if (wait.aboutOutcome) continue;
    tree.write(settleWait({ id: wait.id, state: "canceled", result: null, releaseKey: true }));
    const child = tree.openTask(wait.id);
    if (child) endTask(tree, child, { state: "canceled" });
  }
  if (!task.maps) return;
  for (const { id: mapId, next, size } of task.maps) {
    tree.write(deleteMapItems({ rootId: task.rootId, mapId, first: next, last: size }));
  }
  tree.update(task, { maps: null });
  for (const child of tree.mapChildrenOf(task))
    if (child.phase !== "ended") endTask(tree, child, { state: "canceled" });
}

export function dropLease(tree: Tree, task: TaskRow, end: LeaseEnd): void {
  const lease = tree.leases.get(task.id);
  if (!lease) return;
  tree.leases.delete(task.id);
  tree.write(deleteLease({ taskId: task.id }));
  addRunSpan(tree, task, lease, end);
}

/**
 * Stores a wait's result and wakes its task. A task that is still running finds the result when it pauses. An approval
 * has a `taskId` of null if no task waits for it: a direct call's, or one that an ended task left open.
 */
export function resolveWait(
  tree: Tree,
  { id, kind, taskId }: Pick<WaitRow, "id" | "kind"> & { taskId: string | null },
  state: WaitState,
  result: unknown,
): void {
  const awaited = taskId !== null;
  tree.closeWait(id);
  const releaseKey = !awaited && state === "canceled";
  const hasReply = state === "answered" || (typeof result === "object" && result !== null && "correction" in result);
  tree.write(hasReply ? answerWait({ id, state, answer: result }) : settleWait({ id, state, result, releaseKey }));
  if (kind === "approval") {
    const type = state === "expired" ? "approval.expired" : "approval.decided";
    tree.approvalNotices.push({ id, type, awaited });
  }
  const task = awaited ? tree.tasks.get(taskId) : undefined;
  if (task?.phase === "paused") schedule(tree, task);
}

/** Derives all that follows from the phases and the waits: which tree may run, the jobs to add, and the states. */
export function reconcile(tree: Tree): void {
  if (!tree.tasks.has(tree.ref.rootId)) return;
  const open = tree.openTasks();
  updateTurn(tree, open);
  if (tree.root.turn === "holding") dispatch(tree, open);
  // Children come first, since a task shows a wait that one of its children shows.
  const shownByChildren = new Map<string | null, string | undefined>();
  for (const task of open.toReversed()) {
    showState(tree, task, shownByChildren.get(task.id));
    shownByChildren.set(task.parentId, oldestOf([shownByChildren.get(task.parentId), task.shownWait]));
  }
}

/**
 * One tree at a time runs in a context. A tree keeps its turn for as long as any of its tasks can run. When none can,
 * the next in line gets the turn, and this tree joins the line again if it is woken.
 */
function updateTurn(tree: Tree, open: TaskRow[]): void {
  const { root, otherRoot } = tree;
  if (open.some((task) => isActive(task) || task.maps?.some(({ active }) => active > 0)) || hasActiveElsewhere(tree)) {
    if (root.turn === null) tree.update(root, { turn: otherRoot ? "waiting" : "holding" });
    return;
  }
  if (root.turn === "holding" && otherRoot) {
    const children = otherRoot.children > 0 ? tree.stored.childrenToRun(otherRoot.id) : [];
    const next = [otherRoot, ...children.map((child) => ({ ...child }))];
    tree.update(otherRoot, { turn: "holding" });
    dispatch(tree, next);
    for (const task of next) if (task.waiting === "context") showWaiting(tree, task, "queue");
  }
  if (root.turn !== null) tree.update(root, { turn: null });
}

/** Whether a task that is not loaded can run. */
function hasActiveElsewhere(tree: Tree): boolean {
  const { id, phase, turn, children } = tree.root;
  return phase !== "ended" && turn !== null && children > 0 && tree.stored.hasActiveChild(id, tree.touchedIds());
}

/** Gives a job to each task that is to run and has none. The job goes to Redis only after the commit. */
function dispatch(tree: Tree, tasks: TaskRow[]): void {
  for (const task of tasks) {
    if (task.jobId !== null || (task.phase !== "ready" && task.phase !== "delayed")) continue;
    const delayMs = Math.max(0, tree.until(task.dueAt ?? tree.now));
    const jobId = randomUUID();
    tree.update(task, { jobId, dueAt: tree.after(delayMs) });
    const urgent = task.lastLease > 0 || task.parentId !== null;
    // A task that has just been woken still shows what it waited for.
    const hasPlace = task.waiting === "limit";
    tree.outbox.dispatches.push({ task: refOf(task), agent: task.agent, jobId, delayMs, urgent, hasPlace });
  }
}

/** A task goes on showing a question or an approval until that is closed, and then shows the oldest that is left. */
function showState(tree: Tree, task: TaskRow, shownByChild: string | undefined): void {
  if (task.shownWait !== null && !tree.hasClosed(task.shownWait)) return;
  const own = tree.waitsOf(task).find(({ kind }) => WAIT_KINDS[kind].forPerson)?.id;
  // If the task showed nothing, then no task below it did, and so only a loaded one can have something new.
  const elsewhere = task.shownWait && tree.stored.nextForPerson(task.id, tree.touchedIds());
  const id = oldestOf([own, shownByChild, elsewhere]);
  const wait = id === undefined ? null : tree.findWait(id);

  const state: TaskState = wait ? "input-required" : task.lastLease > 0 ? "working" : "submitted";
  showWaiting(tree, task, wait ? reasonOf(wait) : waitReason(tree, task));
  if (state === task.state && !wait) return;
  if (task.state === "input-required" && !wait) tree.update(task, { resumedAt: tree.now, firstTokenAt: null });
  if (wait?.inherited && wait.kind === "approval" && wait.taskId === task.id) {
    tree.emit(task, { type: "hitl_request", data: { approvalId: wait.id, ...wait.request } });
  }
  const prompt = wait ? promptOf(wait) : {};
  tree.update(task, { state, shownWait: wait?.id ?? null, text: prompt.text ?? null });
  tree.emit(task, { type: "status", data: { state, ...prompt } });
}

/** A confirmation is shown as a question, since the reason tells a client whether its user can reply. */
function reasonOf(wait: WaitRequest): WaitReason {
  return WAIT_KINDS[wait.kind === "approval" && isConfirmation(wait.request) ? "question" : wait.kind].reason;
}

/** The ids of waits sort by age. */
function oldestOf(ids: (string | null | undefined)[]): string | undefined {
  return ids.filter((id) => typeof id === "string").sort()[0];
}

function showWaiting(tree: Tree, task: TaskRow, waiting: WaitReason | null): void {
  if (waiting !== task.waiting) tree.update(task, { waiting, waitingSince: waiting && tree.now });
}

function waitReason(tree: Tree, task: TaskRow): WaitReason | null {
  const { phase, jobId } = task;
  if (phase === "running") return null;
  if (phase === "paused") return WAIT_KINDS[tree.waitsOf(task)[0]?.kind ?? "child"].reason;
  if (phase === "held") return "incompatible";
  if (jobId === null) return "context";
  return phase === "delayed" ? "retry" : "queue";
}

type Prompt = Omit<Extract<NewEvent, { type: "status" }>["data"], "state">;

/** How a question or an approval is put to the caller. */
export function promptOf(wait: WaitRequest & { id: string }): Prompt {
  if (wait.kind === "question") return { questionId: wait.id, text: wait.request.text, data: wait.request.data };
  if (wait.kind !== "approval") return {};
  const { id, request } = wait;
  if (!isConfirmation(request)) return { approvalId: id, text: `Waiting for approval: ${request.summary}` };
  return { approvalId: id, questionId: id, text: confirmationText(request), confirmation: confirmationOf(id, request) };
}
