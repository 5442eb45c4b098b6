/** Serves what waits in it a batch at a time, with tenants in turn, so that one's backlog delays no other. */
export class Lane<Item extends { tenant: string }> {
  /** By tenant, the next to be served first. */
  readonly #waiting = new Map<string, Set<Item>>();
  readonly #batchSize: number;
  readonly #serve: (batch: Item[]) => Promise<void>;
  #serving = false;

  /** `serve` must not reject. */
  constructor(batchSize: number, serve: (batch: Item[]) => Promise<void>) {
    this.#batchSize = batchSize;
    this.#serve = serve;
  }

  add(item: Item): void {
    this.#waiting.set(item.tenant, (this.#waiting.get(item.tenant) ?? new Set<Item>()).add(item));
    if (this.#serving) return;
    this.#serving = true;
    // Lets the requests that arrived in this turn of the event loop join the first batch.
    setImmediate(() => void this.#drain());
  }

  async #drain(): Promise<void> {
    while (this.#waiting.size > 0) await this.#serve(this.#take());
    this.#serving = false;
  }

  #take(): Item[] {
    const batch: Item[] = [];
    // A tenant that is put back comes up again in this same loop, after the others.
    for (const [tenant, items] of this.#waiting) {
      if (batch.length === this.#batchSize) break;
      const [item] = items;
      if (item && items.delete(item)) batch.push(item);
      this.#waiting.delete(tenant);
      if (items.size > 0) this.#waiting.set(tenant, items);
    }
    return batch;
  }
}
