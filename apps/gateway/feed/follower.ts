import type { TaskEvent } from "../../../sdk/client/events.ts";
import { isDatabaseOutage, type Queryable } from "../../../shared/db/index.ts";
import { readEvents } from "../../../shared/tasks/index.ts";

const PAGE_EVENTS = 200;
/** What is kept for a reader that is busy. It gets the rest from Postgres. */
const MAX_HELD_CHARS = 256 * 1024;

/** One reader's place in a tree's log. It gives each event once and in order, whatever Redis loses or reorders. */
export class Follower {
  readonly #db: Queryable;
  readonly #rootId: string;
  readonly #onClose: () => void;
  /** The last event that was given or is held. */
  #position: number;
  /** The last event that is known to exist. */
  #last = 0;
  #held: TaskEvent[] = [];
  #heldChars = 0;
  #wake: (() => void) | undefined;
  #closed = false;

  constructor(db: Queryable, rootId: string, after: number, onClose: () => void) {
    this.#db = db;
    this.#rootId = rootId;
    this.#position = after;
    this.#onClose = onClose;
  }

  /** Takes published events, whose JSON was `chars` long. */
  receive(events: TaskEvent[], chars: number): void {
    if (this.#heldChars < MAX_HELD_CHARS) {
      this.#hold(events);
      if (this.#held.length > 0) this.#heldChars += chars;
    }
    this.learnOf(events.at(-1)?.id ?? 0);
  }

  /** Notes that the log reaches at least this far. */
  learnOf(last: number): void {
    this.#last = Math.max(this.#last, last);
    if (this.#held.length > 0 || this.#last > this.#position) this.#wake?.();
  }

  /** The next events, or none once it is closed. */
  async next(): Promise<TaskEvent[]> {
    while (!this.#closed) {
      if (this.#held.length > 0) {
        this.#heldChars = 0;
        return this.#held.splice(0);
      }
      if (this.#last > this.#position) await this.#catchUp();
      if (this.#held.length === 0 && !this.#closed) await new Promise<void>((resolve) => (this.#wake = resolve));
    }
    return [];
  }

  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    this.#wake?.();
    this.#onClose();
  }

  #hold(events: TaskEvent[]): void {
    for (const event of events) {
      if (event.id !== this.#position + 1) continue;
      this.#held.push(event);
      this.#position = event.id;
    }
  }

  async #catchUp(): Promise<void> {
    try {
      this.#hold(await readEvents(this.#db, this.#rootId, this.#position, PAGE_EVENTS));
    } catch (error) {
      // The feed's next check of the log wakes this reader again.
      if (!isDatabaseOutage(error)) throw error;
    }
  }
}
