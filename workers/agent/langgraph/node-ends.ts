import { lingerFor } from "../history/activity.ts";
import type { Timeline } from "../history/timeline.ts";
import { never, type Run } from "../run/run.ts";

/**
 * Holds back a node's result while the node has a loose end: a call in flight, a wait, a call of its history that it has not
 * made, or a failure that it may not have handled. A node never runs again once its result is stored, so after that
 * nothing could mend these.
 */
export class NodeEnds {
  readonly #run: Run;
  readonly #withheld = new Map<string, { writes: (() => void)[]; stored: Promise<boolean> }>();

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
      for (const add of timeline.beforeResult.values()) add();
      this.#run.history.finish(graphTask);
      for (const each of writes) each();
    };
    if (!hasLooseEnd(timeline)) return store();
    const stored = this.#settle(timeline).then((isDone) => {
      if (isDone) store();
      return isDone;
    });
    this.#withheld.set(graphTask, { writes, stored });
  }

  /** For the end of a step. If a node has left a wait, the run pauses here, and that node runs again after the wait. */
  async allStored(): Promise<void> {
    const stored = await Promise.all(Array.from(this.#withheld.values(), (node) => node.stored));
    if (stored.includes(false)) await this.#run.pauseWhenQuiet();
  }

  /** Whether the node is done. */
  async #settle(timeline: Timeline): Promise<boolean> {
    const run = this.#run;
    // A pause that another node makes meanwhile must have this one's waits too.
    const letGo = run.activity.hold();
    timeline.noteReturn();
    await run.requireFit(timeline, "end the node");
    await lingerFor(timeline.activity, () => timeline.close());
    letGo();
    try {
      run.uncaught.throwIfCallUnhandled(timeline);
      const owed = await run.waits.owed(timeline);
      for (const wait of owed) run.waitFor(wait);
      return owed.length === 0 && !run.over;
    } catch (error) {
      run.uncaught.threw(error);
      return never();
    }
  }
}

/** Any failed call counts, since it is not yet known whether the code has handled its rejection. */
function hasLooseEnd({ unclaimed, hasUnfinishedCall, entries }: Timeline): boolean {
  return Boolean(unclaimed) || hasUnfinishedCall || [...entries].some(({ failure }) => failure);
}
