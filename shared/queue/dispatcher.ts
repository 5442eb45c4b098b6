import { Queue } from "bullmq";
import type { Redis } from "ioredis";
import type { Log } from "../log.ts";
import { fairAdder } from "./bullmq-internals.ts";
import { WEBHOOK_QUEUE, type Dispatch, type TaskJob, type WebhookJob } from "./jobs.ts";
import { REDIS_PREFIX } from "./redis.ts";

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
  let webhooks: Queue<WebhookJob> | undefined;
  const webhookQueue = (): Queue<WebhookJob> => (webhooks ??= open(WEBHOOK_QUEUE));

  function open<Data>(name: string): Queue<Data> {
    const opened = new Queue<Data>(name, {
      connection: redis,
      prefix: REDIS_PREFIX,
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

  /** A delayed job has waited already, so when it is due BullMQ puts it ahead of those that take turns. */
  async function add(to: Queue<TaskJob>, dispatches: Dispatch[]): Promise<void> {
    const due = dispatches.filter(({ delayMs }) => delayMs === 0);
    const delayed = dispatches
      .filter(({ delayMs }) => delayMs > 0)
      .map(({ task, jobId, delayMs }) => ({ name: "run", data: task, opts: { jobId, delay: delayMs } }));
    await Promise.all([due.length > 0 && addInFairOrder(to, due), delayed.length > 0 && to.addBulk(delayed)]);
  }

  return {
    queue,
    addJobs(dispatches) {
      if (redis.status !== "ready") return;
      for (const agent of new Set(dispatches.map((dispatch) => dispatch.agent))) {
        const own = dispatches.filter((dispatch) => dispatch.agent === agent);
        add(queue(agent), own).catch((error: unknown) =>
          log.warn({ err: error, agent }, "dispatch failed; recovery will repeat it"),
        );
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
      await Promise.all([...Array.from(queues.values(), (agents) => agents.close()), webhooks?.close()]);
    },
  };
}
