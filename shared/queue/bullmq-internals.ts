import { randomUUID } from "node:crypto";
import { createRedisBackend, Worker, type Queue } from "bullmq";
import type { Redis } from "ioredis";
import type { Dispatch } from "./jobs.ts";
import { prefixOf } from "./redis.ts";

// The only code that knows how BullMQ lays out its keys. tests/operations/bullmq-layout.test.ts pins that layout.
//
// Jobs are ordered by start-time fair queuing. Each tenant has two lanes in an agent's queue: new tasks, and work that
// has begun. A job's place is one step behind its lane's last job, or level with the head of the queue if the lane has
// nothing waiting. So each lane keeps its order, lanes alternate, and a tenant that was idle goes next however long
// the queue is. A third lane is for the few tasks that a tool keeps a place for, which must not wait behind a backlog.

/** This many jobs of begun work are served for each new task, so that trees finish before more are opened. */
const BEGUN_WEIGHT = 16;

// A place depends on the queue's head at that instant, and BullMQ's own add can neither read that nor take a number
// this large. So this stores the job as BullMQ does: a hash, an entry in `prioritized`, and a marker to wake a worker.
const ADD_IN_FAIR_ORDER = `
  local waiting, marker, lanes = KEYS[1], KEYS[2], KEYS[3]
  local head = tonumber(redis.call("ZRANGE", waiting, 0, 0, "WITHSCORES")[2])
  if not head then
    head = 0
    redis.call("DEL", lanes)
  end
  for i = 4, #ARGV, 4 do
    local id, data, lane, step = ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
    local place = math.max(head, tonumber(redis.call("HGET", lanes, lane)) or 0)
    redis.call("HSET", lanes, lane, place + step)
    redis.call("HSET", ARGV[1] .. id, "name", "run", "data", data, "opts", ARGV[2], "timestamp", ARGV[3], "delay", 0, "priority", 0)
    redis.call("ZADD", waiting, place, id)
  end
  redis.call("ZADD", marker, 0, "0")`;

declare module "ioredis" {
  interface RedisCommander {
    addInFairOrder(...keysAndArguments: (string | number)[]): Promise<null>;
    exchangeJobs(...keysAndArguments: (string | number)[]): Promise<[waitMs: number, ...idsAndData: string[]]>;
  }
}

/** Gives the way to add jobs to a queue in fair order, in one command. */
export function fairAdder(redis: Redis): (queue: Queue, dispatches: Dispatch[]) => Promise<unknown> {
  redis.defineCommand("addInFairOrder", { numberOfKeys: 3, lua: ADD_IN_FAIR_ORDER });
  return (queue, dispatches) => {
    const keys = ["prioritized", "marker", "lanes"].map((name) => queue.toKey(name));
    const jobs = dispatches.flatMap(({ task, jobId, urgent, hasPlace }) => [
      jobId,
      JSON.stringify(task),
      `${hasPlace ? "placed" : urgent ? "begun" : "new"}/${task.tenant}`,
      urgent ? 1 : BEGUN_WEIGHT,
    ]);
    return redis.addInFairOrder(...keys, queue.toKey(""), JSON.stringify(queue.jobsOpts), Date.now(), ...jobs);
  };
}

// BullMQ's own worker spends a command on taking each job and another on ending it. This does both for many jobs at
// once, and leaves each as BullMQ would: in `active` and locked while it runs, and deleted afterwards. It answers with the
// time until the queue may give more, which is -1 if it has no more, and then with each job's id and data.
const EXCHANGE_JOBS = `
  local ahead, waiting, active, meta, limiter, marker = unpack(KEYS)
  local prefix, token, lockMs, now, limit, limitMs = ARGV[1], ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5]), ARGV[6]
  for i = 8, #ARGV do
    redis.call("LREM", active, -1, ARGV[i])
    redis.call("DEL", prefix .. ARGV[i], prefix .. ARGV[i] .. ":lock")
  end
  local wanted, reply = tonumber(ARGV[7]), {-1}
  if wanted == 0 or redis.call("HEXISTS", meta, "paused") == 1 then return reply end

  while #reply < 2 * wanted do
    if limit and tonumber(redis.call("GET", limiter) or 0) >= limit then
      reply[1] = math.max(1, redis.call("PTTL", limiter))
      return reply
    end
    local id = redis.call("RPOP", ahead) or redis.call("ZPOPMIN", waiting)[1]
    if not id then break end
    local data = redis.call("HGET", prefix .. id, "data")
    if data then
      redis.call("LPUSH", active, id)
      redis.call("HSET", prefix .. id, "processedOn", now)
      redis.call("SET", prefix .. id .. ":lock", token, "PX", lockMs)
      if limit and redis.call("INCR", limiter) == 1 then redis.call("PEXPIRE", limiter, limitMs) end
      table.insert(reply, id)
      table.insert(reply, data)
    end
  end
  if redis.call("EXISTS", ahead, waiting) > 0 then
    reply[1] = 0
    redis.call("ZADD", marker, 0, "0")
  else
    redis.call("DEL", marker)
  end
  return reply`;

