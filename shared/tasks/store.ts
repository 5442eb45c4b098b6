import { setImmediate, setTimeout } from "node:timers/promises";
import { DatabaseUnavailable, isDatabaseOutage, type Pool } from "../db/postgres.ts";
import { messageOf } from "../describe-error.ts";
import type { Log } from "../telemetry/log.ts";
import { createBatchWriter, type Change, type ChangeResult } from "./batch-writer.ts";
import { contextKey } from "./load-trees.ts";
import type { TaskRef } from "./rows.ts";
import type { Outbox, Tree } from "./tree.ts";

const MAX_BATCH = 128;
const MAX_LOCK_DELAY_MS = 50;
const OUTAGE_DELAY_MS = 200;

export interface TaskStore {
  /**
   * Runs `decide` on a task's tree under its context's lock, and resolves with its result once the change has
   * committed. The change takes effect exactly once, but `decide` may be run again, so it must touch only the tree.
   */
  change<Result>(ref: TaskRef, decide: (tree: Tree) => Result, options?: { withInput: boolean }): Promise<Result>;
  /** Refuses every change that has not been sent. */
  close(): void;
}

export interface StoreOptions {
  pool: Pool;
  log: Log;
  leaseMs: number;
  /** How long a change keeps trying while Postgres is away, before it rejects with `DatabaseUnavailable`. */
  patienceMs: number;
  /** Called after each commit with what it must tell Redis. If it throws, the commit stands. */
  announce(outboxes: Outbox[]): void;
}

interface Queued extends Change {
  context: string;
  giveUpAt: number;
}

/** Group commit: changes that arrive while one batch is being written make up the next, and a lone one goes at once. */
export function createTaskStore(options: StoreOptions): TaskStore {
  const { log } = options;
  const writeBatch = createBatchWriter(options.pool, options.leaseMs, log);
  let queue: Queued[] = [];
  /** Contexts that another process had locked, and when to try each again. */
  const busy = new Map<string, { tries: number; resting: boolean }>();
  let draining = false;
  let closed = false;
  let away = false;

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
      results = await writeBatch(batch);
    } catch (error) {
      if (isDatabaseOutage(error)) return waitOutOutage(batch, error);
      for (const change of batch) {
        // One of several is at fault, and must fail alone. One in doubt may have committed, which its receipt will tell.
        if (batch.length > 1 || (change.inDoubt && !isRepeat)) await write([change], { isRepeat: batch.length === 1 });
        else settle(change, { status: "refused", error });
      }
      return;
    }
    // The batch has committed, so nothing from here on may lead back to the handler above.
    if (away) log.info("Postgres is back");
    away = false;
    announce([...results.values()].flatMap((result) => (result.status === "done" ? result.outbox : [])));
    for (const change of batch) settle(change, results.get(change) ?? { status: "locked" });
  }

  function announce(outboxes: Outbox[]): void {
    try {
      options.announce(outboxes);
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
    if (!away) log.warn({ reason: messageOf(cause) }, "Postgres is unavailable; trying again");
    queue.unshift(...batch);
    refuse((change) => closed || change.giveUpAt <= performance.now(), new DatabaseUnavailable(cause));
    // The first failure is often one dead connection, so the second try goes at once.
    if (away) await setTimeout(OUTAGE_DELAY_MS);
    away = true;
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
    change: (ref, decide, { withInput } = { withInput: false }) =>
      new Promise((resolve, reject) => {
        if (closed) return reject(storeClosed());
        queue.push({
          ref,
          withInput,
          context: contextKey(ref),
          giveUpAt: performance.now() + options.patienceMs,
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
