import type { Redis } from "ioredis";
import { z } from "zod";
import type { TaskEvent } from "../../sdk/client/events.ts";
import { toJson } from "../db/index.ts";
import type { Log } from "../log.ts";
import { connectRedis, prefixOf } from "./redis.ts";

// Pub/sub is only a hint to act sooner: whoever listens also checks Postgres.

const interruptedChannel = (redis: Redis): string => `${prefixOf(redis)}:interrupted`;

/** Carries JSON arrays of a tree's `TaskEvent`s, after they commit. Two writers' arrays can arrive out of order. */
export function treeChannel(redis: Redis, rootId: string): string {
  return `${prefixOf(redis)}:tree:${rootId}`;
}

export function publishEvents(redis: Redis, rootId: string, events: TaskEvent[]): void {
  if (events.length > 0) publish(redis, treeChannel(redis, rootId), events);
}

/** Tells workers and tool services that these tasks were ended in the middle of a run. */
export function publishInterrupted(redis: Redis, taskIds: string[]): void {
  if (taskIds.length > 0) publish(redis, interruptedChannel(redis), taskIds);
}

/** Says on a tree's channel, as a bare number, how far its log reaches. */
export function publishLogEnd(redis: Redis, rootId: string, lastEvent: number): void {
  publish(redis, treeChannel(redis, rootId), lastEvent);
}

function publish(redis: Redis, channel: string, payload: unknown): void {
  // A failure is the connection's, which reports it.
  if (redis.status === "ready") redis.publish(channel, toJson(payload)).catch(() => {});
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
