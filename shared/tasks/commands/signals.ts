import { sql } from "kysely";
import { NIL, v7 } from "uuid";
import { faultIn } from "../../agents/index.ts";
import {
  COUNT,
  derivedId,
  fingerprint,
  fromNow,
  isUniqueViolation,
  NOW,
  toJson,
  type Queryable,
} from "../../db/index.ts";
import { Refusal } from "../../errors.ts";
import { query } from "../model/tables.ts";
import type { TaskRef, TaskRow } from "../model/task.ts";
import type { Tree } from "../model/tree.ts";
import { isOpen, wake } from "../model/waits.ts";
import { takeSignal } from "../model/writes.ts";
import {
  findListener,
  findOffers,
  HAS_LISTENER,
  readSignal,
  type Listener,
  type Offer,
  type SignalFilter,
  type SignalRow,
} from "../queries/signals.ts";
import type { TaskStore } from "../store/store.ts";

// A signal and a wait are each stored first, and then whoever stored one looks for the other. So of two that come at the
// same moment, at least one finds its match. Maintenance looks too, in case that process has died in between.

export interface Stores {
  db: Queryable;
  store: TaskStore;
}

export interface SentSignal {
  tenant: string;
  name: string;
  data?: unknown;
  ttlMs: number;
  /** The one task that may take it, or the root of those that may. */
  task?: TaskRow | undefined;
  /** Only the trees that were sent to these agents may take it. */
  agents: string[] | null;
  idempotencyKey?: string | undefined;
}

const MAX_PENDING = 10_000;
/** A task that can take signals of more names at once is gathering them, and is spared a run for each. */
const MOST_IN_A_RACE = 8;

/** Resolves once the signal is stored, and has been given to a wait if one is ready for it. */
export async function sendSignal(stores: Stores, sent: SentSignal): Promise<SignalRow> {
  const { db } = stores;
  const { tenant, name, data, ttlMs, task, agents, idempotencyKey } = sent;
  const id = idempotencyKey === undefined ? v7() : derivedId(NIL, JSON.stringify(["signal", tenant, idempotencyKey]));
  const address = { tenant, name, rootId: task?.rootId ?? null, taskId: task?.id ?? null, agents };
  const requestHash = fingerprint({ name, data, taskId: task?.id });

  if (idempotencyKey === undefined || !(await readSignal(db, id))) {
    await admit(db, sent, await findListener(db, address));
    const content = { agents: agents && toJson(agents), data: toJson({ data }), requestHash };
    await query(db)
      .insertInto("signals")
      .values({ ...address, ...content, id, state: "pending", createdAt: NOW, expiresAt: fromNow(ttlMs) })
      .onConflict((conflict) => conflict.doNothing())
      .execute();
  }
  await matchSignals(stores, { tenant, names: [name], rootId: address.rootId });
  const stored = await readSignal(db, id);
  if (!stored) throw new Refusal("not_found", "The signal's task has been erased");
  if (stored.requestHash === requestHash) return stored;
  throw new Refusal("idempotency_conflict", "This idempotency key was already used for a different signal");
}

/** A signal that a wait is open for is let in whatever the limit, so that a flood of others does not keep it out. */
async function admit(db: Queryable, { tenant, data, task }: SentSignal, listener: Listener | undefined): Promise<void> {
  if (task?.phase === "ended")
    throw new Refusal("task_ended", `Task ${task.id} has already ended: it is ${task.state}`);
  if (listener) {
    const fault = faultFor(listener, data);
    if (fault === undefined) return;
    throw new Refusal("invalid_request", `The data does not fit what task ${listener.task.id} waits for: ${fault}`);
  }
  const pending = query(db).selectFrom("signals").where("tenant", "=", tenant).where("state", "=", sql.lit("pending"));
  if ((await pending.select(COUNT).executeTakeFirstOrThrow()).count < MAX_PENDING) return;
  const message = `A tenant may have ${MAX_PENDING} signals that no wait has taken: send fewer, or give them a shorter ttlMs`;
  throw new Refusal("too_many_signals", message);
}

function faultFor({ schema }: Listener, data: unknown): string | undefined {
  return schema ? faultIn(schema, data) : undefined;
}

