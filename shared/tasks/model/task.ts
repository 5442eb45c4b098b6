import type { Budget } from "../../../sdk/agent.ts";
import type {
  Actor,
  ApprovalBy,
  ApprovalKind,
  ApprovalTerms,
  ApprovalState,
  Failure,
  FinalState,
  Message,
  Metadata,
  TaskState,
  WaitReason,
} from "../../../sdk/client/schemas.ts";
import type { Span } from "../../../sdk/client/traces.ts";
import type { Handoff } from "../../../sdk/context.ts";
import { derivedId, toJson } from "../../db/index.ts";
import type { StoredUsage } from "./usage.ts";

export interface TreeRef {
  tenant: string;
  contextId: string;
  rootId: string;
}

/** Enough to lock a task's tree and load the task. */
export interface TaskRef extends TreeRef {
  id: string;
}

/** The part of a task that never changes. Times are ISO 8601, by the database's clock. */
export interface TaskOrigin extends TaskRef {
  parentId: string | null;
  /** On a map's child: the map, and the place of its request there, from 0. */
  mapId: string | null;
  mapPlace: number | null;
  depth: number;
  retryOf: string | null;
  /** On a branch: the checkpoint whose state it starts from. */
  fromCheckpoint: string | null;
  requestHash: string | null;
  traceId: string;
  /** The agent that the task was sent to, before any handoff. */
  entryAgent: string;
  /** On a root: the user to whom its conversation belongs, whoever sent this task. */
  owner: string | null;
  createdAt: string;
  /** When the caller asked, or asked the task to start, which "today" is reckoned from. A child or a retry inherits it. */
  requestedAt: string;
}

/** What the fleet must do next with a task. state-machine.ts draws the moves, and is the only code that makes one. */
export type Phase = "ready" | "delayed" | "running" | "paused" | "held" | "ended";

export interface TaskProgress {
  agent: string;
  agentVersion: string | null;
  /** The builds that were found not to fit the task's history. While no other is live, its phase is `held`. */
  misfits: string[];
  /** The namespace of the task's effects, steps, waits and checkpoints. A retry keeps it, and a handoff begins another. */
  scope: string;
  handedOver: Handoff | null;
  /** How many turns the transcript had when the task first ran. Every run sees those and no more. */
  historyEnd: number | null;
  state: TaskState;
  readonly phase: Phase;
  /** On a root: one tree at a time may run in a context. This says whether its tree is that one, or is in line. */
  turn: "holding" | "waiting" | null;
  waiting: WaitReason | null;
  waitingSince: string | null;
  /** The question or approval that `text` shows. */
  shownWait: string | null;
  /** The BullMQ job that stands for the task, from its dispatch until a worker claims it. */
  jobId: string | null;
  dueAt: string | null;
  text: string | null;
  /** The result of an agent with `returns`. As one string, a large one of any shape is stored apart from this row. */
  dataJson: string | null;
  error: Failure | null;
  /** Whether the task failed by something that it has on record, so that a retry could only fail the same way. */
  failureIsFinal: boolean;
  usage: StoredUsage;
  account: Account | null;
  /** On a root: the number of the last event in its tree's log. */
  lastEvent: number;
  /** The number of the task's latest lease, which is 0 until it first runs. */
  lastLease: number;
  attempts: number;
  failures: number;
  crashes: number;
  outages: number;
  handoffs: number;
  /** How often it has delegated. A map counts once. */
  children: number;
  maps: OpenMap[] | null;
  /** On a root: the open tasks under its tree's maps, and the items that those have yet to start. */
  mapped: number;
  /** Time used of the agent's deadline. */
  spentMs: number;
  /** When a person, a timer or a signal last let the task go on, and when its answer began. Latency goes by these. */
  resumedAt: string | null;
  firstTokenAt: string | null;
  /** The `updatedAt` of an ended task, in a column that can be indexed. Null if a role of 0.1.0 ended it. */
  endedAt: string | null;
  updatedAt: string;
}

/** A map that a task waits for. */
export interface OpenMap extends MapRequest {
  waitId: string;
  concurrency: number;
  /** No item before this place is still to start. */
  next: number;
  unstarted: number;
  /** Its children that have not ended, those of them that are queued or running, and those that ended without completing. */
  open: number;
  active: number;
  failed: number;
}

export interface MapRequest {
  id: string;
  agent: string;
  size: number;
}

