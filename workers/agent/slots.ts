import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import type { Agent } from "../../sdk/index.ts";
import { codeOf } from "../../shared/agents/index.ts";
import { claimTask, type RunOutcome, type TaskRef, type Terms } from "../../shared/tasks/index.ts";
import { prepareAgent } from "./forms/prepare-agent.ts";
import type { HeldLease } from "./lease-keeper.ts";
import { runTask } from "./run-task.ts";
import type { Run } from "./run.ts";
import type { Runtime } from "./runtime.ts";

const DEFAULT_ATTEMPTS = 3;
const DEFAULT_DEADLINE_MS = 15 * 60_000;
/** How long the last writes of released runs may take. Past it, their leases expire instead. */
const RELEASE_MS = 2_000;

interface Slot extends HeldLease {
  end(outcome: RunOutcome | null): void;
}

/** A worker's runs, across all its agents. */
export interface Slots {
  /** Gives the way to run an agent's jobs. That resolves with false if the worker is stopping, and took nothing. */
  serve(versions: Agent[]): (task: TaskRef, jobId: string) => Promise<boolean>;
  held(this: void): HeldLease[];
  /** Ends the run of a task that was ended elsewhere. */
  interrupt(this: void, taskId: string): void;
  /** Takes no more, gives the runs `graceMs` to finish, and releases the rest to other workers. */
  drain(graceMs: number): Promise<void>;
}

export function termsOf(agent: Agent, build: string): Terms {
  const { attempts = DEFAULT_ATTEMPTS, deadlineMs = DEFAULT_DEADLINE_MS, budget } = agent;
  return { ...codeOf(agent, build), attempts, deadlineMs, budget };
}

export function createSlots(runtime: Runtime, workerId: string, concurrency: number): Slots {
  const limit = pLimit(concurrency);
  const slots = new Set<Slot>();
  const working = new Set<Promise<void>>();
  let state: "serving" | "draining" | "releasing" = "serving";
  /** The job whose task has been in crashes before. One such runs at a time. */
  let suspect: object | undefined;

  function serve(agents: Agent[]): ReturnType<Slots["serve"]> {
    const prepared = new Map(
      agents.map((agent) => [termsOf(agent, runtime.build), { agent, execute: prepareAgent(agent, runtime) }]),
    );
    const claimant = { workerId, versions: [...prepared.keys()], leaseMs: runtime.settings.leaseMs };

    async function claimAndRun(task: TaskRef, jobId: string): Promise<void> {
      const job = {};
      let run: Run | undefined;
      let slot: Slot | undefined;
      try {
        const claim = await claimTask(runtime.store, task, {
          ...claimant,
          jobId,
          admitSuspect: () => (suspect ??= job) === job,
        });
        const code = claim && prepared.get(claim.terms);
        if (!code) return;
        slot = {
          taskId: task.id,
          number: claim.lease,
          lost: () => run?.end(null),
          end: (outcome) => run?.end(outcome),
        };
        slots.add(slot);
        const started = (begun: Run): void => {
          run = begun;
          if (state === "releasing") run.end({ type: "release" });
        };
        await runTask(runtime, { ...code, claim, started });
      } finally {
        if (slot) slots.delete(slot);
        if (suspect === job) suspect = undefined;
      }
    }

    return (task, jobId) =>
      limit(async () => {
        if (state !== "serving") return false;
        const work = claimAndRun(task, jobId);
        working.add(work);
        await work.finally(() => working.delete(work));
        return true;
      });
  }

  async function finishedWithin(ms: number): Promise<void> {
    const done = new AbortController();
    await Promise.race([Promise.allSettled(working), sleep(ms, undefined, { signal: done.signal }).catch(() => {})]);
    done.abort();
  }

  return {
    serve,
    held: () => [...slots],
    interrupt(taskId) {
      for (const slot of slots) if (slot.taskId === taskId) slot.lost();
    },
    async drain(graceMs) {
      state = "draining";
      // Jobs that were waiting for a slot go back to their queues now.
      limit.concurrency = Infinity;
      await finishedWithin(graceMs);
      state = "releasing";
      for (const slot of slots) slot.end({ type: "release" });
      await finishedWithin(RELEASE_MS);
    },
  };
}
