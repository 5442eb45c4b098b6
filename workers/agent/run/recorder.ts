import { CUT_OFF, type CallSpan, type RunOutcome, type SpanDetail } from "../../../shared/tasks/index.ts";
import type { Journal } from "./journal.ts";

/** A call that has lasted this long is stored while it is open, so that a trace shows what a task is stuck on. */
const SLOW_MS = 2_000;

export interface OpenSpan {
  number: number;
  elapsedMs(): number;
  /** Adds to a call that goes on, so that it is recorded however the call ends. */
  note(detail: SpanDetail, name?: string): void;
  end(detail: SpanDetail, name?: string): void;
}

/** Times a run's model calls, tool calls and steps, and puts them in its journal. */
export class Recorder {
  readonly #journal: Journal;
  /** Times are reckoned from the claim, so that they are on the database's clock like the rest of a trace. */
  readonly #epoch: number;
  readonly #open = new Map<CallSpan, NodeJS.Timeout>();
  #count = 0;
  #closed = false;

  constructor(journal: Journal, claimedAt: string) {
    this.#journal = journal;
    this.#epoch = Date.parse(claimedAt) - performance.now();
  }

  begin(kind: CallSpan["kind"], name: string, detail: SpanDetail): OpenSpan {
    const began = performance.now();
    const span: CallSpan = { number: ++this.#count, kind, name, startedAt: this.#now(), endedAt: null, detail };
    let shown = false;
    const show = (): void => {
      shown = true;
      this.#journal.trace(span, { soon: true });
    };
    if (!this.#closed) this.#open.set(span, setTimeout(show, SLOW_MS));
    const forget = (): boolean => {
      clearTimeout(this.#open.get(span));
      return this.#open.delete(span);
    };
    return {
      number: span.number,
      elapsedMs: () => Math.round(performance.now() - began),
      note: (more, newName = span.name) =>
        void Object.assign(span, { name: newName, detail: { ...span.detail, ...more } }),
      end: (more, finalName = span.name) => {
        const ended = { ...span, name: finalName, endedAt: this.#now(), detail: { ...span.detail, ...more } };
        if (forget()) this.#journal.trace(ended, { soon: shown });
      },
    };
  }

  /** Ends the calls that are still open, with the run's own error if it has one. */
  close(outcome: RunOutcome | null): void {
    // Nothing is wrong with a step that its run pauses or hands off in.
    const intended = outcome?.type === "pause" || outcome?.type === "handoff";
    const error = intended ? undefined : ((outcome && "error" in outcome ? outcome.error : undefined) ?? CUT_OFF);
    this.#closed = true;
    for (const [span, timer] of this.#open) {
      clearTimeout(timer);
      this.#journal.trace(
        { ...span, endedAt: this.#now(), detail: { ...span.detail, error, cutOff: true } },
        { soon: false },
      );
    }
    this.#open.clear();
  }

  #now(): string {
    return new Date(this.#epoch + performance.now()).toISOString();
  }
}
