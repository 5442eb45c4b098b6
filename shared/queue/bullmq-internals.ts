import {
  createRedisBackend,
  Worker,
  type Job,
  type JobJson,
  type Processor,
  type Queue,
  type WorkerOptions,
} from "bullmq";
import type { Redis } from "ioredis";
import { z } from "zod";
import type { Dispatch } from "./jobs.ts";

// The only code that knows how BullMQ lays out its keys. tests/operations/bullmq-layout.test.ts pins that layout.
//
// Jobs are ordered by start-time fair queuing. Each tenant has two lanes in an agent's queue: new tasks, and work that
// has begun. A job's place is one step behind its lane's last job, or level with the head of the queue if the lane has
// nothing waiting. So each lane keeps its order, lanes alternate, and a tenant that was idle goes next however long
// the queue is.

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
  }
}

/** Gives the way to add jobs to a queue in fair order, in one command. */
export function fairAdder(redis: Redis): (queue: Queue, dispatches: Dispatch[]) => Promise<unknown> {
  redis.defineCommand("addInFairOrder", { numberOfKeys: 3, lua: ADD_IN_FAIR_ORDER });
  return (queue, dispatches) => {
    const keys = ["prioritized", "marker", "lanes"].map((name) => queue.toKey(name));
    const jobs = dispatches.flatMap(({ task, jobId, urgent }) => [
      jobId,
      JSON.stringify(task),
      `${urgent ? "begun" : "new"}/${task.tenant}`,
      urgent ? 1 : BEGUN_WEIGHT,
    ]);
    return redis.addInFairOrder(...keys, queue.toKey(""), JSON.stringify(queue.jobsOpts), Date.now(), ...jobs);
  };
}

const Fetched = z.tuple([z.custom<JobJson | null>(), z.coerce.string(), z.number()], z.unknown());

/**
 * A BullMQ worker without its own loop, which fetches whenever its one queue has room. Its owner says when to fetch,
 * and runs each job with `processJob`.
 */
export class ManualWorker<Data> extends Worker<Data> {
  constructor(queue: string, processor: Processor<Data>, options: WorkerOptions) {
    // With the last two, a worker that starts during an outage neither hangs nor stays broken.
    const manual = { ...options, autorun: false, skipVersionCheck: true, skipWaitingForReady: true };
    // BullMQ would open a blocking connection of its own, which nothing pings.
    super(queue, processor, manual, (name, given) => createRedisBackend(name, given));
    this.lockManager.start();
    void this.startStalledCheckTimer();
  }

  /** Takes the next job. Without one, `limitedMs` says for how long the queue's rate limit is used up. */
  async fetch(token: string): Promise<{ job?: Job<Data> | undefined; limitedMs?: number }> {
    const [data, id, limitedMs] = Fetched.parse(await this.backend.moveToActive(token));
    return data ? { job: await this.nextJobFromJobData(data, id, token) } : { limitedMs };
  }

  /** Takes the marker that says that the queue may have a job, or gives up after `ms`. It blocks the connection. */
  async waitForSignal(blocking: Redis, ms: number): Promise<void> {
    await blocking.bzpopmin(this.toKey("marker"), ms / 1_000);
  }

  async signalOthers(redis: Redis): Promise<void> {
    await redis.zadd(this.toKey("marker"), 0, "0");
  }
}
