import type { Usage } from "../../../sdk/client/schemas.ts";
import type { PendingRow } from "../../../shared/db/index.ts";
import type { PieceWriter } from "../../../shared/large-values/index.ts";
import {
  addUsage,
  noUsage,
  writeRun,
  type Calls,
  type CallSpan,
  type Claim,
  type ModelReply,
  type NewEvent,
  type RunOutcome,
  type TaskStore,
} from "../../../shared/tasks/index.ts";
import type { History } from "../history/history.ts";
import { Allowance, LIMITS } from "../limits.ts";
import { sizeOf } from "../size-of.ts";
import { MODEST_COUNT, MODEST_WEIGHT, modestWrites, type Gathered } from "./modest-writes.ts";

const FLUSH_MS = 100;
const HALF_A_CHARACTER = /[\uD800-\uDBFF]$/;

/**
 * When a row is worth storing.
 * - `state`: a graph's own, which later tasks of the context start from. Always.
 * - `replay`: only of use to another run of this task, so not when it completes.
 * - `note`: the same, for the note that an event was emitted. It need not share a commit with the others.
 * - `pause`: only together with a pause.
 * - `payment`: that a call is paid for. With the next write, as its charge is.
 */
export type RowUse = "state" | "replay" | "note" | "pause" | "payment";

