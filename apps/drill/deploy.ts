import { environmentOf, type Build } from "./builds.ts";
import { persist, type Job } from "./caller.ts";
import type { Cluster } from "./cluster.ts";
import type { Replica } from "./replica.ts";
import { untilDoneOrStalled } from "./stall.ts";

interface DeployScene {
  cluster: Cluster;
  jobs: Job[];
  signal: AbortSignal;
  progress(this: void, line: string): void;
  /** Fails the drill. */
  problem(this: void, detail: string): void;
}

/**
 * Deploys a build whose reworded code no longer matches the history of the waiting reminders. Half of the reminders are
 * then answered. They must be held as `incompatible`, and finish once a worker lists the old version beside the new.
 * That worker stops, and the other half are answered. They must be held too, and finish after the rollback.
 */
export async function deployAndRollBack(scene: DeployScene, rollOtherRoles: () => Promise<unknown>): Promise<void> {
  const { cluster, jobs, progress } = scene;
  const [last, ...others] = cluster.workers;
  if (!last) throw new Error("The drill has no worker");
  const reminders = jobs.filter(({ deploy }) => deploy);
  const [early, late] = [reminders.filter((_job, at) => at % 2 === 0), reminders.filter((_job, at) => at % 2 === 1)];

  // Every reminder must reach its question before the deploy. One that began on the new build would not match the old
  // code, and would be held for good after the rollback.
  await untilEach(scene, reminders, "came to its question", (job) => hasAsked(job) || hasEnded(job));
  const rollWorkers = async (): Promise<void> => {
    for (const worker of others) await restart(worker, "reworded");
    await last.stop("SIGTERM");
  };
  await Promise.all([rollWorkers(), rollOtherRoles()]);

  progress(`  ${await answerUntilHeld(scene, early)} tasks are held. The old version is listed beside the new`);
  await last.start(environmentOf("both"));
  await untilEach(scene, early, "finished beside the old version", hasEnded);
  await last.stop("SIGTERM");

  progress(`  ${await answerUntilHeld(scene, late)} more are held. The deploy is rolled back`);
  await Promise.all(cluster.workers.map((worker) => restart(worker, "original")));
}

async function restart(worker: Replica, build: Build): Promise<void> {
  await worker.stop("SIGTERM");
  await worker.start(environmentOf(build));
}

/** Lets these callers answer, and resolves with how many of their tasks the API then shows as held. */
async function answerUntilHeld(scene: DeployScene, reminders: Job[]): Promise<number> {
  const { cluster, signal } = scene;
  for (const { deploy } of reminders) if (deploy) deploy.mayAnswer = true;
  await untilEach(scene, reminders, "was held", async (job) => {
    const { taskId, deploy } = job;
    if (taskId === undefined || !deploy || hasEnded(job)) return true;
    deploy.held ||= (await persist(() => cluster.client.get(taskId), signal)).waiting?.reason === "incompatible";
    return deploy.held;
  });
  return reminders.filter(({ deploy }) => deploy?.held).length;
}

async function untilEach(
  { problem, signal }: DeployScene,
  jobs: Job[],
  what: string,
  isThere: (job: Job) => boolean | Promise<boolean>,
): Promise<void> {
  const left = new Set(jobs);
  const noneLeft = async (): Promise<boolean> => {
    for (const job of left) if (await isThere(job)) left.delete(job);
    return left.size === 0;
  };
  await untilDoneOrStalled(noneLeft, () => left.size, signal);
  for (const { script } of left) problem(`${script.label} never ${what} during the deploy`);
}

function hasAsked({ events }: Job): boolean {
  return events.some(({ type, data }) => type === "status" && data.questionId !== undefined);
}

export function hasEnded({ events }: Job): boolean {
  return events.at(-1)?.type === "done";
}
