import { isIP } from "node:net";
import { Redis, type RedisOptions } from "ioredis";
import { messageOf, SetupError } from "../errors.ts";
import type { Log } from "../log.ts";

export const MAX_RECONNECT_DELAY_MS = 1_000;
const PING_MS = 1_000;
/** A connection from which nothing has come for this many pings is replaced. No command may block for as long. */
const SILENT_PINGS = 4;
const CONNECT_MS = 5_000;
const PROBE_MS = 1_000;

const OF_A_CLUSTER = /^(CROSSSLOT|MOVED|ASK|CLUSTERDOWN)\b/;
/** The right server says these while it is loading, busy or full. */
const PASSING = /^(LOADING|BUSY|OOM|MISCONF|NOREPLICAS)\b/;

/** A URL whose connections are those of one fleet. */
export function forFleet(url: string, fleetId: string): string {
  const own = new URL(url);
  own.searchParams.set("fleet", fleetId);
  return own.href;
}

/** What every key and channel of a connection's fleet starts with. */
export function prefixOf(redis: Redis): string {
  return String(redis.options.connectionName);
}

/**
 * A connection that reconnects for ever, and logs each outage once. Its commands fail at once while it is away, and
 * none is sent twice. Subscribe on each `ready`.
 */
export function connectRedis(url: string, log: Log): Redis {
  const redis = new Redis(url, {
    ...optionsFor(url),
    retryStrategy: (tries) => Math.min(tries * 50, MAX_RECONNECT_DELAY_MS),
  });
  let reported = false;
  redis.on("error", (error: Error) => {
    if (!reported) log.warn({ reason: messageOf(error) }, "Redis is unreachable; reconnecting");
    reported = true;
  });
  keepPinging(redis, () => (reported = false));
  return redis;
}

function optionsFor(url: string) {
  const fleetId = new URL(url).searchParams.get("fleet");
  if (!fleetId) throw new Error("This Redis URL names no fleet: make it with fleetRedisUrl");
  return {
    ...tlsFor(url),
    connectionName: `taskfleet:${fleetId}`,
    connectTimeout: CONNECT_MS,
    // The check is an INFO, which not every user may run.
    enableReadyCheck: false,
    enableOfflineQueue: false,
    maxRetriesPerRequest: 0,
    autoResendUnfulfilledCommands: false,
    autoResubscribe: false,
    // A silent peer would never answer the close, and so would keep a stopping process alive.
    disconnectTimeout: 200,
  } satisfies RedisOptions;
}

/** ioredis sends no server name, and a host that serves many behind one address needs it. */
function tlsFor(url: string): Pick<RedisOptions, "tls"> {
  const { protocol, hostname } = new URL(url);
  if (protocol !== "rediss:") return {};
  return { tls: isIP(hostname) || hostname.startsWith("[") ? {} : { servername: hostname } };
}

/**
 * Breaks a connection that is silent, or whose server has become a replica, so that ioredis makes another.
 *
 * This counts pings, where ioredis's `socketTimeout` counts time. That one fires when a blocked process wakes, before
 * it has read the replies that came meanwhile, and a busy worker that dropped its connection would look dead.
 */
function keepPinging(redis: Redis, onAnswer: () => void): void {
  let bytesRead = 0;
  let silentPings = 0;
  redis.on("connect", () => (silentPings = 0));

  const timer = setInterval(() => {
    if (redis.status !== "connect" && redis.status !== "ready") return;
    const { stream } = redis;
    silentPings = stream.bytesRead === bytesRead ? silentPings + 1 : 0;
    bytesRead = stream.bytesRead;
    if (silentPings >= SILENT_PINGS) return void stream.destroy(new Error("Redis has stopped answering"));
    // A server that speaks only RESP2 takes no write from a subscriber.
    (redis.mode === "subscriber" ? redis.ping() : ping(redis)).then(onAnswer, (error: Error) => {
      if (error.message.startsWith("READONLY")) stream.destroy(error);
    });
  }, PING_MS).unref();
  redis.once("end", () => clearInterval(timer));
}

/** A write that changes nothing. Unlike a PING, it is refused by a replica, and its two hash slots by a cluster. */
function ping(redis: Redis): Promise<number> {
  return redis.del(`${prefixOf(redis)}:ping:{a}`, `${prefixOf(redis)}:ping:{b}`);
}

/** Whether Redis stores something now, promptly. */
export function probeRedis(redis: Redis): Promise<boolean> {
  return within(PROBE_MS, redis.set(`${prefixOf(redis)}:probe`, "", "PX", PROBE_MS)).then(
    () => true,
    () => false,
  );
}

function within<Result>(ms: number, reply: Promise<Result>): Promise<Result> {
  return new Promise((resolve, reject) => {
    // A process that was blocked reads what has come before it gives up.
    const timer = setTimeout(() => setImmediate(reject, new Error("no answer")), ms);
    reply.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/**
 * For a role that is starting: stops it if the URL is wrong, and otherwise runs `use` on a connection of its own. That
 * is skipped if the server cannot answer yet. Once started, a role rides out any outage.
 */
export async function checkRedis<Result>(
  url: string,
  log: Log,
  use: (redis: Redis) => Promise<Result>,
): Promise<Result | undefined> {
  const redis = new Redis(url, {
    ...optionsFor(url),
    lazyConnect: true,
    retryStrategy: () => null,
    commandTimeout: CONNECT_MS,
  });
  let cause: unknown;
  redis.on("error", (error) => (cause ??= error));
  try {
    await redis.connect();
    await ping(redis);
    await warnOfEviction(redis, log);
  } catch (error) {
    redis.disconnect();
    if (PASSING.test(messageOf(error))) return undefined;
    if (OF_A_CLUSTER.test(messageOf(error))) {
      throw new SetupError("Redis Cluster is not supported: set REDIS_URL to a server whose cluster mode is off");
    }
    const reason = messageOf(cause ?? error);
    throw new SetupError(`Cannot use Redis (${reason}): check REDIS_URL, and that the server is running`, { cause });
  }
  return use(redis).finally(() => redis.disconnect());
}

async function warnOfEviction(redis: Redis, log: Log): Promise<void> {
  // Hosted servers often refuse CONFIG, and some refuse INFO too.
  const [, policy] = /^maxmemory_policy:(\S+)/m.exec(await redis.info("memory").catch(() => "")) ?? [];
  if (!policy || policy === "noeviction") return;
  log.warn(
    { policy },
    "Redis may evict keys, which delays tasks until recovery sends them again: set maxmemory-policy to noeviction",
  );
}
