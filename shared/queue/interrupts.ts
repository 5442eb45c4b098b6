import type { Redis } from "ioredis";
import { z } from "zod";
import type { Log } from "../log.ts";
import { connectRedis, prefixOf } from "./redis.ts";

// Pub/sub is only a hint to act sooner: whoever listens also checks Postgres.

const interruptedChannel = (redis: Redis): string => `${prefixOf(redis)}:interrupted`;

/** Tells workers and tool services that these tasks were ended in the middle of a run. */
export function publishInterrupted(redis: Redis, taskIds: string[]): void {
  if (taskIds.length === 0 || redis.status !== "ready") return;
  // A failure is the connection's, which reports it.
  redis.publish(interruptedChannel(redis), JSON.stringify(taskIds)).catch(() => {});
}

/** Calls `abort` with each task that is ended in the middle of a run. Returns the way to stop listening. */
export function onInterrupted(redisUrl: string, log: Log, abort: (taskId: string) => void): () => void {
  const redis = connectRedis(redisUrl, log);
  redis.on("ready", () => void redis.subscribe(interruptedChannel(redis)).catch(() => {}));
  redis.on("message", (_channel: string, payload: string) => {
    for (const taskId of z.array(z.string()).parse(JSON.parse(payload))) abort(taskId);
  });
  return () => redis.disconnect();
}