interface Pair {
  signal: Offer;
  listener: Listener;
}

/** Gives each pending signal, the oldest first, to the oldest wait that may take it. */
export async function matchSignals(stores: Stores, filter?: SignalFilter): Promise<void> {
  const putOff: string[] = [];

  async function offer(task: TaskRef, pairs: Pair[]): Promise<void> {
    const fitting: Pair[] = [];
    for (const pair of pairs) {
      const fault = faultFor(pair.listener, pair.signal.data?.data);
      if (fault === undefined) fitting.push(pair);
      else await passOver(stores, pair, fault);
    }
    const left = await stores.store.change(task, (tree) => deliver(tree, task, fitting), "wake").catch(unlessTaken);
    putOff.push(...left.flatMap(({ signal, listener }) => [signal.id, listener.id]));
  }

  for (let offers; (offers = await findOffers(stores.db, filter, putOff)).length > 0;) {
    await Promise.all(Array.from(pairsByTask(offers), ([task, pairs]) => offer(task, pairs)));
  }
}

function pairsByTask(offers: Offer[]): Iterable<[TaskRef, Pair[]]> {
  const paired = new Set<string>();
  const byTask = new Map<string, [TaskRef, Pair[]]>();
  for (const signal of offers) {
    const listener = signal.listeners.find(({ id }) => !paired.has(id));
    if (!listener) continue;
    paired.add(listener.id);
    const [task, pairs] = byTask.get(listener.task.id) ?? [listener.task, []];
    byTask.set(task.id, [task, [...pairs, { signal, listener }]]);
  }
  return byTask.values();
}

/**
 * Returns the pairs that it has put off. A task that has been woken may be past its wait, which has then lost a race and
 * would swallow the signal. So the signal stays pending until the task pauses with that wait again, or the wait is due.
 * The same holds if a sleep or another signal is about to wake the task.
 */
function deliver(tree: Tree, ref: TaskRef, pairs: Pair[]): Pair[] {
  const task = tree.openTask(ref.id);
  const isStill = task?.phase === "paused" || task?.phase === "held";
  const names = new Set(pairs.map(({ signal }) => signal.name));
  const [winner] = names;
  return pairs.filter(({ signal, listener }) => {
    const wait = { id: listener.id, kind: "signal", taskId: ref.id } as const;
    if (!task || !isOpen(tree, wait)) return false;
    const mayLose = listener.isOutrun || (signal.name !== winner && names.size <= MOST_IN_A_RACE);
    if ((!isStill || mayLose) && !listener.isDue) return true;
    tree.write(takeSignal({ id: signal.id, waitId: wait.id, taskId: task.id }));
    wake(tree, wait, "answered", signal.data);
    return false;
  });
}

/** The signal stays for other waits. Its sender has had a 202, so the task's log is where this can be told. */
async function passOver({ db, store }: Stores, { signal, listener }: Pair, fault: string): Promise<void> {
  const { numUpdatedRows } = await query(db)
    .updateTable("signals")
    .set({ misfits: sql`misfits || to_jsonb(${listener.id}::text)` })
    .where("id", "=", signal.id)
    .where(sql<boolean>`not misfits ? ${listener.id}`)
    .executeTakeFirstOrThrow();
  if (numUpdatedRows === 0n) return;
  const text = `A signal "${signal.name}" was passed over, since its data does not fit: ${fault}`;
  await store.change(listener.task, (tree) => {
    const task = tree.openTask(listener.task.id);
    if (task) tree.emit(task, { type: "thought", data: { text } });
  });
}

/** Another process has given one of the signals to another wait. The next look will know. */
function unlessTaken(error: unknown): Pair[] {
  if (isUniqueViolation(error)) return [];
  throw error;
}

/** One pass of maintenance. A signal outlasts its time for as long as a wait that overlapped it has yet to take it. */
export async function sweepSignals(stores: Stores): Promise<void> {
  await matchSignals(stores);
  await query(stores.db)
    .updateTable("signals as s")
    .set({ state: "expired", data: null })
    .where(sql<boolean>`state = 'pending' and expires_at < now() and not ${HAS_LISTENER}`)
    .execute();
}
