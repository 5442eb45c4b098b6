import type { Failure, Usage } from "../../../sdk/client/schemas.ts";
import type { Handoff } from "../../../sdk/context.ts";
import type { PendingRow } from "../../db/index.ts";
import { LeaseLost } from "../../errors.ts";
import { countCost, payFor } from "../model/budgets.ts";
import { afterError, afterMisfit, afterOutage, endLease, type Misfit } from "../model/failed-runs.ts";
import { addMilestone, addSpan, type LeaseEnd } from "../model/spans.ts";
import { dropLease, endTask, schedule, type Ending } from "../model/state-machine.ts";
import type { Calls, CallSpan, LeaseRow, TaskRef, TaskRow } from "../model/task.ts";
import type { NewEvent, Tree } from "../model/tree.ts";
import { addUsage, toNanos, type ModelReply } from "../model/usage.ts";
import { handOver, pauseTask, type Pause } from "../model/waits.ts";
import { enterReply, putArtifact } from "../model/writes.ts";
import type { TaskStore } from "../store/store.ts";

/** What a run has done since its last write. */
export interface Progress {
  events: NewEvent[];
  usage: Usage | null;
  /** Those that `usage` counts. */
  replies?: ModelReply[];
  /** Checkpoints and steps. */
  rows: PendingRow[];
  spans?: CallSpan[];
  /** Calls that the run will make once they are paid for. A negative number gives back one that was not served. */
  charges?: Calls | undefined;
}

/** How a run ends. */
export type RunOutcome =
  | ({ type: "end" } & Ending)
  | ({ type: "pause" } & Pause)
  | ({ type: "handoff"; to: string } & Omit<Handoff, "from">)
  | { type: "error"; error: Failure }
  | { type: "outage"; error: Failure; retryAfterMs?: number }
  | ({ type: "hold" } & Misfit)
  /** The worker is stopping, and another takes over at no cost to the task. */
  | { type: "release" };

/**
 * The one way in which a run writes. It rejects with `LeaseLost`, having changed nothing, unless the lease stands. It
 * also does so if a budget could not pay the charges, which has ended the task.
 */
export async function writeRun(
  store: TaskStore,
  ref: TaskRef,
  leaseNumber: number,
  progress: Progress,
  outcome?: RunOutcome,
): Promise<void> {
  const write = (tree: Tree): boolean => {
    const task = tree.openTask(ref.id);
    const lease = tree.leases.get(ref.id);
    // A worker that froze may wake after its task has been given to another, and must write nothing. A tool's write is
    // fenced in the same way by the trigger `check_effect`.
    if (!task || lease?.number !== leaseNumber) throw new LeaseLost(ref.id);
    addProgress(tree, task, progress);
    if (progress.charges && !payFor(tree, task, progress.charges)) return false;
    if (outcome) endRun(tree, task, lease, outcome);
    return true;
  };
  const paid = await store.change(ref, write, "progress");
  if (!paid) throw new LeaseLost(ref.id);
}

export function addProgress(tree: Tree, task: TaskRow, progress: Progress): void {
  const { events, usage, replies = [], rows, spans = [] } = progress;
  const artifacts = new Map<string, PendingRow>();
  for (const event of events) {
    const eventId = tree.emit(task, event);
    if (event.type === "token" && task.firstTokenAt === null) {
      tree.update(task, { firstTokenAt: tree.now });
      addMilestone(tree, task, "first-token");
    }
    if (event.type !== "artifact") continue;
    const { artifact } = event.data;
    const { tenant } = task;
    artifacts.set(artifact.name, putArtifact({ taskId: task.id, name: artifact.name, tenant, eventId, artifact }));
  }
  for (const row of [...artifacts.values(), ...rows]) tree.write(row);
  for (const span of spans) addSpan(tree, task, span);
  if (!usage) return;
  for (const owner of tree.lineage(task.id)) tree.update(owner, { usage: addUsage(owner.usage, usage) });
  countCost(tree, task, usage.costUsd);
  for (const { costUsd, ...reply } of replies) {
    const nanoUsd = costUsd === null ? null : toNanos(costUsd);
    tree.write(enterReply({ ...reply, taskId: task.id, agent: task.agent, nanoUsd }));
  }
}

function endRun(tree: Tree, task: TaskRow, lease: LeaseRow, outcome: RunOutcome): void {
  if (outcome.type === "hold") dropLease(tree, task, leaseEnd(outcome));
  else endLease(tree, task, lease, leaseEnd(outcome));
  switch (outcome.type) {
    case "end":
      return endTask(tree, task, outcome);
    case "pause":
      return pauseTask(tree, task, outcome);
    case "handoff":
      return handOver(tree, task, outcome.to, { note: outcome.note, answers: outcome.answers });
    case "error":
      return afterError(tree, task, lease, outcome.error);
    case "outage":
      return afterOutage(tree, task, lease, outcome.error, outcome.retryAfterMs);
    case "hold":
      return afterMisfit(tree, task, outcome);
    case "release":
      return schedule(tree, task);
  }
}

function leaseEnd(outcome: RunOutcome): LeaseEnd {
  switch (outcome.type) {
    case "end":
      return { outcome: outcome.state, error: outcome.error };
    case "pause":
      return { outcome: "paused" };
    case "handoff":
      return { outcome: "handed-off", handoff: { to: outcome.to, note: outcome.note } };
    case "hold":
      return { outcome: "held", error: outcome.error };
    case "release":
      return { outcome: "released" };
    default:
      return { outcome: outcome.type, error: outcome.error };
  }
}
