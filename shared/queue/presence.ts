import { createHash } from "node:crypto";
import type { Redis } from "ioredis";
import { z } from "zod";
import type { Log } from "../log.ts";
import { connectRedis, MAX_RECONNECT_DELAY_MS, prefixOf } from "./redis.ts";

// Which workers are connected to Redis. Each subscribes to a channel of its own, on which nothing is said. The system
// closes that connection when the process dies, and keeps it open while the process is frozen or busy.

/** How long after one process has reconnected another may still be on its way back. */
const RECONNECTING_MS = 2 * MAX_RECONNECT_DELAY_MS;
const RETRY_MS = 500;

const presenceChannel = (redis: Redis, workerId: string): string => `${prefixOf(redis)}:worker:${workerId}`;

/**
 * A script that does nothing, which a worker loads to say that it has been connected to this very server. Unlike a
 * key, it outlives a flush, and is neither saved nor replicated.
 */
const visitMark = (redis: Redis, workerId: string): string => `-- ${presenceChannel(redis, workerId)}`;

/** Shows that a worker is there, until the function that this returns is called. */
export function showPresence(redisUrl: string, log: Log, workerId: string): () => void {
  const redis = connectRedis(redisUrl, log);
  let retry: NodeJS.Timeout | undefined;

  async function show(): Promise<void> {
    clearTimeout(retry);
    try {
      await redis.subscribe(presenceChannel(redis, workerId));
      await redis.script("LOAD", visitMark(redis, workerId));
    } catch (error) {
      log.debug({ err: error }, "the worker could not show its presence");
      // A server that has just restarted takes connections while it loads its data, and refuses scripts.
      if (redis.status === "ready") retry = setTimeout(() => void show(), RETRY_MS).unref();
    }
  }

  redis.on("ready", () => void show());
  return () => redis.disconnect();
}

export async function listPresentWorkers(redis: Redis): Promise<string[]> {
  const prefix = presenceChannel(redis, "");
  const channels = z.array(z.string()).parse(await redis.pubsub("CHANNELS", `${prefix}*`));
  return channels.map((channel) => channel.slice(prefix.length));
}

/**
 * Gives the way to ask whether a worker, last heard `silentMs` ago, has left a Redis that stayed well. A frozen worker
 * cannot reconnect, so its absence says nothing after a restart or a failover, or a break that this process met too.
 */
export function watchDepartures(redis: Redis): (worker: { id: string; silentMs: number }) => Promise<boolean> {
  let reconnectedAt = -Infinity;
  redis.on("ready", () => (reconnectedAt = performance.now()));

  return async ({ id, silentMs }) => {
    if (performance.now() - silentMs < reconnectedAt + RECONNECTING_MS) return false;
    const mark = createHash("sha1").update(visitMark(redis, id)).digest("hex");
    const replies = Promise.all([redis.script("EXISTS", mark), redis.pubsub("NUMSUB", presenceChannel(redis, id))]);
    return replies.then(
      ([marked, [, subscribers]]) => Array.isArray(marked) && marked[0] === 1 && subscribers === 0,
      () => false,
    );
  };
}
