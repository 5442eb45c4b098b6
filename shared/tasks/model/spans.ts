import type { Failure } from "../../../sdk/client/schemas.ts";
import type { RunEnd } from "../../../sdk/client/traces.ts";
import type { LeaseRow, SpanDetail, SpanRow, TaskRow } from "./task.ts";
import type { Milestone, Tree } from "./tree.ts";
import { putSpan } from "./writes.ts";

// Spans are written with the changes that they describe, so a trace costs no commit of its own.

export const CUT_OFF: Failure = { code: "cut_off", message: "The run ended before this call did" };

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

export function addMilestone(tree: Tree, task: TaskRow, type: Milestone["type"]): void {
  tree.outbox.milestones.push({ type, task, waitedMs: -tree.until(task.resumedAt ?? task.createdAt) });
}
