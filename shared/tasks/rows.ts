import type { Budget } from "../../sdk/agent.ts";
import type {
  ApprovalKind,
  ApprovalState,
  Failure,
  FinalState,
  Message,
  Metadata,
  TaskState,
  WaitReason,
} from "../../sdk/client/schemas.ts";
import type { Handoff } from "../../sdk/context.ts";
import type { StoredUsage } from "./usage.ts";

/** The tenant of every row while authentication is off. */
export const DEFAULT_TENANT = "default";

/** Enough to lock and load a task's tree. */
export interface TaskRef {
  id: string;
  tenant: string;
  contextId: string;
  rootId: string;
}

/** The part of a task that never changes. Times are ISO 8601, by the database's clock. */
export interface TaskOrigin extends TaskRef {
  parentId: string | null;
  depth: number;
  retryOf: string | null;
  /** On a branch: the checkpoint whose state it starts from. */
  fromCheckpoint: string | null;
  requestHash: string | null;
  traceId: string;
  /** The agent that the task was sent to, before any handoff. */
  entryAgent: string;
  metadata: Metadata;
  createdAt: string;
  /** When the caller asked, which "today" is reckoned from. A child or a retry inherits it. */
  requestedAt: string;
}

/** What the fleet must do with a task. Its public state follows from this and from the tree's open waits. */
export type Phase = "ready" | "delayed" | "running" | "paused" | "held" | "ended";

export interface TaskProgress {
  agent: string;
  agentVersion: string | null;
  /** The builds that were found not to fit the task's history. While no other is live, its phase is `held`. */
  misfits: string[];
  /** Names the task's effects, waits and checkpoints. A retry keeps it, and a handoff moves on to a new one. */
  scope: string;
  handedOver: Handoff | null;
  /** How many turns the transcript had when the task first ran. Every run sees those and no more. */
  historyEnd: number | null;
  state: TaskState;
  phase: Phase;
  /** On a root: whether its tree is the one that may run in its context, or is in line for that. */
  turn: "holding" | "waiting" | null;
  waiting: WaitReason | null;
  waitingSince: string | null;
  /** The question or approval that `text` shows. */
  shownWait: string | null;
  jobId: string | null;
  dueAt: string | null;
  text: string | null;
  error: Failure | null;
  /** Whether the task failed by something that it has on record, so that a retry could only fail the same way. */
  failureIsFinal: boolean;
  usage: StoredUsage;
  account: Account | null;
  lastEvent: number;
  lastLease: number;
  attempts: number;
  failures: number;
  crashes: number;
  outages: number;
  handoffs: number;
  children: number;
  /** Time used of the agent's deadline. */
  spentMs: number;
  /** When a person last let the task go on, and when its answer began after that. Latency is measured by these. */
  resumedAt: string | null;
  firstTokenAt: string | null;
  updatedAt: string;
}

export interface Calls {
  modelCalls: number;
  toolCalls: number;
}

/** A task's budget, and what it and its descendants have spent. Their tokens are in its `usage`. */
export interface Account extends Calls {
  limits: Budget;
  /** Kept only under a limit in money. It leaves out calls of unknown cost from before that limit applied. */
  costUsd?: number | null;
  timeMs: number;
  timedUntil: string;
}

export type TaskRow = TaskOrigin & TaskProgress;

export interface LeaseRow {
  taskId: string;
  number: number;
  workerId: string;
  build: string;
  maxAttempts: number;
  /** Since when the task had been waiting for a worker. */
  dueAt: string;
  claimedAt: string;
  renewedAt: string;
  expiresAt: string;
  deadlineAt: string;
}

/** When a call of an agent's code was made and had its result, and by which code. A replay goes by these. */
export interface StepTiming {
  /** Its place among the calls of its timeline, as they were made. */
  number: number | null;
  /** The position of the last result that the code had been given when it made this call. */
  began: number | null;
  /** The result's place among those of its timeline, counted from 1. */
  position: number | null;
  /** If a timer or I/O of the code's own led to the call: how long after the code's start that was. */
  delayMs: number | null;
  /** From the call to its result. */
  tookMs: number | null;
  /** The code that made the call. */
  build: string | null;
}

export interface ApprovalRequest {
  kind: ApprovalKind;
  tool: string;
  arguments: unknown;
  summary: string;
}

export type WaitRequest =
  | { kind: "question"; request: Message }
  | { kind: "approval"; request: ApprovalRequest }
  | { kind: "child"; request: { agent: string } };

export type WaitState = ApprovalState | FinalState | "answered";

/** An open wait. A child's has the child's own id. */
export type WaitRow = WaitRequest & {
  id: string;
  taskId: string;
  expiresAt: string | null;
  /** An earlier task left this question open, so this task's log has not yet told of it. */
  inherited?: boolean;
};

/** A job to send once its transaction has committed. */
export interface Dispatch {
  task: TaskRef;
  agent: string;
  jobId: string;
  delayMs: number;
  /** Work that has begun goes ahead of its tenant's new tasks. */
  urgent: boolean;
}

export function refOf({ id, tenant, contextId, rootId }: TaskRef): TaskRef {
  return { id, tenant, contextId, rootId };
}
