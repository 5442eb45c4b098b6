import { setTimeout } from "node:timers/promises";
import type { Redis } from "ioredis";
import { DatabaseUnavailable, isDatabaseOutage, sqlState, type Pool } from "../../db/index.ts";
import { messageOf } from "../../errors.ts";
import { LARGE_LENGTH, weighWhole } from "../../large-values/index.ts";
import type { Log } from "../../log.ts";
import { publishInterrupted, type Dispatcher, type EventBus, type LogNews } from "../../queue/index.ts";
import { contextKey, type TaskRef } from "../model/task.ts";
import type { Outbox, Tree } from "../model/tree.ts";
import { BatchWriter } from "./batch-writer.ts";
import type { Change, ChangeKind, ChangeResult, Group } from "./batch.ts";
import { KnownTrees } from "./known-trees.ts";
import { Lane } from "./lane.ts";

/** One for each lane. */
export const STORE_CONNECTIONS = 2;

const CONTEXTS_IN_BATCH = 128;
const CHANGES_IN_GROUP = 32;
const FAST_LIMITS = { groupBytes: 256 * 1024, batchBytes: 1024 * 1024 };
const NO_LIMITS = { groupBytes: Infinity, batchBytes: Infinity };
const MAX_LOCK_DELAY_MS = 50;
/** Being busy is not an outage, so a change waits this much longer for a lock than for a database that is away. */
const LOCK_PATIENCE_MS = 30_000;
const OUTAGE_DELAY_MS = 200;
const LOCK_NOT_AVAILABLE = "55P03";

export interface TaskStore {
  /**
   * Runs `decide` on a task's tree under its context's lock, and resolves with its result once the change has
   * committed. The change takes effect exactly once, but `decide` may be run again, so it must touch only the tree.
   */
  change<Result>(ref: TaskRef, decide: (tree: Tree) => Result, kind?: ChangeKind): Promise<Result>;
  /** Refuses every change that has not been sent. */
  close(): void;
}

export interface StoreOptions {
  /** It should have `STORE_CONNECTIONS` to spare. */
  pool: Pool;
  log: Log;
  leaseMs: number;
  /** How long a change keeps trying while Postgres is away, before it rejects with `DatabaseUnavailable`. */
  outageTimeoutMs: number;
  /** The stores of one process may share this, so that one claims with no read what another has submitted. */
  known?: KnownTrees | undefined;
  /** Where commits are announced. Without it they are still found in Postgres, only later. */
  queues?: { redis: Redis; dispatcher: Dispatcher; bus: EventBus };
  /** Hears of each commit, for metrics and traces. If it throws, the commit stands. */
  observe?: ((outboxes: Outbox[]) => void) | undefined;
}

interface Queued extends Change {
  line: Line;
  giveUpAt: number;
  /** It has been found to be large, or to need a row that somebody has locked. */
  slow: boolean;
  needsLock?: true;
  sent?: boolean;
  reject(error: unknown): void;
}

/** One context's changes, in order. The line as a whole is waiting in one lane, being written, or resting. */
interface Line {
  context: string;
  tenant: string;
  changes: Set<Queued>;
  /** How many times in a row it has been found locked. */
  lockedTries: number;
}

/**
 * Group commit: changes that arrive while one batch is being written make up the next, and a lone one goes at once.
 * A change that would hold up its batch is moved to a second lane, which writes one at a time on its own connection.
 */
