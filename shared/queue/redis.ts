import { isIP } from "node:net";
import { Redis, type RedisOptions } from "ioredis";
import { messageOf, SetupError } from "../errors.ts";
import type { Log } from "../log.ts";

/** Every key and channel of the fleet starts with this. */
export const REDIS_PREFIX = "taskfleet";

const MAX_RECONNECT_DELAY_MS = 1_000;

/** A connection that reconnects for ever, and logs each outage once. */
export function connectRedis(url: string, log: Log, options: RedisOptions = {}): Redis {
  const redis = new Redis(url, {
    ...tlsFor(url),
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

/** ioredis sends no server name, and a host that serves many behind one address needs it. */
function tlsFor(url: string): Pick<RedisOptions, "tls"> {
  const { protocol, hostname } = new URL(url);
  if (protocol !== "rediss:") return {};
  return { tls: isIP(hostname) || hostname.startsWith("[") ? {} : { servername: hostname } };
}

/** Stops a role from starting with a wrong URL. Once started, a role rides out any outage. */
export async function checkRedis(url: string, log: Log): Promise<void> {
  const redis = new Redis(url, { ...tlsFor(url), lazyConnect: true, retryStrategy: () => null, connectTimeout: 5_000 });
  let cause: unknown;
  redis.on("error", (error) => (cause ??= error));
  try {
    await redis.connect();
    // Hosted servers often refuse CONFIG, and answer INFO.
    const [, policy] = /^maxmemory_policy:(\S+)/m.exec(await redis.info("memory")) ?? [];
    if (policy && policy !== "noeviction") {
      log.warn(
        { policy },
        "Redis may evict keys, which delays tasks until recovery sends them again: set maxmemory-policy to noeviction",
      );
    }
  } catch (error) {
    const reason = messageOf(cause ?? error);
    throw new SetupError(`Cannot use Redis (${reason}): check REDIS_URL, and that the server is running`, { cause });
  } finally {
    redis.disconnect();
  }
}
