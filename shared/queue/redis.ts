import { Redis, type RedisOptions } from "ioredis";
import { messageOf } from "../describe-error.ts";
import { SetupError } from "../settings/setup-error.ts";
import type { Log } from "../telemetry/log.ts";

/** Every key and channel of the fleet starts with this. */
export const REDIS_PREFIX = "taskfleet";

const MAX_RECONNECT_DELAY_MS = 1_000;

/** A connection that reconnects for ever, and logs each outage once. */
export function connectRedis(url: string, log: Log, options: RedisOptions = {}): Redis {
  const redis = new Redis(url, {
    retryStrategy: (tries) => Math.min(tries * 50, MAX_RECONNECT_DELAY_MS),
    ...options,
  });
  let reported = false;
  redis.on("error", (error: Error) => {
    if (!reported) log.warn({ reason: messageOf(error) }, "Redis is unreachable; reconnecting");
    reported = true;
  });
  redis.on("ready", () => (reported = false));
  return redis;
}

/** Stops a role from starting with a wrong URL. Once started, a role rides out any outage. */
export async function checkRedis(url: string): Promise<void> {
  const redis = new Redis(url, { lazyConnect: true, retryStrategy: () => null, connectTimeout: 5_000 });
  let cause: unknown;
  redis.on("error", (error) => (cause ??= error));
  try {
    await redis.connect();
    await redis.ping();
  } catch (error) {
    const reason = messageOf(cause ?? error);
    throw new SetupError(`Cannot use Redis (${reason}): check REDIS_URL, and that the server is running`, { cause });
  } finally {
    redis.disconnect();
  }
}
