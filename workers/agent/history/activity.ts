import { setImmediate } from "node:timers/promises";

const LINGER_MS = 5_000;

/** Counts the calls that are in flight. Each counts for the activity around this one too. */
export class Activity {
  readonly #outer: Activity | undefined;
  #inFlight = 0;
  #whenIdle: (() => void)[] = [];

  constructor(outer?: Activity) {
    this.#outer = outer;
  }

  get busy(): boolean {
    return this.#inFlight > 0;
  }

  /** Counts a call until the returned function is first called. */
  hold(): () => void {
    const releaseOuter = this.#outer?.hold();
    let held = true;
    this.#inFlight++;
    return () => {
      if (!held) return;
      held = false;
      releaseOuter?.();
      if (--this.#inFlight === 0) for (const wake of this.#whenIdle.splice(0)) wake();
    };
  }

  /** Resolves once nothing is in flight, and the code that the last call woke has begun no other. */
  async quiet(): Promise<void> {
    do {
      if (this.busy) await new Promise<void>((resolve) => this.#whenIdle.push(resolve));
      await setImmediate();
    } while (this.busy);
  }
}

/**
 * Waits for the calls that code has left in flight when it returned. A helper that it did not await gets to finish. But
 * the loser of a race may poll for ever, so after a while `cutOff` is called, and must keep new calls from beginning.
 */
export async function lingerFor(activity: Activity, cutOff: () => void): Promise<void> {
  const timer = setTimeout(cutOff, LINGER_MS);
  await activity.quiet();
  clearTimeout(timer);
}
