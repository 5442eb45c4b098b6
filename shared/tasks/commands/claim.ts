import type { Budget } from "../../../sdk/agent.ts";
import type { Message, Metadata } from "../../../sdk/client/schemas.ts";
import type { AgentCode } from "../../agents/index.ts";
import { openAccounts, type RunBudget } from "../model/budgets.ts";
import { SUSPECT_CRASHES } from "../model/failed-runs.ts";
import { hold, schedule, startRun } from "../model/state-machine.ts";
import type { LeaseRow, TaskRef, TaskRow } from "../model/task.ts";
import type { Tree } from "../model/tree.ts";
import type { TaskStore } from "../store/store.ts";

const SUSPECT_DELAY_MS = 500;
const OTHER_VERSION_DELAY_MS = 50;

/** One version of an agent that a worker can run, with its limits. */
export interface Terms extends AgentCode {
  attempts: number;
  deadlineMs: number;
  budget?: Budget | undefined;
}

export interface Claimant {
  workerId: string;
  jobId: string;
  /** Of one agent. The first takes new tasks. */
  versions: Terms[];
  leaseMs: number;
  /** Whether the worker can take this suspect, having no other. It may be asked more than once. */
  admitSuspect(): boolean;
}

export interface Claim {
  task: TaskRow;
  input: Message;
  metadata: Metadata;
  lease: number;
  /** The code that is to run it. */
  terms: Terms;
  /** The version that it last ran on. */
  earlierVersion: string | null;
  /** What is left of the deadline. */
  timeLeftMs: number;
  /** Null unless a budget covers the task, so that its calls must be paid for. */
  budget: RunBudget | null;
  /** Whether any earlier run can have stored something under the task's scope. */
  resumed: boolean;
}

/** Takes a new lease on a task. Resolves with null if there is nothing to do, as for a duplicate or outdated job. */
export function claimTask(store: TaskStore, ref: TaskRef, claimant: Claimant): Promise<Claim | null> {
  return store.change(
    ref,
    (tree) => {
      const task = tree.openTask(ref.id);
      if (!task || task.jobId === null || task.agent !== claimant.versions[0]?.agent) return null;
      if (task.phase === "delayed" && task.jobId !== claimant.jobId) return null;
      // The agent was paused after this job was fetched. Recovery finds that the task's job is gone, and adds another.
      if (tree.pausedAgents.includes(task.agent)) return null;
      const { input, metadata, liveCode } = tree.factsForClaim(task);
      const terms = chooseCode(task, claimant.versions, liveCode);
      if (terms === "nowhere") {
        hold(tree, task);
        return null;
      }
      if (terms === "elsewhere") return passOn(tree, task, OTHER_VERSION_DELAY_MS);
      if (task.crashes >= SUSPECT_CRASHES && !claimant.admitSuspect()) return passOn(tree, task, SUSPECT_DELAY_MS);

      const earlierVersion = task.agentVersion;
      const isFirstRun = task.lastLease === 0;
      const timeLeftMs = terms.deadlineMs - task.spentMs;
      const lease: LeaseRow = {
        taskId: task.id,
        number: task.lastLease + 1,
        workerId: claimant.workerId,
        build: terms.build,
        maxAttempts: terms.attempts,
        dueAt: task.dueAt ?? tree.now,
        claimedAt: tree.now,
        renewedAt: tree.now,
        expiresAt: tree.after(claimant.leaseMs),
        deadlineAt: tree.after(timeLeftMs),
      };
      startRun(tree, task, lease);
      tree.update(task, {
        agentVersion: terms.version,
        attempts: task.failures + task.crashes + 1,
        historyEnd: task.historyEnd ?? (task === tree.root ? tree.turns : 0),
      });
      if (isFirstRun && task === tree.root) tree.record({ ...input, kind: "request", agent: task.agent });
      const budget = openAccounts(tree, task, terms.budget);
      return {
        task,
        input,
        metadata,
        lease: lease.number,
        terms,
        earlierVersion,
        timeLeftMs,
        budget,
        resumed: !isFirstRun || tree.root.retryOf !== null,
      };
    },
    "claim",
  );
}

/** An agent's workers share one queue, so a task that is for another of them goes back into it. */
function passOn(tree: Tree, task: TaskRow, delayMs: number): null {
  schedule(tree, task, Math.round(delayMs * (1 + Math.random())));
  return null;
}

/**
 * A task stays on its version while any live worker has that, and otherwise tries the claimant's versions in order.
 * Code that was found not to fit is never tried again.
 */
function chooseCode<Code extends AgentCode>(
  task: TaskRow,
  own: Code[],
  live: AgentCode[],
): Code | "elsewhere" | "nowhere" {
  const mayFit = ({ build }: AgentCode): boolean => !task.misfits.includes(build);
  const isCurrent = ({ version }: AgentCode): boolean => version === task.agentVersion;
  const here = own.filter(mayFit);
  const anywhere = live.filter(mayFit);
  const chosen = here.find(isCurrent) ?? (anywhere.some(isCurrent) ? undefined : here[0]);
  return chosen ?? (anywhere.length > 0 ? "elsewhere" : "nowhere");
}
