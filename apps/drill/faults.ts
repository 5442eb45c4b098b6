import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import type { LocalServer } from "../launcher/services/local-server.ts";
import type { Job } from "./caller.ts";
import { LEASE_MS, type Cluster } from "./cluster.ts";
import { deployAndRollBack, hasEnded } from "./deploy.ts";
import type { Random } from "./random.ts";
import type { Replica } from "./replica.ts";
import { untilDoneOrStalled } from "./stall.ts";
import { tellsOfCommit, type TcpProxy } from "./tcp-proxy.ts";

const REDIS_AWAY_MS = 20_000;
const COMMITS_TO_CUT = 25;
const POLL_MS = 25;
/** For this long after open connections go silent, new ones do too. */
const SWALLOW_MS = 2_000;
const RECONNECT_MS = 30_000;

export interface FaultScene {
  cluster: Cluster;
  jobs: Job[];
  random: Random;
  signal: AbortSignal;
  progress(this: void, line: string): void;
  /** Fails the drill. */
  problem(this: void, detail: string): void;
  /** For each task of a killed worker, the time until it ran again. */
  recoveriesMs: number[];
}

export interface Fault {
  name: string;
  needsRolesApart?: true;
  /** Resolves once the fault is over and every process is up again. */
  inject(scene: FaultScene): Promise<void>;
}

const killWorker: Fault = {
  name: "SIGKILL of a worker",
  async inject({ cluster, recoveriesMs, progress }) {
    const worker = await busiestWorker(cluster);
    const { pid } = worker.process;
    const killedAt = performance.now();
    await worker.stop("SIGKILL");
    let held = (await cluster.probe.runs()).filter((run) => run.pid === pid);
    progress(`  It was running ${held.length} tasks`);
    const restarted = worker.start();
    // A task that is never taken up is for the audit to find, and counts here as the longest wait.
    while (held.length > 0 && performance.now() - killedAt < 5 * LEASE_MS) {
      await sleep(POLL_MS);
      const moved = await cluster.probe.movedOn(held);
      recoveriesMs.push(...moved.filter(({ again }) => again).map(() => performance.now() - killedAt));
      held = held.filter(({ taskId }) => !moved.some((task) => task.taskId === taskId));
    }
    recoveriesMs.push(...held.map(() => performance.now() - killedAt));
    await restarted;
  },
};

export const faults: Fault[] = [
  killWorker,
  killWorker,
  {
    name: "SIGKILL of a gateway",
    inject: ({ cluster, random }) => bounce(random.shuffle(cluster.gateways).slice(0, 1), "SIGKILL"),
  },
  {
    name: "SIGKILL of a tool service",
    inject: ({ cluster, random }) => bounce(random.shuffle(cluster.toolServices).slice(0, 1), "SIGKILL"),
  },
  {
    name: "SIGSTOP of a worker past its lease",
    async inject({ cluster }) {
      const frozen = (await busiestWorker(cluster)).process;
      frozen.signal("SIGSTOP");
      // It wakes while its successors are in the middle of the same tasks.
      await sleep(1.15 * LEASE_MS);
      frozen.signal("SIGCONT");
    },
  },
  {
    name: "Redis flushed",
    async inject({ cluster }) {
      const redis = new Redis(cluster.redis.url);
      // Jobs spend little time in Redis, so one flush alone would seldom catch any.
      for (let flushes = 0; flushes < 20; flushes++) await Promise.all([redis.flushall(), sleep(2 * POLL_MS)]);
      redis.disconnect();
    },
  },
  {
    name: "Redis killed",
    async inject({ cluster: { redis } }) {
      await redis.kill();
      await redis.restart();
    },
  },
  {
    name: `Redis away for ${REDIS_AWAY_MS / 1000} s`,
    async inject({ cluster: { redis } }) {
      await redis.stop();
      await sleep(REDIS_AWAY_MS);
      await redis.restart();
    },
  },
  { name: "Postgres killed and restarted", inject: ({ cluster }) => crash(cluster.postgres) },
  { name: "the second database killed and restarted", inject: ({ cluster }) => crash(cluster.second.server) },
  {
    name: "connections cut between a commit and its reply",
    inject: (scene) => cutCommits(scene, scene.cluster.postgresProxy),
  },
  {
    name: "the second database's connections cut between a commit and its reply",
    inject: (scene) => cutCommits(scene, scene.cluster.second.proxy),
  },
  {
    name: "connections to Postgres go silent",
    inject: (scene) => silence(scene, scene.cluster.postgresProxy, { mayStayIdle: false }),
  },
  {
    name: "connections to Redis go silent",
    inject: (scene) => silence(scene, scene.cluster.redisProxy, { mayStayIdle: false }),
  },
  {
    name: "connections to the tool services go silent",
    needsRolesApart: true,
    inject: (scene) => silence(scene, scene.cluster.toolsProxy, { mayStayIdle: true }),
  },
  {
    name: "rolling deploy by SIGTERM, and its rollback",
    inject(scene) {
      const { gateways, toolServices, workers } = scene.cluster;
      const others = [gateways, toolServices].filter((replicas) => replicas !== workers);
      return deployAndRollBack(scene, () => Promise.all(others.map((replicas) => bounce(replicas, "SIGTERM"))));
    },
  },
];

