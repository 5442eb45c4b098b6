import { isGraphBubbleUp } from "@langchain/langgraph";
import { messageOf } from "../../../shared/describe-error.ts";
import type { StrayOwner } from "../../../shared/strays.ts";
import { isCauseOf } from "../history/forget.ts";
import type { Timeline } from "../history/timeline.ts";
import type { Run } from "./run.ts";

/** How long idle code has to attach a handler to a rejection. It may be waiting for what that rejection prevents. */
const FLOATING_MS = 5_000;

interface Floating {
  error: unknown;
  timer: NodeJS.Timeout;
}

/**
 * The errors of a run's code that nothing has caught. An exception is fatal at once. A rejection is judged when the
 * code ends, since code that awaits its promises in turn handles them late.
 */
export class RunStrays implements StrayOwner {
  /** Rejects with the first that is fatal. */
  readonly fatal: Promise<never>;
  readonly #run: Run;
  readonly #floating = new Set<Floating>();
  #reject: (error: unknown) => void = () => {};

  constructor(run: Run) {
    this.#run = run;
    this.fatal = new Promise((_resolve, reject) => (this.#reject = reject));
  }

  threw(error: unknown): void {
    const { over, claim, runtime } = this.#run;
    const { traceId, id: taskId, agent } = claim.task;
    if (!over) this.#reject(error);
    else if (!(error instanceof Error && error.name === "AbortError")) {
      runtime.log.warn({ err: error, traceId, taskId, agent }, "an agent's code threw after its run had ended");
    }
  }

  rejected(error: unknown): () => void {
    if (isGraphBubbleUp(error)) return () => {};
    const giveUp = (): void => {
      if (this.#run.activity.busy && !this.#run.over) floating.timer.refresh();
      else this.threw(unhandled(error));
    };
    const floating = { error, timer: setTimeout(giveUp, FLOATING_MS).unref() };
    this.#floating.add(floating);
    return () => this.#drop(floating);
  }

  /** When all of the code has ended. */
  throwIfAnyFloats(timelines: Timeline[]): void {
    for (const timeline of timelines) this.throwIfCallFloats(timeline);
    for (const floating of this.#floating) this.#throw(floating);
  }

  /** When one timeline's code has ended. Of calls that it began together, it need have dealt with only one failure. */
  throwIfCallFloats(timeline: Timeline): void {
    if (this.#floating.size === 0) return;
    const failed = [...timeline.entries].filter(({ failure }) => failure);
    for (const point of new Set(failed.map(({ began }) => began))) {
      const together = failed.filter(({ began }) => began === point);
      const unseen = [...this.#floating].filter(({ error }) => together.some((entry) => isCauseOf(error, entry)));
      for (const floating of unseen) {
        if (unseen.length < together.length) this.#drop(floating);
        else this.#throw(floating);
      }
    }
  }

  #drop(floating: Floating): void {
    clearTimeout(floating.timer);
    this.#floating.delete(floating);
  }

  #throw(floating: Floating): never {
    this.#drop(floating);
    throw unhandled(floating.error);
  }
}

function unhandled(cause: unknown): Error {
  return new Error(`A promise that the code did not await was rejected: ${messageOf(cause)}`, { cause });
}
