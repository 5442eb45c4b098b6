import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { TaskError } from "../../../../sdk/index.ts";
import { asStored, fingerprint } from "../../../../shared/db/index.ts";
import { messageOf } from "../../../../shared/errors.ts";
import { contentKey, type Frame } from "../../context/frame.ts";
import { perform } from "../../context/perform.ts";
import type { Entry } from "../../history/entry.ts";
import { noteAt } from "../../history/stored-state.ts";
import type { Timeline } from "../../history/timeline.ts";
import { never, type Run } from "../../run/run.ts";
import { nameOf, NodeWrites, Receipt, type Claimed } from "./node-writes.ts";
import type { Read, Write } from "./operations.ts";
import { Found, type Change, type Items } from "./stored-items.ts";

const RECEIPT = "stored/";
const FIT_MS = 1_000;
const NUMBERED = /^(.*)\/(\d+)$/s;

/** What a trace has of a call to the store, and what a replay knows it by. Keys and values may differ in every run. */
export function spanOf(operation: Read | Write): { name: string; input: unknown } {
  const { type, ...read } = operation;
  return { name: `store.${type}`, input: "value" in operation ? { namespace: operation.namespace } : asStored(read) };
}

/** One run's calls to the store. Each is part of its node's history, so a read comes back the same and a write is made once. */
export class StoreCalls {
  readonly #run: Run;
  readonly #items: Items;
  /** Both are by node, which is what the keys of a node's writes begin with. */
  readonly #receipts = new Map<string, Map<number, Receipt>>();
  readonly #tries = new Map<string, NodeWrites>();
  readonly #fitting = new WeakMap<Timeline, Promise<unknown>>();
  /** Settles once the writes that have begun are committed, whether or not the code awaits them. */
  #writing: Promise<unknown> = Promise.resolve();

  constructor(run: Run, items: Items) {
    this.#run = run;
    this.#items = items;
    for (const key of run.stored.steps.keys()) {
      const [, node, number] = (key.startsWith(RECEIPT) && NUMBERED.exec(key.slice(RECEIPT.length))) || [];
      const receipt = node && Receipt.safeParse(noteAt(run.stored, key)?.value).data;
      if (receipt) this.#receiptsOf(node).set(Number(number), receipt);
    }
  }

  async read(frame: Frame, read: Read): Promise<Found> {
    const { node, writes } = this.#tryAt(frame);
    const now = read.type === "get" ? { ...read, ...writes.current(read) } : read;
    const identity = now.type === "get" ? writes.original(now) : now;
    const key = contentKey(frame, `store/${read.type}`, identity);
    const earlierWrites = this.#writing;
    const live = async (): Promise<Found> => {
      // No earlier try wrote after this read, or its result would be stored.
      if (now.type === "get") await this.#redo(node, writes.claimUndone(now));
      return this.#traced(now, key, () => earlierWrites.then(() => this.#items.read(now)));
    };
    const value = await perform(frame, {
      key,
      kind: "read",
      accepts: () => now.type !== "get" || !writes.hasChanged(now),
      live,
    });
    const found = Found.parse(value);
    if (read.type !== "get") writes.show(found.items ?? []);
    else for (const item of found.items ?? []) Object.assign(item, { namespace: read.namespace, key: read.key });
    return found;
  }

  async write(frame: Frame, given: Write): Promise<void> {
    const { node, writes } = this.#tryAt(frame);
    const claimed = writes.claim({ ...given, ...writes.current(given) });
    const call = `${node}/${claimed.number}`;
    const timeline = this.#run.history.timelineOf(call);
    timeline.beforeResult.set(node, () => void this.#redo(node, writes.claimUndone()));
    frame.flow.noteEffect?.();

    const commit = (): Promise<void> => this.#commit(node, claimed);
    const live = async (_inside: Frame, entry: Entry): Promise<void> => {
      entry.acted = true;
      await this.#track(this.#causesAreDue(timeline).then(commit));
    };
    await perform(frame, { key: call, kind: "put", live });
    // The history had a result for it, but this try may have made up another key or value.
    await this.#track(commit()).finally(timeline.hold("put"));
  }

  /** They are in the journal when this returns. */
  async #redo(node: string, undone: Claimed[]): Promise<void> {
    const commits = undone.map((claimed) => this.#track(this.#commit(node, claimed)));
    await Promise.all(commits).catch((error: unknown) => this.#run.stop(error));
  }

  async #commit(node: string, { write, number, receipt }: Claimed): Promise<void> {
    const run = this.#run;
    if (run.over) return never();
    const call = `${node}/${number}`;
    const before = Receipt.safeParse(noteAt(run.stored, RECEIPT + call)?.value).data;
    if (before?.value === receipt.value && nameOf(before) === nameOf(receipt)) return;
    const change: Change = { ...write, call, node, former: before };
    // Nothing is awaited between the receipt and the row, so they share a commit.
    run.note(RECEIPT + call, receipt, "replay");
    const { key, value } = write;
    const store = async () => (await this.#items.write(change), { key, value });
    await (before ? store() : this.#traced(write, call, store));
  }

  /**
   * Resolves once all that led to a write will go into the next commit. A timeline stores nothing until the code has come
   * to all its effects, so other branches get a moment for that. The write is then made in any case: a task that paused
   * before the fleet had a store must not be held for it.
   */
  async #causesAreDue(timeline: Timeline): Promise<void> {
    if (timeline.unclaimed && !this.#fitting.has(timeline))
      this.#fitting.set(timeline, Promise.race([timeline.fit(), sleep(FIT_MS)]));
    await this.#fitting.get(timeline);
    // LangGraph starts the first node without waiting for the checkpoint of the graph's input.
    await setImmediate();
  }

  #track(writing: Promise<void>): Promise<void> {
    this.#writing = Promise.allSettled([this.#writing, writing]).then(() => {});
    return writing;
  }

  /** A place counts the uses of a key afresh in each try. */
  #tryAt(frame: Frame): { node: string; writes: NodeWrites } {
    const [, node = "", use] = NUMBERED.exec(contentKey(frame, "store/put", null)) ?? [];
    const writes = (use !== "1" && this.#tries.get(node)) || new NodeWrites(this.#receiptsOf(node));
    this.#tries.set(node, writes);
    return { node, writes };
  }

  #receiptsOf(node: string): Map<number, Receipt> {
    const receipts = this.#receipts.get(node) ?? new Map<number, Receipt>();
    this.#receipts.set(node, receipts);
    return receipts;
  }

  async #traced<Output>(operation: Read | Write, key: string, make: () => Promise<Output>): Promise<Output> {
    const { name, input } = spanOf(operation);
    const span = this.#run.recorder.begin("step", name, { input, call: fingerprint(key).slice(0, 12) });
    try {
      const output = await make();
      span.end({ output });
      return output;
    } catch (error) {
      span.end({ error: { code: error instanceof TaskError ? error.code : "step_error", message: messageOf(error) } });
      throw error;
    }
  }
}