/** A request of a map that has no task yet. */
export interface MapItem {
  place: number;
  fingerprint: string;
  input: Message;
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

/** One run's right to write for a task. */
export interface LeaseRow {
  taskId: string;
  /** The fencing token: it rises with each claim, and a write under any other number is refused. */
  number: number;
  workerId: string;
  /** Null if a worker of 0.1.0 holds it. */
  build: string | null;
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

export interface ApprovalRequest extends ApprovalTerms {
  kind: ApprovalKind;
  tool: string;
  arguments: unknown;
  summary: string;
}

/** An approval's `by` as one value, which can be compared and indexed. */
export function askedOf(by: ApprovalBy | undefined): string | null {
  return typeof by === "object" ? `role:${by.role.normalize()}` : (by ?? null);
}

/** The kinds of wait. docs/architecture.md lists all that a new one needs. */
export type WaitRequest =
  | { kind: "question"; request: Message }
  | { kind: "approval"; request: ApprovalRequest }
  | { kind: "child"; request: { agent: string } }
  | { kind: "map"; request: MapRequest }
  | { kind: "sleep"; request: { name: string; until: number | string } }
  | { kind: "signal"; request: SignalRequest }
  | { kind: "limit"; request: LimitRequest }
  | { kind: "start"; request: Record<string, never> };

/** A place in the line of a tool that is at its `concurrency` or its `rateLimit`. */
export interface LimitRequest {
  /** The tool's. */
  name: string;
  /** When the task arrived, in milliseconds by Postgres's clock. The line is in this order. */
  since: number;
}

export interface SignalRequest {
  name: string;
  /** The JSON Schema that the signal's data must fit. */
  schema?: Record<string, unknown>;
}

/** What a person decided about an approval, stored as the wait's result. */
export interface Verdict {
  arguments?: unknown;
  result?: unknown;
  comment?: string;
  /** The reply by which a caller refused a confirmation. `comment` has the start of its text. */
  correction?: Message;
  decidedBy: string;
  /** Missing if the fleet settled it, or 0.1.0 did. */
  decider?: Actor;
  /** Only what a key has claimed. */
  onBehalfOf?: string;
}

/** A wait whose time has come is `expired`, and one that has taken a signal is `answered`. */
export type WaitState = ApprovalState | FinalState | "answered";

/** A wait without what it asks. A child's has the child's own id. */
export interface OpenWait {
  id: string;
  taskId: string;
  kind: WaitRequest["kind"];
  /** It is an approval that asks whether a call took effect. */
  aboutOutcome: boolean;
}

export type WaitRow = OpenWait &
  WaitRequest & {
    /** An earlier task left this approval open, so this task's log has not yet told of it. */
    inherited: boolean;
  };

export type ContextRef = Pick<TaskRef, "tenant" | "contextId">;

/** Names a context across tenants. */
export function contextKey({ tenant, contextId }: ContextRef): string {
  return `taskfleet/${tenant.length}/${tenant}/${contextId}`;
}

/** Where a branch's copied checkpoints are. Under its own scope, its first run would take them for a run to resume. */
export function startingScope({ scope }: Pick<TaskRow, "scope">): string {
  return derivedId(scope, "branch");
}

/** U+FDD0 is escaped, since it would begin a reference to a large value, whose text is not JSON. */
export function toDataJson(data: unknown): string | null {
  return data === undefined ? null : toJson(data).replaceAll("\uFDD0", String.raw`\ufdd0`);
}

/** The field `data` of a task that has been unpacked, if it has one. */
export function dataOf({ state, dataJson }: Pick<TaskRow, "state" | "dataJson">): { data?: unknown } {
  return state === "completed" && dataJson !== null ? { data: JSON.parse(dataJson) } : {};
}

export function refOf({ id, tenant, contextId, rootId }: TaskRef): TaskRef {
  return { id, tenant, contextId, rootId };
}

/** A task's own time zone wins over the fleet's. The gateway has checked it. */
export function timeZoneOf(metadata: Metadata, fleetZone: string): string {
  return typeof metadata.timezone === "string" ? metadata.timezone : fleetZone;
}

export interface SpanDetail extends Omit<Span, "id" | "parentId" | "taskId" | "agent" | "kind" | "name" | Times> {
  /** On a run: when its job became due. */
  dueAt?: string;
  handoff?: { to: string; note: string };
  /** On a model call: its prompt begins with this many messages of that earlier call, which `input` leaves out. */
  shares?: { number: number; messages: number };
}

type Times = "startedAt" | "endedAt";

/** A call that a run has made. Calls are numbered from 1, as they begin. */
export interface CallSpan extends Pick<Span, "name" | Times> {
  number: number;
  kind: "model" | "tool" | "step";
  detail: SpanDetail;
}

export interface SpanRow extends Omit<CallSpan, "kind"> {
  taskId: string;
  lease: number;
  agent: string;
  kind: CallSpan["kind"] | "run";
}
