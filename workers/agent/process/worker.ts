import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import type { Agent } from "../../../sdk/index.ts";
import { codeOf, isRemote } from "../../../shared/agents/index.ts";
import type { Backend } from "../../../shared/backend.ts";
import type { Queryable } from "../../../shared/db/index.ts";
import type { Log } from "../../../shared/log.ts";
import { consume, onInterrupted } from "../../../shared/queue/index.ts";
import type { Settings } from "../../../shared/settings/index.ts";
import { catchStrays } from "../../../shared/strays.ts";
import { claimTask, type RunOutcome, type TaskRef } from "../../../shared/tasks/index.ts";
import { liveDependencies, prepareAgent } from "../forms/prepare-agent.ts";
import { createDownloader } from "../models/files/fetch-file.ts";
import { joinRemoteAgent, type Joined } from "../remote/join.ts";
import { runTask, termsOf } from "../run/run-task.ts";
import type { Run, Runtime } from "../run/run.ts";
import { createToolClient } from "../tools/tool-client.ts";
import { keepLeases, type HeldLease } from "./lease-keeper.ts";

const DEFAULT_CONCURRENCY = 100;
/** How long the last writes of released runs may take. Past it, their leases expire instead. */
const RELEASE_MS = 2_000;

export interface WorkerOptions {
  /** Of the versions that share a name, the first takes new tasks and sets the limits of their queue. */
  agents: Agent[];
  build: string;
  /** The most runs at once, over all agents. */
  concurrency?: number | undefined;
  toolsUrl: string;
}

/** Consumes the queue of each agent. A job takes a slot, claims its task and runs it. */
export async function startAgentWorker(
  settings: Settings,
  log: Log,
  { db, store, registry }: Backend,
  { agents, build, concurrency = DEFAULT_CONCURRENCY, toolsUrl }: WorkerOptions,
): Promise<{ stop(): Promise<void> }> {
  const id = randomUUID();
  const tools = createToolClient(toolsUrl, settings.toolsToken);
  const runtime = { store, registry, settings, log, tools, download: createDownloader(settings.allowHosts), build };
  const slots = createSlots(runtime, db, id, concurrency);
  const joined = new Map<Agent, Joined>(
    agents.filter(isRemote).map((agent) => [agent, joinRemoteAgent(agent, db, log)]),
  );
  const served = agents.map((agent) => joined.get(agent)?.agent ?? agent);
  const current = served.filter((agent) => served.find(({ name }) => name === agent.name) === agent);
  // Before anything is opened, since building a user's graph can fail.
  const subscriptions = current.map((agent) => ({
    queue: agent.name,
    concurrency: Math.min(concurrency, agent.concurrency ?? concurrency),
    rateLimit: agent.rateLimit,
    handle: slots.serve(served.filter(({ name }) => name === agent.name)),
  }));

  const code = agents.map((agent) => codeOf(agent, build));
  const leases = await keepLeases(settings, log, {
    held: slots.held,
    status: () => ({ id, code, concurrency, running: slots.held().length }),
  });
  const duties = await Promise.all(Array.from(joined.values(), (remote) => remote.startDuties()));
  const stopCatching = catchStrays(log);
  const stopListening = onInterrupted(settings.redisUrl, log, slots.interrupt);
  const consumer = consume(settings.redisUrl, log, subscriptions);

  return {
    async stop() {
      await consumer.stop(slots.drain(settings.drainMs));
      stopListening();
      await Promise.all([leases.stop(), tools.close(), ...duties.map((duty) => duty.stop())]);
      stopCatching();
    },
  };
}

interface Slot extends HeldLease {
  end(outcome: RunOutcome | null): void;
}

/** A worker's runs, across all its agents. */
interface Slots {
  /** Gives the way to run an agent's jobs. That resolves with false if the worker is stopping, and took nothing. */
  serve(versions: Agent[]): (task: TaskRef, jobId: string) => Promise<boolean>;
  held(this: void): HeldLease[];
  /** Ends the run of a task that was ended elsewhere. */
  interrupt(this: void, taskId: string): void;
  /** Takes no more, gives the runs `graceMs` to finish, and releases the rest to other workers. */
  drain(graceMs: number): Promise<void>;
}

function createSlots(runtime: Runtime, db: Queryable, workerId: string, concurrency: number): Slots {
  const dependencies = liveDependencies(db, runtime);
  const limit = pLimit(concurrency);
  const slots = new Set<Slot>();
  const working = new Set<Promise<void>>();
  let state: "serving" | "draining" | "releasing" = "serving";
  /**
   * The job whose task was running when earlier workers crashed. A worker runs only one such at a time, so that the
   * next crash tells the task that kills workers from those that only died beside it.
   */
  let crashProneJob: object | undefined;

  function serve(agents: Agent[]): ReturnType<Slots["serve"]> {
    const prepared = new Map(
      agents.map((agent) => [termsOf(agent, runtime.build), { agent, execute: prepareAgent(agent, dependencies) }]),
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
          admitSuspect: () => (crashProneJob ??= job) === job,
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
        await runTask(runtime, db, { ...code, claim, started });
      } finally {
        if (slot) slots.delete(slot);
        if (crashProneJob === job) crashProneJob = undefined;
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
