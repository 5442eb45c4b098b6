import { setTimeout as sleep } from "node:timers/promises";

/** The longest that a round waits for a row which somebody has locked. */
const ROUND_MS = 250;

/** The work that a duty has begun in its rounds, by the id of its subject. A slow piece holds up no later round. */
export class Rounds {
  readonly #running = new Map<string, Promise<unknown>>();

  get ids(): string[] {
    return [...this.#running.keys()];
  }

  has(id: string): boolean {
    return this.#running.has(id);
  }

  /** `work` must handle its own failure. */
  add(id: string, work: Promise<unknown>): void {
    this.#running.set(
      id,
      work.finally(() => this.#running.delete(id)),
    );
  }

  /** Resolves when the next round may begin. */
  async next(): Promise<void> {
    await Promise.race([Promise.all(this.#running.values()), sleep(ROUND_MS, undefined, { ref: false })]);
  }
}
