import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Agent, StoreOptions } from "../../../sdk/index.ts";
import { codeOf, isRemote } from "../../../shared/agents/index.ts";
import type { Backend } from "../../../shared/backend.ts";
import type { Queryable } from "../../../shared/db/index.ts";
import type { Log } from "../../../shared/log.ts";
import { consume, onInterrupted, showPresence } from "../../../shared/queue/index.ts";
import type { Settings } from "../../../shared/settings/index.ts";
import { catchStrays } from "../../../shared/strays.ts";
import { claimTask, type RunOutcome, type TaskRef } from "../../../shared/tasks/index.ts";
import type { LocalExchange } from "../../../shared/tools/index.ts";
import { liveDependencies, prepareAgent } from "../forms/prepare-agent.ts";
import { createDownloader } from "../models/files/fetch-file.ts";
import { joinRemoteAgent, type Joined } from "../remote/join.ts";
import { runTask, termsOf } from "../run/run-task.ts";
import type { Run, Runtime } from "../run/run.ts";
import { createToolClient } from "../tools/tool-client.ts";
import { keepLeases, type HeldLease } from "./lease-keeper.ts";
import { lineKeeper } from "./line-keeper.ts";

const DEFAULT_CONCURRENCY = 100;
/** How long the last writes of released runs may take. Past it, their leases expire instead. */
const RELEASE_MS = 2_000;

export interface WorkerOptions {
  /** Of the versions that share a name, the first takes new tasks and sets the limits of their queue. */
  agents: Agent[];
  build: string;
  /** The most runs at once, over all agents. */
  concurrency?: number | undefined;
  /** Its URL, or the way to one in this process. */
  toolService: string | LocalExchange;
  storeOptions?: StoreOptions | undefined;
}

/** Consumes the queue of each agent. A free slot takes a job, claims its task and runs it. */
export async function startAgentWorker(
  settings: Settings,
  log: Log,
  { db, store, registry }: Backend,
  { agents, build, concurrency = DEFAULT_CONCURRENCY, toolService, storeOptions }: WorkerOptions,
): Promise<{ stop(): Promise<void> }> {
  const id = randomUUID();
  const tools = createToolClient(toolService, settings.toolsToken);
  const download = createDownloader(settings.allowHosts);
  const runtime = {
    store,
    registry,
    settings,
    log,
    tools,
    download,
    build,
    advanceLine: lineKeeper({ db, store }, log),
  };
  const runs = createRuns(runtime, db, id, storeOptions);
  const joined = new Map<Agent, Joined>(
    agents.filter(isRemote).map((agent) => [agent, joinRemoteAgent(agent, db, log)]),
  );
  const served = agents.map((agent) => joined.get(agent)?.agent ?? agent);
  const current = served.filter((agent) => served.find(({ name }) => name === agent.name) === agent);
  // Before anything is opened, since building a user's graph can fail.
  const subscriptions = current.map((agent) => ({
    queue: agent.name,
    concurrency: agent.concurrency,
    rateLimit: agent.rateLimit,
    handle: runs.serve(served.filter(({ name }) => name === agent.name)),
  }));

  const code = agents.map((agent) => codeOf(agent, build));
  const leases = await keepLeases(settings, log, {
    held: runs.held,
    status: () => ({ id, code, concurrency, running: runs.held().length }),
  });
  const duties = await Promise.all(Array.from(joined.values(), (remote) => remote.startDuties()));
  const stopCatching = catchStrays(log);
  const leave = showPresence(settings.redisUrl, log, id);
  const stopListening = onInterrupted(settings.redisUrl, log, runs.interrupt);
  const consumer = consume(settings.redisUrl, log, concurrency, subscriptions);

  return {
    async stop() {
      await consumer.stop(runs.drain(settings.drainMs));
      stopListening();
      leave();
      await Promise.all([leases.stop(), tools.close(), ...duties.map((duty) => duty.stop())]);
      stopCatching();
    },
  };
}

interface HeldRun extends HeldLease {
  end(outcome: RunOutcome | null): void;
}

/** A worker's runs, across all its agents. */
interface Runs {
  /** Gives the way to run an agent's jobs. */
  serve(versions: Agent[]): (task: TaskRef, jobId: string) => Promise<void>;
  held(this: void): HeldLease[];
  /** Ends the run of a task that was ended elsewhere. */
  interrupt(this: void, taskId: string): void;
  /** Gives the runs `graceMs` to finish, and releases the rest to other workers. */
  drain(graceMs: number): Promise<void>;
}

function createRuns(runtime: Runtime, db: Queryable, workerId: string, storeOptions?: StoreOptions): Runs {
  const dependencies = liveDependencies(db, runtime, storeOptions);
  const held = new Set<HeldRun>();
  const working = new Set<Promise<void>>();
  let releasing = false;
  /**
   * The job whose task was running when earlier workers crashed. A worker runs only one such at a time, so that the
   * next crash tells the task that kills workers from those that only died beside it.
   */
  let crashProneJob: object | undefined;

  function serve(agents: Agent[]): ReturnType<Runs["serve"]> {
    const prepared = new Map(
      agents.map((agent) => [termsOf(agent, runtime.build), { agent, execute: prepareAgent(agent, dependencies) }]),
    );
    const claimant = { workerId, versions: [...prepared.keys()], leaseMs: runtime.settings.leaseMs };

    async function claimAndRun(task: TaskRef, jobId: string): Promise<void> {
      const job = {};
      let run: Run | undefined;
      let own: HeldRun | undefined;
      try {
        const claim = await claimTask(runtime.store, task, {
          ...claimant,
          jobId,
          admitSuspect: () => (crashProneJob ??= job) === job,
        });
        const code = claim && prepared.get(claim.terms);
        if (!code) return;
        own = {
          taskId: task.id,
          number: claim.lease,
          lost: () => run?.end(null),
          end: (outcome) => run?.end(outcome),
        };
        held.add(own);
        const started = (begun: Run): void => {
          run = begun;
          if (releasing) run.end({ type: "release" });
        };
        await runTask(runtime, db, { ...code, claim, started });
      } finally {
        if (own) held.delete(own);
        if (crashProneJob === job) crashProneJob = undefined;
      }
    }

    return (task, jobId) => {
      const work = claimAndRun(task, jobId);
      working.add(work);
      return work.finally(() => working.delete(work));
    };
  }

  async function finishedWithin(ms: number): Promise<void> {
    const done = new AbortController();
    await Promise.race([Promise.allSettled(working), sleep(ms, undefined, { signal: done.signal }).catch(() => {})]);
    done.abort();
  }

  return {
    serve,
    held: () => [...held],
    interrupt(taskId) {
      for (const own of held) if (own.taskId === taskId) own.lost();
    },
    async drain(graceMs) {
      await finishedWithin(graceMs);
      releasing = true;
      for (const own of held) own.end({ type: "release" });
      await finishedWithin(RELEASE_MS);
    },
  };
}
