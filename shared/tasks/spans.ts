import type { Failure } from "../../sdk/client/schemas.ts";
import type { RunEnd, Span } from "../../sdk/client/traces.ts";
import { rowInserter } from "../db/row-writer.ts";
import type { LeaseRow, TaskRow } from "./rows.ts";
import type { Tree } from "./tree.ts";

// Spans are written with the changes that they describe, so a trace costs no commit of its own.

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

export const CUT_OFF: Failure = { code: "cut_off", message: "The run ended before this call did" };

export const spanColumns = {
  taskId: "uuid",
  lease: "integer",
  number: "integer",
  kind: "text",
  agent: "text",
  name: "text",
  startedAt: "timestamptz",
  endedAt: "timestamptz",
  detail: "json",
};

// A slow call is stored while it is open, and again when it ends.
const putSpan = rowInserter<SpanRow>(
  "spans",
  spanColumns,
  "on conflict (task_id, lease, number) do update set name = excluded.name, ended_at = excluded.ended_at, detail = excluded.detail",
);

export function addSpan(tree: Tree, task: TaskRow, span: Omit<SpanRow, "taskId" | "lease" | "agent">): void {
  const row = { ...span, taskId: task.id, lease: task.lastLease, agent: task.agent };
  tree.write(putSpan(row));
  if (row.endedAt !== null) tree.outbox.spans.push({ task, span: row });
}

export interface LeaseEnd extends Pick<SpanDetail, "handoff"> {
  outcome: RunEnd;
  error?: Failure;
  /** Default: now. */
  at?: string;
}

export function addRunSpan(tree: Tree, task: TaskRow, lease: LeaseRow, { at = tree.now, ...end }: LeaseEnd): void {
  const detail = { ...end, attempt: task.attempts, workerId: lease.workerId, dueAt: lease.dueAt };
  addSpan(tree, task, { number: 0, kind: "run", name: task.agent, startedAt: lease.claimedAt, endedAt: at, detail });
}

/** A moment in a task's life that is counted. */
export interface Milestone {
  type: "submitted" | "first-token" | "ended";
  task: TaskRow;
  /** Since the request, or since a person last let the task go on: the time that its caller has waited. */
  waitedMs: number;
}

export function addMilestone(tree: Tree, task: TaskRow, type: Milestone["type"]): void {
  tree.outbox.milestones.push({ type, task, waitedMs: -tree.until(task.resumedAt ?? task.createdAt) });
}
