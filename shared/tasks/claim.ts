import type { Budget } from "../../sdk/agent.ts";
import type { Message } from "../../sdk/client/schemas.ts";
import { openAccounts } from "./budgets.ts";
import type { LeaseRow, TaskRef, TaskRow } from "./rows.ts";
import { schedule } from "./state-machine.ts";
import type { TaskStore } from "./store.ts";
import { insertLease } from "./tables.ts";

/** A task that has been in this many crashes runs apart from others like it, so that the guilty one can be told. */
export const SUSPECT_CRASHES = 2;
const SUSPECT_DELAY_MS = 500;

export interface Claimant {
  workerId: string;
  jobId: string;
  agent: string;
  version: string;
  attempts: number;
  deadlineMs: number;
  leaseMs: number;
  budget?: Budget | undefined;
  /** Whether the worker can take this suspect, having no other. It may be asked more than once. */
  admitSuspect(): boolean;
}

export interface Claim {
  task: TaskRow;
  input: Message;
  lease: number;
  /** What is left of the deadline. */
  timeLeftMs: number;
  /** Null unless a budget covers the task, so that its calls must be paid for. */
  budget: { timeLeftMs: number } | null;
  /** Whether any earlier run can have stored something under the task's scope. */
  resumed: boolean;
}

/** Takes a new lease on a task. Resolves with null if there is nothing to do, as for a duplicate or outdated job. */
export function claimTask(store: TaskStore, ref: TaskRef, claimant: Claimant): Promise<Claim | null> {
  return store.change(
    ref,
    (tree) => {
      const task = tree.openTask();
      const { input } = tree;
      if (!task || !input || task.jobId === null || task.agent !== claimant.agent) return null;
      if (task.phase === "delayed" && task.jobId !== claimant.jobId) return null;
      // The job is used up, and recovery sends another.
      if (tree.pausedAgents.includes(task.agent)) return null;
      if (task.crashes >= SUSPECT_CRASHES && !claimant.admitSuspect()) {
        schedule(tree, task, Math.round(SUSPECT_DELAY_MS * (1 + Math.random())));
        return null;
      }

      const isFirstRun = task.lastLease === 0;
      const timeLeftMs = claimant.deadlineMs - task.spentMs;
      const lease: LeaseRow = {
        taskId: task.id,
        number: task.lastLease + 1,
        workerId: claimant.workerId,
        maxAttempts: claimant.attempts,
        dueAt: task.dueAt ?? tree.now,
        claimedAt: tree.now,
        renewedAt: tree.now,
        expiresAt: tree.after(claimant.leaseMs),
        deadlineAt: tree.after(timeLeftMs),
      };
      tree.leases.set(task.id, lease);
      tree.write(insertLease(lease));
      tree.update(task, {
        phase: "running",
        jobId: null,
        dueAt: null,
        lastLease: lease.number,
        agentVersion: claimant.version,
        attempts: task.failures + task.crashes + 1,
        historyEnd: task.historyEnd ?? (task === tree.root ? tree.turns : 0),
      });
      if (isFirstRun && task === tree.root) tree.record({ ...input, kind: "request", agent: task.agent });
      const budget = openAccounts(tree, task, claimant.budget);
      return {
        task,
        input,
        lease: lease.number,
        timeLeftMs,
        budget,
        resumed: !isFirstRun || tree.root.retryOf !== null,
      };
    },
    { withInput: true },
  );
}