/** Holds what a run has done and not yet stored. One write is in flight at a time, and takes all that has gathered. */
export class Journal {
  /** Of the values in its checkpoints and prompts. */
  readonly pieces: PieceWriter;
  readonly #store: TaskStore;
  readonly #claim: Claim;
  readonly #history: History;
  readonly #onFailure: (error: unknown) => void;
  #events: NewEvent[] = [];
  #usage: Usage | null = null;
  #replies: ModelReply[] = [];
  #charges: Calls | undefined;
  #rows: { row: PendingRow; use: RowUse }[] = [];
  readonly #spans = new Map<number, CallSpan>();
  readonly #allowed = {
    answer: new Allowance(LIMITS.answer),
    events: new Allowance(LIMITS.events),
    results: new Allowance(LIMITS.results),
  };
  #unsavedResults = { count: 0, bytes: 0 };
  #rowsDue = false;
  #answer = "";
  /** How much of the answer is in events. */
  #sent = 0;
  #timer: NodeJS.Timeout | undefined;
  #writing: Promise<void> = Promise.resolve();
  /** Whether the last write that was asked for has yet to take its rows, and so will take any that are added now. */
  #isQueued = false;
  #closed = false;

  /** `onFailure` is told when a write fails that nobody is waiting for, and when the run is over one of its limits. */
  constructor(
    store: TaskStore,
    claim: Claim,
    history: History,
    pieces: PieceWriter,
    onFailure: (error: unknown) => void,
  ) {
    this.pieces = pieces;
    this.#store = store;
    this.#claim = claim;
    this.#history = history;
    this.#onFailure = onFailure;
  }

  get answer(): string {
    return this.#answer;
  }

  append(text: string): void {
    if (text === "") return;
    this.#spend(this.#allowed.answer, Buffer.byteLength(text));
    // The first token is written almost at once, so that a reader sees it. The write waits two turns of the event loop,
    // because a task that answers without any I/O has ended by then, and stores everything in a single write.
    if (this.#answer === "") setImmediate(() => setImmediate(() => this.#flush()));
    else this.#flushSoon();
    this.#answer += text;
  }

  restartAnswer(): void {
    this.#takeTokens();
    this.#answer = "";
    this.#sent = 0;
  }

  /** Makes the streamed answer equal `text`, sending no more than it must. */
  completeAnswer(text: string): void {
    const goesOn = text.startsWith(this.#answer);
    this.#spend(this.#allowed.answer, Buffer.byteLength(goesOn ? text.slice(this.#answer.length) : text));
    if (!goesOn) this.restartAnswer();
    this.#answer = text;
  }

  emit(event: NewEvent): void {
    // Artifacts have a limit of their own, for the whole task.
    if (event.type !== "artifact") this.#spend(this.#allowed.events, sizeOf(event.data).total);
    this.#takeTokens();
    this.#events.push(event);
    this.#flushSoon();
  }

  /** Whether calls have ended faster than they are stored, so that the next must wait for a `save`. */
  get isBehind(): boolean {
    return this.#unsavedResults.count >= MODEST_COUNT || this.#unsavedResults.bytes >= MODEST_WEIGHT;
  }

  countResult(bytes: number): void {
    this.#spend(this.#allowed.results, bytes);
    this.#unsavedResults.count++;
    this.#unsavedResults.bytes += bytes;
  }

  /**
   * A total differs from run to run, so code that caught this error would not replay the same way: the run ends here. The
   * error is thrown as well, since a loop that awaits nothing would otherwise never stop.
   */
  #spend(allowance: Allowance, bytes: number): void {
    try {
      allowance.spend(bytes);
    } catch (error) {
      // The failure does not wait for a flood to be stored. A retry emits its events anew, and needs no notes.
      if (!this.#closed && allowance === this.#allowed.events) {
        this.#events = this.#events.filter(({ type }) => type !== "thought" && type !== "progress");
        this.#rows = this.#rows.filter(({ use }) => use !== "note");
      }
      this.#onFailure(error);
      throw error;
    }
  }

  count(usage: Partial<Usage>): void {
    this.#usage = addUsage(this.#usage ?? noUsage(), usage);
  }

  countReply(reply: ModelReply, savedTokens: number | undefined): void {
    this.count({ ...reply, modelCalls: 1, savedTokens });
    this.#replies.push(reply);
  }

  /** A span goes with the next write, and causes one only if it is wanted `soon`. */
  trace(span: CallSpan, { soon }: { soon: boolean }): void {
    this.#spans.set(span.number, span);
    if (soon) this.#flushSoon();
  }

  /** Resolves once the budgets have paid for a call. Its `payment` is stored in the same commit. */
  pay(call: keyof Calls, payment?: PendingRow): Promise<void> {
    this.#charge(call, 1);
    if (payment) this.add(payment, "payment");
    return this.#writeNext();
  }

  refund(call: keyof Calls): void {
    this.#charge(call, -1);
  }

  #charge(call: keyof Calls, count: number): void {
    (this.#charges ??= { modelCalls: 0, toolCalls: 0 })[call] += count;
  }

  add(row: PendingRow, use: RowUse): void {
    this.#rows.push({ row, use });
  }

  /** Resolves once everything so far is committed. */
  save(): Promise<void> {
    this.#rowsDue = true;
    return this.#writeNext();
  }

  saveSoon(): void {
    this.#rowsDue = true;
    this.#flushSoon();
  }

  /** The run's last write. */
  async finish(outcome: RunOutcome): Promise<void> {
    this.close();
    // If an earlier write failed, its rows are lost. The rows that are left may depend on those, as a checkpoint does
    // on its parent and a piece on those in it, so they are dropped too.
    const intact = await this.#writing.then(
      () => true,
      () => false,
    );
    if (outcome.type === "end") this.#answer = this.#answer.toWellFormed();
    const gathered = await this.#take(usesKeptBy(outcome));
    await this.#write(intact ? gathered : { ...gathered, pieces: [], notes: [], rows: [] }, outcome);
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#timer);
  }

  #flushSoon(): void {
    if (!this.#closed) this.#timer ??= setTimeout(() => this.#flush(), FLUSH_MS);
  }

  #flush(): void {
    if (!this.#closed) this.#writeNext().catch(this.#onFailure);
  }

  #writeNext(): Promise<void> {
    if (this.#isQueued) return this.#writing;
    this.#isQueued = true;
    this.#writing = this.#writing.then(async () => {
      this.#isQueued = false;
      if (this.#closed) return;
      clearTimeout(this.#timer);
      this.#timer = undefined;
      const gathered = await this.#take(this.#rowsDue ? ["state", "replay", "payment"] : ["payment"]);
      const { events, rows, spans, pieces, notes, usage, charges } = gathered;
      const hasAny = [events, rows, spans, pieces, notes].some(({ length }) => length > 0);
      if (hasAny || usage || charges) await this.#write(gathered);
    });
    return this.#writing;
  }

  async #write(gathered: Gathered, outcome?: RunOutcome): Promise<void> {
    const { task, lease } = this.#claim;
    const writes = modestWrites(gathered);
    for (const write of writes)
      await writeRun(this.#store, task, lease, write, write === writes.at(-1) ? outcome : undefined);
  }

  /** All is taken at one moment, before anything is awaited. */
  async #take(uses: RowUse[]): Promise<Gathered> {
    this.#takeTokens();
    const forReplay = uses.includes("replay");
    const rowsFor = (wanted: RowUse[]) => this.#rows.filter(({ use }) => wanted.includes(use)).map(({ row }) => row);
    const gathered = {
      events: this.#events,
      usage: this.#usage,
      replies: this.#replies,
      charges: this.#charges,
      rows: forReplay ? [...rowsFor(uses), ...this.#history.takeRows(this.#claim.task)] : rowsFor(uses),
      notes: forReplay ? rowsFor(["note"]) : [],
      spans: [...this.#spans.values()],
    };
    this.#spans.clear();
    this.#rows = this.#rows.filter(({ use }) => !uses.includes(use === "note" ? "replay" : use));
    this.#events = [];
    this.#usage = null;
    this.#replies = [];
    this.#charges = undefined;
    this.#rowsDue = false;
    if (forReplay) this.#unsavedResults = { count: 0, bytes: 0 };
    return { ...gathered, pieces: await this.pieces.takeRows() };
  }

  #takeTokens(): void {
    const text = this.#answer.slice(this.#sent).replace(HALF_A_CHARACTER, "");
    if (text === "") return;
    this.#events.push({ type: "token", data: { offset: this.#sent, text } });
    this.#sent += text.length;
  }
}

function usesKeptBy(outcome: RunOutcome): RowUse[] {
  switch (outcome.type) {
    case "pause":
      return ["state", "replay", "pause"];
    case "outage":
    case "release":
    case "error":
      return ["state", "replay"];
    case "end":
      return outcome.state === "failed" ? ["state", "replay"] : ["state"];
    case "handoff":
    case "hold":
      return [];
  }
}