export function createTaskStore(options: StoreOptions): TaskStore {
  const { pool, log, leaseMs, known = new KnownTrees() } = options;
  const fastWriter = new BatchWriter({ pool, known, leaseMs, ...FAST_LIMITS });
  const slowWriter = new BatchWriter({ pool, known, leaseMs, ...NO_LIMITS });
  const fastLane = new Lane<Line>(CONTEXTS_IN_BATCH, (batch) => serve(fastWriter, batch));
  const slowLane = new Lane<Line>(1, (batch) => serve(slowWriter, batch));
  const lines = new Map<string, Line>();
  let closed = false;
  let inOutage = false;

  async function serve(writer: BatchWriter, batch: Line[]): Promise<void> {
    const groups = batch.map(nextGroup).filter((group) => group !== undefined);
    const changes = groups.flat();
    for (const change of changes) change.sent = true;
    const locked = groups.filter(([change]) => !mayGoUnlocked(change));
    const unlocked = groups.filter(([change]) => mayGoUnlocked(change));
    const outage =
      (await write(writer, unlocked)) ??
      (await write(writer, [...unlocked.filter(([{ needsLock }]) => needsLock), ...locked]));
    for (const change of changes) change.sent = false;
    if (outage) await waitOutOutage(outage.cause);
    for (const line of batch) void moveOn(line);
  }

  /** Settles the changes that it can, and leaves the rest in their lines. Resolves with an outage if it meets one. */
  async function write(writer: BatchWriter, groups: Group<Queued>[], isRepeat = false): Promise<Outage | undefined> {
    const changes = groups.flat();
    if (changes.length === 0) return undefined;
    let results;
    try {
      results = await (changes.every(mayGoUnlocked) ? writer.writeIfUnchanged(groups) : writer.writeUnderLocks(groups));
    } catch (error) {
      if (isDatabaseOutage(error)) return { cause: error };
      const [lone] = changes;
      if (!lone || changes.length > 1) return writeOneByOne(writer, changes);
      if (sqlState(error) === LOCK_NOT_AVAILABLE) settle(Object.assign(lone, { slow: true }), { status: "locked" });
      // A lone change gets a second try only if it may have committed, which its receipt will tell.
      else if (lone.inDoubt && !isRepeat) return write(writer, groups, true);
      else settle(lone, { status: "refused", error });
      return undefined;
    }
    // The batch has committed, so nothing from here on may lead back to the handler above.
    if (inOutage) log.info("Postgres is back");
    inOutage = false;
    announce([...results.values()].flatMap((result) => (result.status === "done" ? (result.outbox ?? []) : [])));
    for (const change of changes) settle(change, results.get(change) ?? { status: "postponed" });
    return undefined;
  }

  /** Postgres refused some row of a batch, or found it locked. This way only the change that wrote it is affected. */
  async function writeOneByOne(writer: BatchWriter, changes: Queued[]): Promise<Outage | undefined> {
    for (const change of changes) {
      // The rest of a group would wait for the same lock as its first.
      const [first] = change.line.changes;
      const outage = change === first ? await write(writer, [[change]]) : undefined;
      if (outage) return outage;
    }
    return undefined;
  }

  /** Tells Redis what has committed. This is where a task's job is added, and where its events are published. */
  function announce(outboxes: Outbox[]): void {
    try {
      if (options.queues) {
        const { redis, dispatcher, bus } = options.queues;
        dispatcher.addJobs(outboxes.flatMap(({ dispatches }) => dispatches));
        dispatcher.wakeSender(outboxes.flatMap(({ webhookUrls }) => webhookUrls));
        bus.publish(redis, outboxes.flatMap(newsOf));
        publishInterrupted(
          redis,
          outboxes.flatMap(({ interrupted }) => interrupted),
        );
      }
      options.observe?.(outboxes);
    } catch (error) {
      log.error({ err: error }, "a commit could not be announced; recovery and streams will find it in Postgres");
    }
  }

  function settle(change: Queued, result: ChangeResult): void {
    const { line } = change;
    const [first] = line.changes;
    if (change === first) line.lockedTries = result.status === "locked" ? line.lockedTries + 1 : 0;
    if (result.status === "heavy") change.slow = true;
    else if (result.status === "needs-lock") change.needsLock = true;
    else if (result.status === "refused") refuse(change, result.error);
    else if (result.status === "done" && line.changes.delete(change)) result.resolve();
    else if (result.status === "locked" && performance.now() > change.giveUpAt + LOCK_PATIENCE_MS) {
      refuse(change, new DatabaseUnavailable(new Error("Another session keeps the task locked")));
    }
  }

  /** Puts a line in the lane of its first change, after a short rest if it was locked. */
  async function moveOn(line: Line): Promise<void> {
    if (line.lockedTries > 0) await setTimeout(Math.min(MAX_LOCK_DELAY_MS, line.lockedTries * (1 + Math.random())));
    if (closed) for (const change of line.changes) refuse(change, storeClosed());
    const [first] = line.changes;
    if (first) (first.slow ? slowLane : fastLane).add(line);
    else lines.delete(line.context);
  }

  async function waitOutOutage(cause: unknown): Promise<void> {
    if (inOutage) {
      refuseUnsent((change) => change.giveUpAt <= performance.now(), new DatabaseUnavailable(cause));
      if (!closed) await setTimeout(OUTAGE_DELAY_MS);
      return;
    }
    // The first failure is often one dead connection, so a second try goes at once, however long that took to find.
    log.warn({ reason: messageOf(cause) }, "Postgres is unavailable; trying again");
    inOutage = true;
  }

  function refuseUnsent(test: (change: Queued) => boolean, error: Error): void {
    for (const { changes } of lines.values()) {
      for (const change of changes) if (!change.sent && test(change)) refuse(change, error);
    }
  }

  return {
    change: (ref, decide, kind) =>
      new Promise((resolve, reject) => {
        if (closed) return reject(storeClosed());
        const context = contextKey(ref);
        const existing = lines.get(context);
        const line = existing ?? { context, tenant: ref.tenant, changes: new Set(), lockedTries: 0 };
        line.changes.add({
          ref,
          line,
          kind,
          slow: kind === "branch",
          giveUpAt: performance.now() + options.outageTimeoutMs,
          reject,
          decide(tree) {
            const result = decide(tree);
            return () => resolve(result);
          },
        });
        if (existing) return;
        lines.set(context, line);
        void moveOn(line);
      }),
    close() {
      closed = true;
      refuseUnsent(() => true, storeClosed());
    },
  };
}

/** Redis serves one command at a time, so large events are left for their readers to fetch from Postgres. */
function newsOf({ rootId, events }: Outbox): { rootId: string; news: LogNews }[] {
  const last = events.at(-1);
  return last ? [{ rootId, news: weighWhole(events) < LARGE_LENGTH ? events : last.id }] : [];
}

interface Outage {
  cause: unknown;
}

/** A line's first change, and those that may be applied with it. The later ones must see the result, and so wait. */
function nextGroup({ changes }: Line): Group<Queued> | undefined {
  let group: Group<Queued> | undefined;
  for (const change of changes) {
    if (!group) group = [change];
    else if (group.length < CHANGES_IN_GROUP && group.every((member) => areSiblings(member, change)))
      group.push(change);
    else break;
  }
  return group;
}

/** The runs of a tree's children do not depend on each other. Otherwise a wide tree would need a commit for each write. */
function areSiblings(one: Queued, other: Queued): boolean {
  const mayShare = [one, other].every(({ ref, kind, slow }) => kind && ref.id !== ref.rootId && !slow);
  return mayShare && one.ref.rootId === other.ref.rootId && one.ref.id !== other.ref.id;
}

function mayGoUnlocked({ ref, kind, slow, needsLock, inDoubt }: Queued): boolean {
  return kind !== undefined && kind !== "wake" && ref.id === ref.rootId && !slow && !needsLock && !inDoubt;
}

function refuse(change: Queued, error: unknown): void {
  change.line.changes.delete(change);
  change.reject(error);
}

function storeClosed(): Error {
  return new DatabaseUnavailable(new Error("The process is stopping"));
}