async function crash(postgres: LocalServer): Promise<void> {
  await postgres.kill();
  await sleep(LEASE_MS / 2);
  await postgres.restart();
}

async function cutCommits({ random, progress }: FaultScene, proxy: TcpProxy): Promise<void> {
  let cuts = 0;
  proxy.cutAt = (chunk) => tellsOfCommit(chunk) && random.below(3) === 0 && ++cuts > 0;
  const giveUpAt = performance.now() + LEASE_MS;
  const enough = (): boolean => cuts >= COMMITS_TO_CUT || performance.now() > giveUpAt;
  while (!enough()) await sleep(POLL_MS);
  proxy.cutAt = undefined;
  progress(`  ${cuts} commits lost their reply`);
}

/** It lasts until the fleet has recovered, since a later fault's restart would hide a role that is stuck. */
async function silence(
  { jobs, signal, problem, progress }: FaultScene,
  proxy: TcpProxy,
  { mayStayIdle }: { mayStayIdle: boolean },
): Promise<void> {
  proxy.swallowing = true;
  proxy.silence();
  await sleep(SWALLOW_MS, undefined, { signal });
  proxy.swallowing = false;
  const giveUpAt = performance.now() + RECONNECT_MS;
  const met = jobs.filter((job) => job.taskId !== undefined && !job.deploy && !hasEnded(job));
  progress(`  ${met.length} tasks are open, and ${proxy.stillHeld} connections are silent`);

  await untilDoneOrStalled(
    () => met.every(hasEnded),
    () => met.reduce((sum, { events }) => sum + events.length, 0),
    signal,
  );
  const stuck = met.filter((job) => !hasEnded(job));
  if (stuck.length > 0) problem(`${stuck.length} tasks did not go on after a silence`);
  if (mayStayIdle) return;
  while (proxy.stillHeld > 0 && performance.now() < giveUpAt) await sleep(POLL_MS, undefined, { signal });
  if (proxy.stillHeld > 0) problem(`${proxy.stillHeld} silent connections were never given up`);
}

async function bounce(replicas: Replica[], signal: "SIGKILL" | "SIGTERM"): Promise<void> {
  for (const replica of replicas) {
    await replica.stop(signal);
    await replica.start();
  }
}

/** An idle worker's death would prove nothing. */
async function busiestWorker({ workers, probe }: Cluster): Promise<Replica> {
  const runs = await probe.runs();
  const load = ({ process }: Replica): number => runs.filter(({ pid }) => pid === process.pid).length;
  const [worker] = workers.toSorted((a, b) => load(b) - load(a));
  if (!worker) throw new Error("The drill has no worker");
  return worker;
}
