import { Queue } from "bullmq";
import type { Redis } from "ioredis";
import type { Dispatch, TaskRef } from "../tasks/rows.ts";
import type { Log } from "../telemetry/log.ts";
import { REDIS_PREFIX } from "./redis.ts";

export interface Dispatcher {
  /** Never fails: a job that does not reach Redis is sent again by recovery. */
  send(dispatches: Dispatch[]): void;
  /** An agent's queue. A job's data says only which task to look at. */
  queue(agent: string): Queue<TaskRef>;
  close(): Promise<void>;
}

export function createDispatcher(redis: Redis, log: Log): Dispatcher {
  const queues = new Map<string, Queue<TaskRef>>();

  function queue(agent: string): Queue<TaskRef> {
    let found = queues.get(agent);
    if (!found) {
      found = new Queue<TaskRef>(agent, {
        connection: redis,
        prefix: REDIS_PREFIX,
        // With these, a queue first used during an outage neither hangs nor stays broken.
        skipVersionCheck: true,
        skipWaitingForReady: true,
        streams: { events: { maxLen: 100 } },
        defaultJobOptions: { removeOnComplete: true, removeOnFail: true },
      });
      found.on("error", (error) => log.debug({ err: error, agent }, "queue error"));
      queues.set(agent, found);
    }
    return found;
  }

  return {
    queue,
    send(dispatches) {
      if (redis.status !== "ready") return;
      for (const agent of new Set(dispatches.map((dispatch) => dispatch.agent))) {
        const jobs = dispatches
          .filter((dispatch) => dispatch.agent === agent)
          .map(({ task, jobId, delayMs, urgent }) => ({
            name: "run",
            data: task,
            opts: { jobId, delay: delayMs, lifo: urgent },
          }));
        queue(agent)
          .addBulk(jobs)
          .catch((error: unknown) => log.warn({ err: error, agent }, "dispatch failed; recovery will repeat it"));
      }
    },
    async close() {
      await Promise.all(Array.from(queues.values(), (open) => open.close()));
    },
  };
}
