import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { isFinal } from "../../sdk/client/schemas.ts";
import { audit, readStored, type Violation } from "./audit.ts";
import { persist, planJobs, play, type Job } from "./caller.ts";
import { LEASE_MS, startCluster, type Cluster } from "./cluster.ts";
import { faults } from "./faults.ts";
import { startOutsideService, type OutsideService } from "./outside-service.ts";
import { seededRandom } from "./random.ts";
import { startWebhookReceiver, type WebhookReceiver } from "./webhook-receiver.ts";

/** Each fault comes in the middle of its own wave of tasks, which arrive this far apart. */
const ARRIVAL_MS = 40;
/** Longer than the longest delay between retries. If no task moves for this long, those still open are lost. */
const STALL_MS = 45_000;
/** Tasks that go round in circles do move. If none ends for this long, they are lost too. */
const LOOPING_MS = 120_000;
const AUDIT_MS = 10_000;

export interface DrillOptions {
  tasks: number;
  seed: string;
  progress(this: void, line: string): void;
  /** Ends the drill early. Its processes and files are still cleared away. */
  signal: AbortSignal;
}

export interface DrillReport extends Record<Violation["kind"], number> {
  seed: string;
  accepted: number;
  finished: number;
  /** In the order that they were injected. */
  faults: string[];
  /** Null if no killed worker held a task. */
  recoveryMsP95: number | null;
  leaseMs: number;
  /** Each violation in words. The drill has passed if there is none. */
  violations: string[];
}

export async function runDrill(options: DrillOptions): Promise<DrillReport> {
  const cleanUp: (() => unknown)[] = [];
  const violations: Violation[] = [];
  const problem = (detail: string): void => void violations.push({ kind: "wrongResults", detail });
  try {
    options.progress("Starting Postgres, Redis, 2 gateways, 3 workers and 2 tool services");
    const cluster = await startCluster(cleanUp, problem);
    const outside = await startOutsideService();
    cleanUp.push(() => outside.close());
    const receiver = await startWebhookReceiver();
    cleanUp.push(() => receiver.close());

    const jobs = planJobs(seededRandom(`${options.seed}/tasks`), options.tasks, receiver.url);
    const { injected, recoveriesMs } = await storm(options, cluster, outside, jobs, problem);
    await untilPosted(receiver, jobs, options.signal);
    options.progress("Auditing");
    violations.push(...(await auditAll(cluster, outside, receiver, jobs)));

    const count = (kind: Violation["kind"]): number => violations.filter((violation) => violation.kind === kind).length;
    const accepted = jobs.filter(({ taskId }) => taskId !== undefined).length;
    const p95 = recoveriesMs.toSorted((a, b) => a - b)[Math.ceil(0.95 * recoveriesMs.length) - 1];
    return {
      seed: options.seed,
      accepted,
      finished: accepted - count("lost"),
      lost: count("lost"),
      duplicateEffects: count("duplicateEffects"),
      streamGaps: count("streamGaps"),
      wrongResults: count("wrongResults"),
      webhookGaps: count("webhookGaps"),
      faults: injected,
      recoveryMsP95: p95 === undefined ? null : Math.round(p95),
      leaseMs: LEASE_MS,
      violations: violations.map(({ detail }) => detail),
    };
  } finally {
    for (const undo of cleanUp.toReversed()) await undo();
  }
}

/** Sends the tasks and injects the faults, then waits until the tasks have ended or stopped moving. */
async function storm(
  { seed, progress, signal }: DrillOptions,
  cluster: Cluster,
  outside: OutsideService,
  jobs: Job[],
  problem: (detail: string) => void,
): Promise<{ injected: string[]; recoveriesMs: number[] }> {
  const callers = new AbortController();
  setMaxListeners(0, callers.signal);
  let done = 0;
  let lastEndAt = performance.now();
  const send = async (wave: Job[]): Promise<void> => {
    for (const job of wave) {
      void play(job, cluster.client, outside, callers.signal)
        .catch(
          (error: unknown) => callers.signal.aborted || problem(`${job.script.label}: its caller got ${String(error)}`),
        )
        .finally(() => {
          done++;
          lastEndAt = performance.now();
        });
      await sleep(ARRIVAL_MS, undefined, { signal });
    }
  };

  const order = seededRandom(`${seed}/faults`).shuffle(faults);
  const scene = { cluster, random: seededRandom(`${seed}/victims`), recoveriesMs: [], progress };
  const share = (waves: number): number => Math.round((jobs.length * waves) / order.length);
  try {
    for (const [index, fault] of order.entries()) {
      await send(jobs.slice(share(index), share(index + 0.6)));
      signal.throwIfAborted();
      progress(`${done} of ${jobs.length} tasks ended. Fault ${index + 1} of ${order.length}: ${fault.name}`);
      await Promise.all([fault.inject(scene), send(jobs.slice(share(index + 0.6), share(index + 1)))]);
    }
    progress(`${done} of ${jobs.length} tasks ended. Waiting for the rest`);
    await untilStill(
      () => done === jobs.length || performance.now() - lastEndAt > LOOPING_MS,
      () => jobs.reduce((sum, { events }) => sum + events.length, 0),
      signal,
    );
  } finally {
    callers.abort();
  }
  for (const { taskId, script } of jobs) if (taskId === undefined) problem(`${script.label} was never accepted`);
  return { injected: order.map(({ name }) => name), recoveriesMs: scene.recoveriesMs };
}

/** Waits for the final webhook of each task whose caller saw it end. */
function untilPosted({ posts }: WebhookReceiver, jobs: Job[], signal: AbortSignal): Promise<void> {
  const ended = jobs.filter(({ events }) => events.at(-1)?.type === "done");
  return untilStill(
    () => ended.every(({ taskId = "" }) => posts.get(taskId)?.some(({ task }) => task && isFinal(task.state))),
    () => [...posts.values()].flat().length,
    signal,
  );
}

async function untilStill(finished: () => boolean, movement: () => number, signal: AbortSignal): Promise<void> {
  let last = { seen: -1, at: performance.now() };
  while (!finished() && performance.now() - last.at < STALL_MS) {
    await sleep(100, undefined, { signal });
    const seen = movement();
    if (seen !== last.seen) last = { seen, at: performance.now() };
  }
}

async function auditAll(
  { client, query }: Cluster,
  outside: OutsideService,
  receiver: WebhookReceiver,
  jobs: Job[],
): Promise<Violation[]> {
  const written = await query<{ label: string }>("select label from drill_effects");
  const effects = new Map<string, number>();
  for (const label of [...written.map((row) => row.label), ...outside.effects])
    effects.set(label, (effects.get(label) ?? 0) + 1);

  const violations: Violation[] = [];
  for (const job of jobs) {
    const { taskId } = job;
    if (taskId === undefined) continue;
    const stored = await persist(() => readStored(client, taskId), AbortSignal.timeout(AUDIT_MS));
    violations.push(...audit(job, stored, effects, receiver.posts.get(taskId) ?? []));
  }
  return violations;
}
