import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { WaitingError, type Job } from "bullmq";
import type { Redis } from "ioredis";
import type { Log } from "../log.ts";
import { ManualWorker } from "./bullmq-internals.ts";
import { connectRedis, prefixOf } from "./redis.ts";
import { shareSlots, type Slots } from "./slots.ts";

/** A queue is looked at this often even if nothing says that it has a job, since a signal can be lost. */
const LOOK_MS = 2_000;
const RETRY_MS = 100;
/** How long a consumer that is stopping waits for Redis to take note of its last jobs. */
const CLOSE_MS = 1_000;

export interface Subscription<Data> {
  queue: string;
  /** The most of the consumer's slots that this queue may use. */
  concurrency?: number | undefined;
  rateLimit?: { max: number; perMs: number } | undefined;
  handle(this: void, data: Data, jobId: string): Promise<void>;
}

/**
 * Takes jobs from queues, at most `concurrency` at once. A slot is taken before each job, so a job never waits in a
 * process that is full. `stop` starts no more, and closes once `settled` says that the handlers are done.
 */
export function consume<Data>(
  redisUrl: string,
  log: Log,
  concurrency: number,
  subscriptions: Subscription<Data>[],
): { stop(settled: Promise<unknown>): Promise<void> } {
  const redis = connectRedis(redisUrl, log);
  const slotsFor = shareSlots(concurrency);
  const readers = subscriptions.map((subscription) => {
    const connections = { redis, blocking: connectRedis(redisUrl, log) };
    return readQueue(connections, log, slotsFor(subscription.concurrency ?? concurrency), subscription);
  });

  return {
    async stop(settled) {
      const idle = Promise.all(readers.map((reader) => reader.stopFetching()));
      await settled;
      await Promise.race([idle, sleep(CLOSE_MS, undefined, { ref: false })]);
      await Promise.all(readers.map((reader) => reader.close()));
      redis.disconnect();
    },
  };
}

function readQueue<Data>(
  { redis, blocking }: { redis: Redis; blocking: Redis },
  log: Log,
  slots: Slots,
  { queue, rateLimit, handle }: Subscription<Data>,
): { stopFetching(): Promise<unknown>; close(): Promise<void> } {
  const stopping = new AbortController();
  const { signal } = stopping;
  const rest = (ms: number): Promise<void> => sleep(ms, undefined, { signal }).catch(() => {});
  const report = (error: unknown): void => log.debug({ err: error, queue }, "queue error");
  const working = new Set<Promise<void>>();

  const worker = new ManualWorker<Data>(queue, runOrPutBack, {
    connection: redis,
    prefix: prefixOf(redis),
    limiter: rateLimit && { max: rateLimit.max, duration: rateLimit.perMs },
    // Postgres decides what runs again. The stall check only clears away a dead worker's jobs.
    maxStalledCount: 0,
    runRetryDelay: RETRY_MS,
  });
  worker.on("error", report);
  worker.on("failed", (_job, error) =>
    log.debug({ err: error, queue }, "a job failed; recovery will repeat it if need be"),
  );

  async function runOrPutBack(job: Job<Data>, token?: string): Promise<void> {
    if (!signal.aborted) return handle(job.data, job.id ?? "");
    await job.moveToWait(token);
    throw new WaitingError();
  }

  /** Runs a job in the slot that was taken for it. While it may keep the slot, ending one job fetches the next. */
  async function work(first: Job<Data>, token: string): Promise<void> {
    const keepsSlot = (): boolean => !signal.aborted && !slots.wantedElsewhere();
    let job: Job<Data> | void = first;
    while (job) job = await worker.processJob(job, token, keepsSlot).catch(report);
    slots.release();
  }

  /** Starts jobs until the queue has none to give. Resolves with the time for which its rate limit is used up. */
  async function startJobs(): Promise<number> {
    for (let signaled = true; ; signaled = false) {
      if (!slots.tryTake()) {
        // Only one worker gets a signal, so one that cannot act on it passes it on.
        if (signaled) worker.signalOthers(redis).catch(report);
        await slots.wait();
      }
      const token = randomUUID();
      const { job, limitedMs = 0 } = signal.aborted ? {} : await worker.fetch(token).catch(releaseAndThrow);
      if (!job) {
        slots.release();
        return limitedMs;
      }
      const running: Promise<void> = work(job, token).finally(() => working.delete(running));
      working.add(running);
    }
  }

  function releaseAndThrow(error: unknown): never {
    slots.release();
    throw error;
  }

  async function read(): Promise<void> {
    while (!signal.aborted) {
      try {
        const limitedMs = await startJobs();
        await (limitedMs > 0 ? rest(Math.min(limitedMs, LOOK_MS)) : worker.waitForSignal(blocking, LOOK_MS));
      } catch (error) {
        report(error);
        await rest(RETRY_MS);
      }
    }
  }

  const reading = read();
  return {
    stopFetching() {
      stopping.abort();
      blocking.disconnect();
      // It may have taken a signal that it will not act on.
      worker.signalOthers(redis).catch(report);
      return reading.then(() => Promise.all(working));
    },
    close: () => worker.close(true),
  };
}