const LOCK_MS = 30_000;

export interface RateLimit {
  max: number;
  perMs: number;
}

export interface Taken<Data> {
  jobs: { id: string; data: Data }[];
  /** How soon the queue can give more. Null if it has no more, or is paused. */
  nextInMs: number | null;
}

/**
 * A BullMQ worker without its own loop, which fetches whenever its one queue has room. Its owner says when to take jobs.
 * BullMQ still renews their locks, and frees the jobs of a worker that has died.
 */
export class ManualWorker<Data> extends Worker<Data> {
  readonly #redis: Redis;
  readonly #rateLimit: RateLimit | undefined;
  readonly #token = randomUUID();

  constructor(queue: string, redis: Redis, rateLimit?: RateLimit) {
    // With the last two, a worker that starts during an outage neither hangs nor stays broken.
    const manual = { lockDuration: LOCK_MS, autorun: false, skipVersionCheck: true, skipWaitingForReady: true };
    // BullMQ would open a blocking connection of its own, which nothing pings.
    super(queue, null, { ...manual, connection: redis, prefix: prefixOf(redis) }, (name, given) =>
      createRedisBackend(name, given),
    );
    redis.defineCommand("exchangeJobs", { numberOfKeys: 6, lua: EXCHANGE_JOBS });
    this.#redis = redis;
    this.#rateLimit = rateLimit;
    this.lockManager.start();
    void this.startStalledCheckTimer();
  }

  /** Deletes the jobs that have ended, and takes up to `wanted` others, in one command. */
  async exchange(ended: string[], wanted: number): Promise<Taken<Data>> {
    for (const id of ended) this.lockManager.untrackJob(id, this.#token);
    const keys = ["wait", "prioritized", "active", "meta", "limiter", "marker"].map((name) => this.toKey(name));
    const { max = "", perMs = 0 } = this.#rateLimit ?? {};
    const now = Date.now();
    const options = [this.toKey(""), this.#token, LOCK_MS, now, max, Math.ceil(perMs), wanted];
    const [waitMs, ...taken] = await this.#redis.exchangeJobs(...keys, ...options, ...ended);
    const jobs: Taken<Data>["jobs"] = [];
    for (let at = 0; at < taken.length; at += 2) {
      const [id = "", data = ""] = taken.slice(at, at + 2);
      this.lockManager.trackJob(id, this.#token, now);
      // oxlint-disable-next-line typescript/no-unsafe-assignment -- only the fleet adds to its queues
      jobs.push({ id, data: JSON.parse(data) });
    }
    return { jobs, nextInMs: waitMs < 0 ? null : waitMs };
  }

  /** Returns a job to the head of its queue. */
  async putBack(id: string): Promise<void> {
    this.lockManager.untrackJob(id, this.#token);
    await this.backend.moveJobFromActiveToWait(id, this.#token);
  }

  /** Takes the marker that says that the queue may have a job, or gives up after `ms`. It blocks the connection. */
  async waitForSignal(blocking: Redis, ms: number): Promise<void> {
    await blocking.bzpopmin(this.toKey("marker"), ms / 1_000);
  }

  async signalOthers(): Promise<void> {
    await this.#redis.zadd(this.toKey("marker"), 0, "0");
  }
}
