import { setTimeout as sleep } from "node:timers/promises";
import { WaitingError, Worker } from "bullmq";
import type { Log } from "../log.ts";
import { connectRedis, REDIS_PREFIX } from "./redis.ts";

/** BullMQ's close can hang while Redis is down. */
const CLOSE_MS = 1_000;

export interface Subscription<Data> {
  queue: string;
  concurrency: number;
  rateLimit?: { max: number; perMs: number } | undefined;
  /** Resolves with false to put the job back for another worker. */
  handle(this: void, data: Data, jobId: string): Promise<boolean>;
}

/** Takes jobs from queues. `stop` fetches no more, and closes once `settled` says that the handlers are done. */
export function consume<Data>(
  redisUrl: string,
  log: Log,
  subscriptions: Subscription<Data>[],
): { stop(settled: Promise<unknown>): Promise<void> } {
  const connection = connectRedis(redisUrl, log, { maxRetriesPerRequest: null });
  const workers = subscriptions.map(({ queue, concurrency, rateLimit, handle }) => {
    const worker = new Worker<Data>(
      queue,
      async (job, token) => {
        if (await handle(job.data, job.id ?? "")) return;
        await job.moveToWait(token);
        throw new WaitingError();
      },
      {
        connection,
        prefix: REDIS_PREFIX,
        concurrency,
        limiter: rateLimit && { max: rateLimit.max, duration: rateLimit.perMs },
        // Postgres decides what runs again. The stall check only clears away a dead worker's jobs.
        maxStalledCount: 0,
        runRetryDelay: 500,
        skipVersionCheck: true,
      },
    );
    worker.on("error", (error) => log.debug({ err: error, queue }, "queue error"));
    worker.on("failed", (_job, error) =>
      log.debug({ err: error, queue }, "a job failed; recovery will repeat it if need be"),
    );
    return worker;
  });

  return {
    async stop(settled) {
      const closed = Promise.allSettled(workers.map((worker) => worker.close()));
      await settled;
      await Promise.race([closed, sleep(CLOSE_MS, undefined, { ref: false })]);
      connection.disconnect();
    },
  };
}
