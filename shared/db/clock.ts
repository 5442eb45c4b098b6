/** Two clocks drift apart by less than this share. */
const DRIFT = 1e-4;
const READING_LASTS_MS = 10_000;
/** A reading that is this far behind the last is taken to mean that Postgres's clock has been set back. */
const SET_BACK_MS = 250;

/** Postgres's time, reckoned from readings of it with this process's steady clock. It is a little behind, never ahead. */
export class DatabaseClock {
  #offsetMs = -Infinity;
  #readAt = -Infinity;

  /** A reading is late by the time that it took to get here, so the one that was least late stands. */
  set(time: string): void {
    const at = performance.now();
    const [read, reckoned] = [Date.parse(time) - at, this.#offsetAt(at)];
    this.#offsetMs = reckoned - read < SET_BACK_MS ? Math.max(read, reckoned) : read;
    this.#readAt = at;
  }

  /** To the microsecond, as Postgres gives it. Undefined if there is no recent reading. */
  now(): string | undefined {
    const at = performance.now();
    if (at - this.#readAt > READING_LASTS_MS) return undefined;
    const ms = at + this.#offsetAt(at);
    const microseconds = String(Math.floor((ms % 1) * 1000)).padStart(3, "0");
    return `${new Date(Math.floor(ms)).toISOString().slice(0, -1)}${microseconds}Z`;
  }

  #offsetAt(at: number): number {
    return this.#offsetMs - DRIFT * (at - this.#readAt);
  }
}
