import { Queue } from "bullmq";
import type { Redis } from "ioredis";
import type { Log } from "../log.ts";
import { fairAdder } from "./bullmq-internals.ts";
import { WEBHOOK_QUEUE, type Dispatch, type TaskJob, type WebhookJob } from "./jobs.ts";
import { prefixOf } from "./redis.ts";

/** A job that is delayed for longer than this gets no timer, and is left to recovery. */
const MAX_TIMER_MS = 15 * 60_000;
/** Redis serves one command at a time, and one change can let all the children of a map run. */
const JOBS_AT_ONCE = 500;

export interface Dispatcher {
  /** Never fails: a job that does not reach Redis is sent again by recovery. */
  addJobs(dispatches: Dispatch[]): void;
  /** Pauses or resumes an agent's queue. Never fails: maintenance repeats it. */
  setPaused(agent: string, paused: boolean): Promise<void>;
  /** An agent's queue. A job's data says only which task to look at. */
  queue(agent: string): Queue<TaskJob>;
  /** Says that these URLs have deliveries. Never fails: the sender also looks for itself. */
  wakeSender(urls: string[]): void;
  close(): Promise<void>;
}

export function createDispatcher(redis: Redis, log: Log): Dispatcher {
  const addInFairOrder = fairAdder(redis);
  const queues = new Map<string, Queue<TaskJob>>();
  const timers = new Set<NodeJS.Timeout>();
  let webhooks: Queue<WebhookJob> | undefined;
  const webhookQueue = (): Queue<WebhookJob> => (webhooks ??= open(WEBHOOK_QUEUE));

  function open<Data>(name: string): Queue<Data> {
    const opened = new Queue<Data>(name, {
      connection: redis,
      prefix: prefixOf(redis),
      // With these, a queue first used during an outage neither hangs nor stays broken.
      skipVersionCheck: true,
      skipWaitingForReady: true,
      streams: { events: { maxLen: 100 } },
      defaultJobOptions: { removeOnComplete: true, removeOnFail: true },
    });
    opened.on("error", (error) => log.debug({ err: error, queue: name }, "queue error"));
    return opened;
  }

  function queue(agent: string): Queue<TaskJob> {
    const found = queues.get(agent) ?? open(agent);
    queues.set(agent, found);
    return found;
  }

  function send(agent: string, add: (to: Queue<TaskJob>) => Promise<unknown>): void {
    if (redis.status !== "ready") return;
    add(queue(agent)).catch((error: unknown) =>
      log.warn({ err: error, agent }, "dispatch failed; recovery will repeat it"),
    );
  }

  /**
   * BullMQ would compare the clock of the process that adds a delayed job with that of each worker. So the job waits
   * here instead, and if this process ends first, recovery sends it when Postgres says that it is due. It has waited
   * already, so it is added with no place, which puts it ahead of those that take turns.
   */
  function sendWhenDue({ task, agent, jobId, delayMs }: Dispatch): void {
    if (delayMs > MAX_TIMER_MS) return;
    const timer = setTimeout(() => {
      timers.delete(timer);
      send(agent, (to) => to.add("run", task, { jobId }));
    }, delayMs).unref();
    timers.add(timer);
  }

  return {
    queue,
    addJobs(dispatches) {
      dispatches.filter(({ delayMs }) => delayMs > 0).forEach(sendWhenDue);
      const due = dispatches.filter(({ delayMs }) => delayMs === 0);
      for (const agent of new Set(due.map((dispatch) => dispatch.agent))) {
        const own = due.filter((dispatch) => dispatch.agent === agent);
        for (let at = 0; at < own.length; at += JOBS_AT_ONCE) {
          send(agent, (to) => addInFairOrder(to, own.slice(at, at + JOBS_AT_ONCE)));
        }
      }
    },
    async setPaused(agent, paused) {
      if (redis.status !== "ready") return;
      try {
        if ((await queue(agent).isPaused()) !== paused) await (paused ? queue(agent).pause() : queue(agent).resume());
      } catch (error) {
        log.debug({ err: error, agent }, "a queue could not be paused or resumed");
      }
    },
    wakeSender(urls) {
      if (urls.length === 0 || redis.status !== "ready") return;
      webhookQueue()
        .add("send", { urls: [...new Set(urls)] })
        .catch((error: unknown) => log.debug({ err: error }, "the webhook sender could not be woken"));
    },
    async close() {
      timers.forEach(clearTimeout);
      await Promise.all([...Array.from(queues.values(), (agents) => agents.close()), webhooks?.close()]);
    },
  };
}
