import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { isFinal } from "../../sdk/client/schemas.ts";
import { audit, groupEffects, readStored, type Evidence, type Violation } from "./audit.ts";
import { clearInbox, persist, planJobs, play, sendSignal, type Job } from "./caller.ts";
import { LEASE_MS, startCluster, type Cluster } from "./cluster.ts";
import { faults } from "./faults.ts";
import { startOutsideService, type OutsideService } from "./outside-service.ts";
import { seededRandom } from "./random.ts";
import { allSteps } from "./script.ts";
import { untilDoneOrStalled } from "./stall.ts";
import { auditTicks, startTicks, stopTicks } from "./ticks.ts";
import { startWebhookReceiver, type WebhookReceiver } from "./webhook-receiver.ts";

/** Each fault comes in the middle of its own wave of tasks, which arrive this far apart. */
const ARRIVAL_MS = 40;
/**
 * A task that loops for ever keeps sending events, so it never looks stalled. If no task ends for this long, the rest
 * count as lost.
 */
const LOOPING_MS = 120_000;
const AUDIT_MS = 10_000;

export interface DrillOptions {
  tasks: number;
  seed: string;
  /** Whether each process has every role, as `taskfleet start` does. */
  together: boolean;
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
  /** Requests that the outside service acted on and did not answer. */
  repliesDropped: number;
  /** Requests that it answered with 503 and did not act on. */
  replies503: number;
  /** Races whose winner was acted on. */
  races: number;
  sleeps: number;
  ticks: number;
  /** By the tasks' steps, apart from the ticks. */
  secondDatabaseWrites: number;
  /** Of the signals that were sent at about the time of their wait's timeout. */
  signalsWon: number;
  timeoutsWon: number;
  /** Tasks that were seen waiting as `incompatible` during the deploy. */
  held: number;
  /** Null if no killed worker held a task. */
  recoveryMsP95: number | null;
  leaseMs: number;
  /** Each violation in words. The drill has passed if there is none. */
  violations: string[];
}

export async function runDrill(options: DrillOptions): Promise<DrillReport> {
  // Each server and role has a listener that ends it with this process.
  process.setMaxListeners(0);
  const cleanUp: (() => unknown)[] = [];
  const violations: Violation[] = [];
  const problem = (detail: string): void => void violations.push({ kind: "wrongResults", detail });
  try {
    const processes = options.together
      ? " and 3 processes with every role"
      : ", 2 gateways, 3 workers and 2 tool services";
    options.progress(`Starting two Postgres servers, Redis${processes}`);
    const cluster = await startCluster(cleanUp, options.together, problem);
    const outside = await startOutsideService(`${options.seed}/outside`);
    cleanUp.push(() => outside.close());
    const receiver = await startWebhookReceiver();
    cleanUp.push(() => receiver.close());

    const jobs = planJobs(seededRandom(`${options.seed}/tasks`), options.tasks, receiver.url);
    await startTicks(cluster.client);
    const { injected, recoveriesMs } = await storm(options, cluster, outside, jobs, problem);
    const ticks = await stopTicks(cluster.client, problem, options.signal);
    await untilPosted(receiver, jobs, options.signal);
    options.progress("Auditing");
    const evidence = await gatherEvidence(cluster, outside, jobs, options.signal);
    violations.push(...(await auditAll(cluster, evidence, receiver, jobs)), ...auditTicks(ticks, evidence.effects));

    const count = (kind: Violation["kind"]): number => violations.filter((violation) => violation.kind === kind).length;
    const accepted = jobs.filter(({ taskId }) => taskId !== undefined).length;
    const steps = jobs.flatMap(({ script }) => allSteps(script));
    const races = steps.filter(({ kind }) => kind === "race");
    const racing = steps.flatMap((step) => (step.kind === "signal" && step.sent === "racing" ? step.label : []));
    const wins = (winner: string): number =>
      racing.filter((label) => evidence.effects.get(`${label}/got`)?.includes(`${label}/got=${winner}`)).length;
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
      ...outside.counts,
      races: races.filter(({ label }) => evidence.effects.has(`${label}/booked`)).length,
      sleeps: steps.filter(({ kind }) => kind === "sleep").length,
      ticks: ticks.length,
      secondDatabaseWrites: steps.filter(({ kind, label }) => kind === "elsewhere" && evidence.effects.has(label))
        .length,
      signalsWon: wins("signal"),
      timeoutsWon: wins("timeout"),
      held: jobs.filter(({ deploy }) => deploy?.held).length,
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
  { seed, together, progress, signal }: DrillOptions,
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

  const order = seededRandom(`${seed}/faults`).shuffle(
    faults.filter(({ needsRolesApart }) => !(together && needsRolesApart)),
  );
  const scene = { cluster, jobs, random: seededRandom(`${seed}/victims`), recoveriesMs: [], signal, progress, problem };
  const rest = jobs.filter(({ deploy }) => !deploy);
  const share = (waves: number): number => Math.round((rest.length * waves) / order.length);
  try {
    await send(jobs.filter(({ deploy }) => deploy));
    for (const [index, fault] of order.entries()) {
      await send(rest.slice(share(index), share(index + 0.6)));
      signal.throwIfAborted();
      progress(`${done} of ${jobs.length} tasks ended. Fault ${index + 1} of ${order.length}: ${fault.name}`);
      await Promise.all([fault.inject(scene), send(rest.slice(share(index + 0.6), share(index + 1)))]);
    }
    progress(`${done} of ${jobs.length} tasks ended. Waiting for the rest`);
    await untilDoneOrStalled(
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
  return untilDoneOrStalled(
    () => ended.every(({ taskId = "" }) => posts.get(taskId)?.some(({ task }) => task && isFinal(task.state))),
    () => [...posts.values()].flat().length,
    signal,
  );
}

async function gatherEvidence(
  { client, written }: Cluster,
  outside: OutsideService,
  jobs: Job[],
  signal: AbortSignal,
): Promise<Evidence> {
  let unnoticed: string[] = [];
  // The question about a canceled task's call reaches the inbox a little after the task has ended.
  const allNoticed = async (): Promise<boolean> => {
    const asked = await clearInbox(client, outside, AbortSignal.timeout(AUDIT_MS));
    unnoticed = [...outside.unconfirmed].filter((label) => !asked.has(label));
    return unnoticed.length === 0;
  };
  await untilDoneOrStalled(allNoticed, () => unnoticed.length, signal);
  const effects = groupEffects([...(await written()), ...outside.effects]);
  const signalsTaken = new Set<string>();
  for (const label of jobs.flatMap(({ signaled }) => signaled)) {
    if ((await sendSignal(client, label, AbortSignal.timeout(AUDIT_MS))).state === "taken") signalsTaken.add(label);
  }
  return { effects, unnoticed: groupEffects(unnoticed), signalsTaken };
}

async function auditAll(
  { client }: Cluster,
  evidence: Evidence,
  receiver: WebhookReceiver,
  jobs: Job[],
): Promise<Violation[]> {
  const violations: Violation[] = [];
  for (const job of jobs) {
    const { taskId } = job;
    if (taskId === undefined) continue;
    const stored = await persist(() => readStored(client, taskId), AbortSignal.timeout(AUDIT_MS));
    violations.push(...audit(job, stored, evidence, receiver.posts.get(taskId) ?? []));
  }
  return violations;
}
