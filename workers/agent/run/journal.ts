import type { Usage } from "../../../sdk/client/schemas.ts";
import type { PendingRow } from "../../../shared/db/index.ts";
import {
  addUsage,
  noUsage,
  writeRun,
  type Calls,
  type CallSpan,
  type Claim,
  type NewEvent,
  type Progress,
  type RunOutcome,
  type TaskStore,
} from "../../../shared/tasks/index.ts";
import type { History } from "../history/history.ts";

const FLUSH_MS = 100;
const HALF_A_CHARACTER = /[\uD800-\uDBFF]$/;

/**
 * When a row is worth storing.
 * - `state`: a graph's own, which later tasks of the context start from. Always.
 * - `replay`: only of use to another run of this task, so not when it completes.
 * - `pause`: only together with a pause.
 * - `payment`: that a call is paid for. With the next write, as its charge is.
 */
export type RowUse = "state" | "replay" | "pause" | "payment";

/** Holds what a run has done and not yet stored. One write is in flight at a time, and takes all that has gathered. */
export class Journal {
  readonly #store: TaskStore;
  readonly #claim: Claim;
  readonly #history: History;
  readonly #onFailure: (error: unknown) => void;
  #events: NewEvent[] = [];
  #usage: Usage | null = null;
  #charges: Calls | undefined;
  #rows: { row: PendingRow; use: RowUse }[] = [];
  readonly #spans = new Map<number, CallSpan>();
  #rowsDue = false;
  #answer = "";
  /** How much of the answer is in events. */
  #sent = 0;
  #timer: NodeJS.Timeout | undefined;
  #writing: Promise<void> = Promise.resolve();
  #closed = false;

  /** `onFailure` is told when a write fails that nobody is waiting for. */
  constructor(store: TaskStore, claim: Claim, history: History, onFailure: (error: unknown) => void) {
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
    if (!text.startsWith(this.#answer)) this.restartAnswer();
    this.#answer = text;
  }

  emit(event: NewEvent): void {
    this.#takeTokens();
    this.#events.push(event);
    this.#flushSoon();
  }

  count(usage: Partial<Usage>): void {
    this.#usage = addUsage(this.#usage ?? noUsage(), usage);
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
    // on its parent, so they are dropped too.
    const intact = await this.#writing.then(
      () => true,
      () => false,
    );
    if (outcome.type === "end") this.#answer = this.#answer.toWellFormed();
    const progress = this.#take(usesKeptBy(outcome));
    await this.#write(intact ? progress : { ...progress, rows: [] }, outcome);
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
    this.#writing = this.#writing.then(async () => {
      if (this.#closed) return;
      clearTimeout(this.#timer);
      this.#timer = undefined;
      const progress = this.#take(this.#rowsDue ? ["state", "replay", "payment"] : ["payment"]);
      const { events, rows, spans, usage, charges } = progress;
      if (events.length + rows.length + spans.length > 0 || usage || charges) await this.#write(progress);
    });
    return this.#writing;
  }

  #write(progress: Progress, outcome?: RunOutcome): Promise<void> {
    const { task, lease } = this.#claim;
    return writeRun(this.#store, task, lease, progress, outcome);
  }

  #take(uses: RowUse[]): Progress & { spans: CallSpan[] } {
    this.#takeTokens();
    const rows = this.#rows.filter(({ use }) => uses.includes(use)).map(({ row }) => row);
    const progress = {
      events: this.#events,
      usage: this.#usage,
      charges: this.#charges,
      rows: uses.includes("replay") ? [...rows, ...this.#history.takeRows(this.#claim.task)] : rows,
      spans: [...this.#spans.values()],
    };
    this.#spans.clear();
    this.#rows = this.#rows.filter(({ use }) => !uses.includes(use));
    this.#events = [];
    this.#usage = null;
    this.#charges = undefined;
    this.#rowsDue = false;
    return progress;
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
