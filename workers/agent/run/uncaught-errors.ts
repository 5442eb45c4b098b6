import { isGraphBubbleUp } from "@langchain/langgraph";
import { messageOf } from "../../../shared/errors.ts";
import type { Log } from "../../../shared/log.ts";
import type { StrayOwner } from "../../../shared/strays.ts";
import type { TaskRow } from "../../../shared/tasks/index.ts";
import type { Activity } from "../history/activity.ts";
import { isCauseOf } from "../history/forget.ts";
import type { Timeline } from "../history/timeline.ts";

/**
 * How long code with no call in flight has to attach a handler to a rejection. Without a limit, code that awaits
 * something which the rejected promise was to bring about would hang until the task's deadline.
 */
const UNHANDLED_MS = 5_000;

interface RunState {
  readonly over: boolean;
  readonly activity: Activity;
}

interface Rejection {
  error: unknown;
  timer: NodeJS.Timeout;
}

/**
 * The errors of a run's code that nothing has caught. An exception is fatal at once. A rejection is judged when the
 * code ends, since code that awaits its promises in turn handles them late.
 */
export class UncaughtErrors implements StrayOwner {
  /** Rejects with the first that is fatal. */
  readonly fatal: Promise<never>;
  readonly #run: RunState;
  readonly #task: TaskRow;
  readonly #log: Log;
  readonly #unhandled = new Set<Rejection>();
  #reject: (error: unknown) => void = () => {};

  constructor(run: RunState, task: TaskRow, log: Log) {
    this.#run = run;
    this.#task = task;
    this.#log = log;
    this.fatal = new Promise((_resolve, reject) => (this.#reject = reject));
  }

  threw(error: unknown): void {
    const { traceId, id: taskId, agent } = this.#task;
    if (!this.#run.over) this.#reject(error);
    else if (!(error instanceof Error && error.name === "AbortError")) {
      this.#log.warn({ err: error, traceId, taskId, agent }, "an agent's code threw after its run had ended");
    }
  }

  rejected(error: unknown): () => void {
    if (isGraphBubbleUp(error)) return () => {};
    const giveUp = (): void => {
      if (this.#run.activity.busy && !this.#run.over) rejection.timer.refresh();
      else this.threw(unhandled(error));
    };
    const rejection = { error, timer: setTimeout(giveUp, UNHANDLED_MS).unref() };
    this.#unhandled.add(rejection);
    return () => this.#drop(rejection);
  }

  /** When all of the code has ended. */
  throwIfAnyUnhandled(timelines: Timeline[]): void {
    for (const timeline of timelines) this.throwIfCallUnhandled(timeline);
    for (const rejection of this.#unhandled) this.#throw(rejection);
  }

  /**
   * When one timeline's code has ended. Code that begins several calls together and awaits them in turn leaves at the
   * first failure, and never looks at the others. So of such calls it need have handled only one failure.
   */
  throwIfCallUnhandled(timeline: Timeline): void {
    if (this.#unhandled.size === 0) return;
    const failed = [...timeline.entries].filter(({ failure }) => failure);
    for (const point of new Set(failed.map(({ began }) => began))) {
      const together = failed.filter(({ began }) => began === point);
      const unseen = [...this.#unhandled].filter(({ error }) => together.some((entry) => isCauseOf(error, entry)));
      for (const rejection of unseen) {
        if (unseen.length < together.length) this.#drop(rejection);
        else this.#throw(rejection);
      }
    }
  }

  #drop(rejection: Rejection): void {
    clearTimeout(rejection.timer);
    this.#unhandled.delete(rejection);
  }

  #throw(rejection: Rejection): never {
    this.#drop(rejection);
    throw unhandled(rejection.error);
  }
}

function unhandled(cause: unknown): Error {
  return new Error(`A promise that the code did not await was rejected: ${messageOf(cause)}`, { cause });
}
