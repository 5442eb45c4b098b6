import { Activity } from "./activity.ts";
import { bareRow, entryOf, type Entry, type EntryKind, type OpenWait } from "./entry.ts";
import { forget } from "./forget.ts";
import { enclosingPaths, innerPaths } from "./keys.ts";
import type { StoppedCall } from "./stopped-call.ts";

/** How long code that has stopped short of its history is given to go on, beyond the time that it took before. */
const MOMENT_MS = 1_000;
const DELAY_ALLOWANCE = 1.5;

export interface TimelineHost {
  activity: Activity;
  build: string;
  /** Whether the run has ended. */
  over(): boolean;
  /** Whether a replay takes as long over each result as the first run did, so that the code's own timers win as they did. */
  paced: boolean;
  /** Ends the run, for one that is paced. */
  replayPaced(): void;
}

interface Handover {
  entry: Entry;
  rank: number;
  take(this: void): void;
}

/**
 * The calls of a function agent, or of one node of a graph. Results are handed to the code one at a time, each once the
 * code has done all that it can with the last. So their order decides every race, and a replay keeps that order.
 */
export class Timeline {
  readonly activity: Activity;
  /** The calls that are being made for real. They may yet lead to a call that the history expects. */
  readonly running = new Set<Entry>();
  /** The waits of effects that only a tool's limit has kept from beginning. They are owed, though no code awaits them. */
  readonly heldBack = new Set<OpenWait>();
  readonly stopped = new Map<string, StoppedCall>();
  /** Of a node: what must go into the journal with its result, each under a name of its own. */
  readonly beforeResult = new Map<string, () => void>();

  readonly #host: TimelineHost;
  readonly #entries = new Map<string, Entry>();
  readonly #byEnclosingPath = new Map<string, Entry[]>();
  readonly #settledOrder = new Map<Entry, number>();
  readonly #changed = new Set<Entry>();
  /** Calls inside a step that has ended. The step's row stands for them, so they are stored only after an error. */
  readonly #spared = new Set<Entry>();
  /** The stored calls that the code has yet to make, the earliest last. */
  #expected: Entry[] = [];
  #unclaimed = new Set<Entry>();
  readonly #handovers: Handover[] = [];
  readonly #inFlight = new Set<() => void>();
  readonly #abandonable: (() => void)[] = [];
  readonly #whenFit: ((unclaimed?: Entry) => void)[] = [];
  #given = 0;
  #last = 0;
  #calls = 0;
  /** The last position that the code had been given when it returned. */
  #returnedAt = Infinity;
  /** The last position after which the code made a call on a timer or I/O of its own. */
  #lastDelayed = 0;
  #startedAt = 0;
  #progressAt = 0;
  /** Whether the code is still busy with what the last result woke. */
  #waking = false;
  #scheduled = false;
  #closed = false;
  #timer: NodeJS.Timeout | undefined;

  /** The results of waits that no run has seen are given in the order in which they are listed. */
  constructor(host: TimelineHost, stored: Entry[]) {
    this.#host = host;
    this.activity = new Activity(host.activity);
    for (const entry of stored) {
      this.#entries.set(entry.key, entry);
      if (entry.awaited) this.#settledOrder.set(entry, this.#settledOrder.size + 1);
    }
    this.#start();
  }

  /** The earliest effect or wait that the code has not come to. */
  get unclaimed(): Entry | undefined {
    return this.#unclaimed.values().next().value;
  }

  /** Whether the code has come to its end. What it left running may finish, but begins nothing new. */
  get closed(): boolean {
    return this.#closed;
  }

