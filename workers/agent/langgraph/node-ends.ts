import { lingerFor } from "../history/activity.ts";
import type { Timeline } from "../history/timeline.ts";
import { never, type Run } from "../run/run.ts";

/**
 * Holds back a node's result while the node has a loose end: an effect in flight, a call of its history that it has not
 * made, or a failure that it may not have handled. A node never runs again once its result is stored, so after that
 * nothing could mend these.
 */
export class NodeEnds {
  readonly #run: Run;
  readonly #withheld = new Map<string, { writes: (() => void)[]; stored: Promise<void> }>();

  constructor(run: Run) {
    this.#run = run;
  }

  /** Is given the way to store each write of a graph task's result. They are stored together, or not at all. */
  add(graphTask: string, write: () => void): void {
    const withheld = this.#withheld.get(graphTask);
    if (withheld) return void withheld.writes.push(write);
    const timeline = this.#run.history.timeline(graphTask);
    const writes = [write];
    const store = (): void => {
      this.#withheld.delete(graphTask);
      this.#run.history.finish(graphTask);
      for (const each of writes) each();
    };
    if (hasLooseEnd(timeline)) this.#withheld.set(graphTask, { writes, stored: this.#settle(timeline).then(store) });
    else store();
  }

  async allStored(): Promise<void> {
    await Promise.all(Array.from(this.#withheld.values(), ({ stored }) => stored));
  }

  async #settle(timeline: Timeline): Promise<void> {
    const run = this.#run;
    await run.requireFit(timeline, "end the node");
    await lingerFor(timeline.activity, () => timeline.close());
    try {
      run.uncaught.throwIfCallUnhandled(timeline);
    } catch (error) {
      run.uncaught.threw(error);
      await never();
    }
    // The node runs again once its calls have their turn.
    for (const wait of timeline.heldBack) run.waitFor(wait);
    if (timeline.heldBack.size > 0) await run.pauseWhenQuiet();
  }
}

/** Any failed call counts, since it is not yet known whether the code has handled its rejection. */
function hasLooseEnd({ unclaimed, running, heldBack, entries }: Timeline): boolean {
  return (
    Boolean(unclaimed) ||
    heldBack.size > 0 ||
    [...running].some(({ kind }) => kind === "call" || kind === "put") ||
    [...entries].some(({ failure }) => failure)
  );
}
