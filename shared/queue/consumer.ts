import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import type { Redis } from "ioredis";
import type { Log } from "../log.ts";
import { ManualWorker, type RateLimit, type Taken } from "./bullmq-internals.ts";
import { connectRedis } from "./redis.ts";
import { shareSlots, type Slots } from "./slots.ts";

/** A queue is looked at this often even if nothing says that it has a job, since a signal can be lost. */
const LOOK_MS = 2_000;
const RETRY_MS = 100;
/** So that a burst is shared among workers. */
const JOBS_AT_ONCE = 32;
/** A job that has ended goes with the next command that takes jobs, or else after this long. */
const DELETE_MS = 50;
/** How long a consumer that is stopping waits for Redis to take note of its last jobs. */
const CLOSE_MS = 1_000;

export interface Subscription<Data> {
  queue: string;
  /** The most of the consumer's slots that this queue may use. */
  concurrency?: number | undefined;
  rateLimit?: RateLimit | undefined;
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

  const ended: string[] = [];
  let deleting: NodeJS.Timeout | undefined;
  const worker = new ManualWorker<Data>(queue, redis, rateLimit).on("error", report);

  function exchange(wanted: number): Promise<Taken<Data>> {
    clearTimeout(deleting);
    deleting = undefined;
    return worker.exchange(ended.splice(0), wanted);
  }

  /** Runs a job in the slot that was taken for it. */
  async function work({ id, data }: Taken<Data>["jobs"][number]): Promise<void> {
    try {
      if (signal.aborted) return await worker.putBack(id).catch(report);
      await handle(data, id).catch((error: unknown) =>
        log.debug({ err: error, queue }, "a job failed; recovery will repeat it if need be"),
      );
      ended.push(id);
      deleting ??= setTimeout(() => void exchange(0).catch(report), DELETE_MS);
    } finally {
      slots.release();
    }
  }

  /** Takes the slots that are free, and starts a job in as many of them as the queue can fill. */
  async function startJobs(): Promise<Taken<Data>["nextInMs"]> {
    if (!slots.tryTake()) {
      // Only one worker gets a signal, so one that cannot act on it passes it on.
      worker.signalOthers().catch(report);
      await slots.wait();
      // Runs end in batches, so more slots are about to come free.
      await setImmediate();
    }
    let unused = 1;
    while (unused < JOBS_AT_ONCE && slots.tryTake()) unused++;
    try {
      if (signal.aborted) return null;
      const { jobs, nextInMs } = await exchange(unused);
      unused -= jobs.length;
      for (const job of jobs) {
        const running: Promise<void> = work(job).finally(() => working.delete(running));
        working.add(running);
      }
      return nextInMs;
    } finally {
      for (; unused > 0; unused--) slots.release();
    }
  }

  async function read(): Promise<void> {
    while (!signal.aborted) {
      try {
        const nextInMs = await startJobs();
        if (nextInMs === null) await worker.waitForSignal(blocking, LOOK_MS);
        else if (nextInMs > 0) await rest(Math.min(nextInMs, LOOK_MS));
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
      worker.signalOthers().catch(report);
      return reading.then(() => Promise.all(working)).then(() => exchange(0).catch(report));
    },
    close() {
      clearTimeout(deleting);
      return worker.close(true);
    },
  };
}