  close(): void {
    this.#closed = true;
    for (const abandon of this.#abandonable) abandon();
  }

  /** Counts a call as in flight. Once the timeline is closed, nobody waits for a model or for the grace of a wait. */
  hold(kind: EntryKind): () => void {
    const letGo = this.activity.hold();
    const release = (): void => {
      this.#inFlight.delete(release);
      letGo();
    };
    if (kind !== "model") this.#inFlight.add(release);
    if (kind === "model" || kind === "sleep" || kind === "signal") this.#abandonable.push(release);
    return release;
  }

  /** Whether some call, other than to a model, has yet to give the code its result. */
  get hasUnfinishedCall(): boolean {
    return this.#inFlight.size + this.stopped.size > 0;
  }

  get hasReturned(): boolean {
    return this.#returnedAt < Infinity;
  }

  noteReturn(): void {
    this.#returnedAt = Math.min(this.#returnedAt, this.#given);
  }

  /** How many waits in a row the branches that the code left behind have had since, on average. */
  get roundsSinceReturn(): number {
    const entries = [...this.#entries.values()];
    const isLate = (point: number | null): boolean => (point ?? Infinity) > this.#returnedAt;
    const branches = entries.filter(({ began, position }) => !isLate(began) && isLate(position));
    const rounds = new Set(entries.flatMap(({ began, awaited }) => (awaited && isLate(began) ? began : [])));
    return rounds.size / Math.max(1, branches.length);
  }

  get entries(): Iterable<Entry> {
    return this.#entries.values();
  }

  has(key: string): boolean {
    return this.#entries.has(key);
  }

  /** Whether the code has been given some result since it made this call, which may thus have lost a race. */
  isOvertaken(key: string): boolean {
    return (this.#entries.get(key)?.began ?? Infinity) < this.#given;
  }

  /** The stored calls of one kind that the code made at this very point before, and has not made now, in order. */
  dueNow(kind: EntryKind): Entry[] {
    const later = this.#expected.findLastIndex(({ began }) => (began ?? 0) > this.#given);
    const due = this.#expected.slice(later + 1).filter((entry) => !entry.claimed && entry.kind === kind);
    return due.toSorted((a, b) => (a.number ?? 0) - (b.number ?? 0));
  }

  /** Notes that the code has made a call, and gives what is known of it. */
  claim(key: string, kind: EntryKind): Entry {
    const entry = this.#entries.get(key) ?? entryOf(bareRow(key, null));
    this.#entries.set(key, entry);
    if (entry.began === null) {
      const delayMs = this.#waking ? null : Math.round(performance.now() - this.#startedAt);
      // What 0.1.0 did stays the work of another build.
      const build = entry.binding ? entry.build : this.#host.build;
      Object.assign(entry, { kind, number: ++this.#calls, began: this.#given, delayMs, build });
      this.#changed.add(entry);
    } else if (this.#waking && entry.delayMs !== null) this.noteDeviation();
    entry.claimedAt = performance.now();
    this.#markClaimed(entry);
    return entry;
  }

  /**
   * Is called on any sign that the code has taken another way than in an earlier run. The code need not have changed.
   * Say that it races a call against a timer of its own, and that the timer won. In a replay the stored result comes at
   * once, and wins instead. So if the history shows such a timer, this ends the run, and the next run is paced: it
   * gives each result no sooner than it first came.
   */
  noteDeviation(): void {
    if (this.#lastDelayed > 0 && !this.#host.paced) this.#host.replayPaced();
  }

  /**
   * Adds something that is no call, such as a graph's own `interrupt()`, to what the code must come to before it may
   * have a new effect or end.
   */
  bind(key: string, what: string, build: string | null = null): void {
    this.#unclaimed.add({ ...entryOf(bareRow(key, null)), build, binding: { what, finished: false } });
  }

  /** Takes back what `bind` has added under the keys that open with `prefix`. */
  unbind(prefix: string): void {
    for (const entry of this.#unclaimed) if (entry.key.startsWith(prefix)) this.#markClaimed(entry);
  }

  storedInside(path: string): Entry[] {
    return innerPaths(path).flatMap((each) => this.#byEnclosingPath.get(each) ?? []);
  }

  /** Claims the stored calls inside a step, whose own stored result stands for them. */
  claimInside(path: string): Entry[] {
    const inside = this.storedInside(path);
    for (const entry of inside) this.#markClaimed(entry);
    return inside;
  }

  /** Resolves when the code may be given this entry's result. */
  turn(entry: Entry): Promise<void> {
    const rank = entry.position ?? this.#last + (this.#settledOrder.get(entry) ?? Infinity);
    return new Promise((take) => {
      this.#handovers.splice(this.#handovers.findLastIndex((turn) => turn.rank <= rank) + 1, 0, { entry, rank, take });
      this.#advanceSoon();
    });
  }

  /** Resolves once every effect and wait of the history is claimed, or else with one that the code does not come to. */
  async fit(): Promise<Entry | undefined> {
    if (this.#unclaimed.size === 0) return undefined;
    return new Promise((resolve) => {
      this.#whenFit.push(resolve);
      this.#progressAt = performance.now();
      this.#advanceSoon();
    });
  }

  /** After an error: drops what has not been acted on. Returns whether a later attempt could only repeat the error. */
  forget(error: unknown): boolean {
    // The code failed before it had made all the calls of its history. It may be the wrong build for this task, so its
    // error is no reason to clear results that the right one will need.
    if (this.#unclaimed.size > 0) return false;
    const { cleared, final } = forget([...this.#entries.values()], error);
    for (const entry of [...this.#spared, ...cleared]) this.#changed.add(entry);
    this.#spared.clear();
    return final;
  }

  /** For code that starts again from its top within one run. */
  rewind(): void {
    this.forget(undefined);
    this.stopped.clear();
    this.beforeResult.clear();
    for (const entry of this.#entries.values()) Object.assign(entry, { claimed: false, inner: [] });
    this.#start();
  }

  /**
   * The entries to store. There are none until the code has made every effect and wait of its history again. Otherwise
   * a build that turns out not to fit would leave rows behind, and the build that does fit would be held to them.
   */
  takeChanges(): Entry[] {
    if (this.#unclaimed.size > 0) return [];
    const changes = [...this.#changed];
    this.#changed.clear();
    return changes;
  }

  #start(): void {
    this.#byEnclosingPath.clear();
    for (const entry of this.#entries.values()) {
      for (const path of enclosingPaths(entry.key)) {
        const inside = this.#byEnclosingPath.get(path) ?? [];
        inside.push(entry);
        this.#byEnclosingPath.set(path, inside);
      }
    }
    const entries = [...this.#entries.values()].toSorted((a, b) => (a.began ?? -1) - (b.began ?? -1));
    this.#expected = entries.filter(({ began }) => began !== null).reverse();
    this.#unclaimed = new Set(entries.filter(({ binding }) => binding));
    this.#last = entries.reduce((last, { position, began }) => Math.max(last, position ?? began ?? 0), 0);
    this.#calls = entries.reduce((last, { number }) => Math.max(last, number ?? 0), 0);
    this.#lastDelayed = entries.findLast(({ delayMs }) => delayMs !== null)?.began ?? 0;
    this.#given = 0;
    this.#startedAt = this.#progressAt = performance.now();
  }

  #markClaimed(entry: Entry): void {
    entry.claimed = true;
    this.#unclaimed.delete(entry);
    if (this.#handovers.length + this.#whenFit.length === 0) return;
    this.#progressAt = performance.now();
    this.#advanceSoon();
  }

  /**
   * The next result must wait until the code has done all that it can with the last. A `nextTick` that is asked for
   * from a microtask runs only once no microtask is left, however long the code's chains of promises are.
   */
  #advanceSoon(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    queueMicrotask(() => process.nextTick(() => this.#advance()));
  }

  #advance(): void {
    this.#scheduled = this.#waking = false;
    clearTimeout(this.#timer);
    if (this.#host.over()) return;
    if (this.#unclaimed.size === 0) for (const resolve of this.#whenFit.splice(0)) resolve();
    while (this.#expected.at(-1)?.claimed) this.#expected.pop();

    const [turn] = this.#handovers;
    const expected = this.#expected.at(-1);
    if (!turn) return this.#awaitClaims();
    if (expected && (expected.began ?? 0) < (turn.entry.position ?? Infinity)) {
      if (!this.#hasWaitedFor([expected])) return;
      this.noteDeviation();
      if (this.#host.over()) return;
      this.#stopExpecting();
    }
    if (this.#isTooEarlyFor(turn.entry)) return;
    this.#handovers.shift();
    this.#give(turn);
  }

  #isTooEarlyFor({ position, claimedAt = 0, tookMs }: Entry): boolean {
    const isPaced = this.#host.paced && position !== null && position <= this.#lastDelayed;
    const leftMs = isPaced ? claimedAt + (tookMs ?? 0) - performance.now() : 0;
    if (leftMs > 0) this.#timer = setTimeout(() => this.#advanceSoon(), leftMs);
    return leftMs > 0;
  }

  #awaitClaims(): void {
    if (this.#whenFit.length === 0) return;
    if (this.running.size > 0) this.#progressAt = performance.now();
    if (!this.#hasWaitedFor(this.#unclaimed)) return;
    for (const resolve of this.#whenFit.splice(0)) resolve(this.unclaimed);
  }

  /** If the code may still come to these calls, this asks to be called again once it has had its time. */
  #hasWaitedFor(entries: Iterable<Entry>): boolean {
    let dueAt = this.#progressAt;
    for (const { delayMs } of entries) dueAt = Math.max(dueAt, this.#startedAt + (delayMs ?? 0) * DELAY_ALLOWANCE);
    const leftMs = dueAt + MOMENT_MS - performance.now();
    // In a busy process the timer can fire while the I/O that the code awaits is ready and unread. The immediate lets
    // that I/O be handled first.
    if (leftMs > 0) this.#timer = setTimeout(() => setImmediate(() => this.#advanceSoon()), leftMs);
    return leftMs <= 0;
  }

  /**
   * The code has changed, and no longer makes some calls that had no effect. Their results stay stored, but lose their
   * places in the order, so that no later run waits for the code to make them.
   */
  #stopExpecting(): void {
    const passed = this.#expected.splice(0).filter(({ claimed, binding }) => !claimed && !binding);
    const next = this.#handovers[0]?.entry.position ?? this.#given + 1;
    for (const entry of passed.filter(({ began }) => (began ?? 0) < next)) {
      Object.assign(entry, { began: null, position: null });
      this.#changed.add(entry);
    }
  }

  #give({ entry, take }: Handover): void {
    if (entry.position === null) {
      entry.position = ++this.#last;
      entry.tookMs = Math.floor(performance.now() - (entry.claimedAt ?? 0));
      this.#changed.add(entry);
    }
    for (const inner of entry.result && "error" in entry.result ? [] : entry.inner) {
      inner.enclosed = true;
      if (inner.position !== null && this.#changed.delete(inner)) this.#spared.add(inner);
    }
    this.#given = Math.max(this.#given, entry.position);
    this.#progressAt = performance.now();
    this.#waking = true;
    take();
    this.#advanceSoon();
  }
}
