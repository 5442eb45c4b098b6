import { setImmediate, setTimeout } from "node:timers/promises";
import { Redis } from "ioredis";
import { DatabaseUnavailable, isDatabaseOutage, type Pool } from "../../db/index.ts";
import { messageOf } from "../../errors.ts";
import type { Log } from "../../log.ts";
import { publishEvents, publishInterrupted, type Dispatcher } from "../../queue/index.ts";
import { contextKey, type TaskRef } from "../model/task.ts";
import type { Outbox, Tree } from "../model/tree.ts";
import { BatchWriter, type Change, type ChangeResult } from "./batch-writer.ts";
import type { Wants } from "./load-trees.ts";

const MAX_BATCH = 128;
const MAX_LOCK_DELAY_MS = 50;
const OUTAGE_DELAY_MS = 200;

export interface TaskStore {
  /**
   * Runs `decide` on a task's tree under its context's lock, and resolves with its result once the change has
   * committed. The change takes effect exactly once, but `decide` may be run again, so it must touch only the tree.
   */
  change<Result>(ref: TaskRef, decide: (tree: Tree) => Result, wants?: Wants): Promise<Result>;
  /** Refuses every change that has not been sent. */
  close(): void;
}

export interface StoreOptions {
  pool: Pool;
  log: Log;
  leaseMs: number;
  /** How long a change keeps trying while Postgres is away, before it rejects with `DatabaseUnavailable`. */
  outageTimeoutMs: number;
  /** Where commits are announced. Without it they are still found in Postgres, only later. */
  queues?: { redis: Redis; dispatcher: Dispatcher };
  /** Hears of each commit, for metrics and traces. If it throws, the commit stands. */
  observe?: ((outboxes: Outbox[]) => void) | undefined;
}

interface Queued extends Change {
  context: string;
  giveUpAt: number;
}

/** Group commit: changes that arrive while one batch is being written make up the next, and a lone one goes at once. */
export function createTaskStore(options: StoreOptions): TaskStore {
  const { log } = options;
  const writer = new BatchWriter(options.pool, options.leaseMs);
  let queue: Queued[] = [];
  /** The contexts that another process had locked. One that is `resting` is left out of batches for a moment. */
  const busy = new Map<string, { tries: number; resting: boolean }>();
  let draining = false;
  let closed = false;
  let inOutage = false;

  /** The first queued change of each context. Its later ones must see the result, so they wait for another batch. */
  function takeBatch(): Queued[] {
    const batch = new Map<string, Queued>();
    queue = queue.filter((change) => {
      if (batch.size >= MAX_BATCH || batch.has(change.context) || busy.get(change.context)?.resting) return true;
      batch.set(change.context, change);
      return false;
    });
    return [...batch.values()];
  }

  async function drain(): Promise<void> {
    if (draining) return;
    draining = true;
    // Lets the requests that arrived in this turn of the event loop join the first batch.
    await setImmediate();
    for (let batch = takeBatch(); batch.length > 0; batch = takeBatch()) await write(batch);
    draining = false;
  }

  async function write(batch: Queued[], { isRepeat = false } = {}): Promise<void> {
    let results;
    try {
      results = await writer.write(batch);
    } catch (error) {
      if (isDatabaseOutage(error)) return waitOutOutage(batch, error);
      for (const change of batch) {
        // Postgres refused some row of the batch. Each change is written again by itself, so that only the bad one
        // fails. A lone change gets a second try only if it may have committed, which its receipt will tell.
        if (batch.length > 1 || (change.inDoubt && !isRepeat)) await write([change], { isRepeat: batch.length === 1 });
        else settle(change, { status: "refused", error });
      }
      return;
    }
    // The batch has committed, so nothing from here on may lead back to the handler above.
    if (inOutage) log.info("Postgres is back");
    inOutage = false;
    announce([...results.values()].flatMap((result) => (result.status === "done" ? result.outbox : [])));
    for (const change of batch) settle(change, results.get(change) ?? { status: "locked" });
  }

  /** Tells Redis what has committed. This is where a task's job is added, and where its events are published. */
  function announce(outboxes: Outbox[]): void {
    try {
      if (options.queues) {
        const { redis, dispatcher } = options.queues;
        dispatcher.addJobs(outboxes.flatMap(({ dispatches }) => dispatches));
        dispatcher.wakeSender(outboxes.flatMap(({ webhookUrls }) => webhookUrls));
        for (const { rootId, events, interrupted } of outboxes) {
          publishEvents(redis, rootId, events);
          publishInterrupted(redis, interrupted);
        }
      }
      options.observe?.(outboxes);
    } catch (error) {
      log.error({ err: error }, "a commit could not be announced; recovery and streams will find it in Postgres");
    }
  }

  function settle(change: Queued, result: ChangeResult): void {
    if (result.status === "locked") return tryAgainShortly(change);
    busy.delete(change.context);
    if (result.status === "done") result.resolve();
    else change.reject(result.error);
  }

  function tryAgainShortly(change: Queued): void {
    if (closed) return change.reject(storeClosed());
    const state = { tries: (busy.get(change.context)?.tries ?? 0) + 1, resting: true };
    busy.set(change.context, state);
    queue.unshift(change);
    void setTimeout(Math.min(MAX_LOCK_DELAY_MS, state.tries * (1 + Math.random()))).then(() => {
      state.resting = false;
      return drain();
    });
  }

  async function waitOutOutage(batch: Queued[], cause: unknown): Promise<void> {
    if (!inOutage) log.warn({ reason: messageOf(cause) }, "Postgres is unavailable; trying again");
    queue.unshift(...batch);
    refuse((change) => closed || change.giveUpAt <= performance.now(), new DatabaseUnavailable(cause));
    // The first failure is often one dead connection, so the second try goes at once.
    if (inOutage) await setTimeout(OUTAGE_DELAY_MS);
    inOutage = true;
  }

  function refuse(test: (change: Queued) => boolean, error: Error): void {
    queue = queue.filter((change) => {
      if (!test(change)) return true;
      busy.delete(change.context);
      change.reject(error);
      return false;
    });
  }

  return {
    change: (ref, decide, wants = {}) =>
      new Promise((resolve, reject) => {
        if (closed) return reject(storeClosed());
        queue.push({
          ref,
          wants,
          context: contextKey(ref),
          giveUpAt: performance.now() + options.outageTimeoutMs,
          reject,
          decide(tree) {
            const result = decide(tree);
            return () => resolve(result);
          },
        });
        void drain();
      }),
    close() {
      closed = true;
      refuse(() => true, storeClosed());
    },
  };
}

function storeClosed(): Error {
  return new DatabaseUnavailable(new Error("The process is stopping"));
}
