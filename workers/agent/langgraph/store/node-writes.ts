import { z } from "zod";
import { fingerprint } from "../../../../shared/db/index.ts";
import type { Address } from "../../../../shared/store-items/index.ts";
import { likenessOf } from "./likeness.ts";
import type { Write } from "./operations.ts";

const StoredAddress = z.object({ namespace: z.string(), key: z.string() });

/** What a task's history keeps of a write. It shares a commit with the write. */
export const Receipt = StoredAddress.extend({
  type: z.enum(["put", "delete"]),
  /** Digests of all that was put, and of what stays the same if a later try makes up another address. */
  value: z.string(),
  likeness: z.string().nullable(),
  /** Where earlier executions of the call put its item, the first one first. */
  earlier: z.array(StoredAddress),
});
export type Receipt = z.infer<typeof Receipt>;

export const nameOf = ({ namespace, key }: Address): string => `${namespace}\0${key}`;

/** A write, with its number in its node and the receipt to keep of it. */
export interface Claimed {
  write: Write;
  number: number;
  receipt: Receipt;
}

function receiptOf({ type, namespace, key, value, paths }: Write): Receipt {
  const likeness = value === null ? null : likenessOf({ namespace, key }, value);
  return { type, namespace, key, value: fingerprint([value, paths]), likeness, earlier: [] };
}

/**
 * One try at a node, which runs again from its top after a pause, a crash or an error. This tells which of its writes
 * an earlier try has made. Their addresses alone would not, since a memory is often put under a random key.
 */
export class NodeWrites {
  /** By number, from all the node's tries. */
  readonly #receipts: Map<number, Receipt>;
  /** The numbers of the earlier tries' writes by each of their marks, the earliest last. */
  readonly #marked = new Map<string, number[]>();
  readonly #taken = new Set<number>();
  /** By each address that this try has written to: where that item was before, and whether the write was new. */
  readonly #written = new Map<string, { earlier: Address[]; isNew: boolean }>();
  readonly #movedTo = new Map<string, Address>();
  readonly #shown = new Set<string>();
  /** The number of the last write that any try has made at each address. */
  readonly #latest = new Map<string, number>();
  /** By address, this try's last write, if an earlier try made it and then wrote something else there, as a `catch` does. */
  readonly #undone = new Map<string, Write>();
  #last = 0;

  constructor(receipts: Map<number, Receipt>) {
    this.#receipts = receipts;
    for (const [number, receipt] of [...receipts].toSorted(([a], [b]) => b - a)) {
      this.#last = Math.max(this.#last, number);
      if (!this.#latest.has(nameOf(receipt))) this.#latest.set(nameOf(receipt), number);
      for (const mark of [markOf(receipt.type, receipt), receipt.likeness ?? []].flat()) {
        const numbers = this.#marked.get(mark) ?? [];
        numbers.push(number);
        this.#marked.set(mark, numbers);
      }
    }
  }

  /** Gives a write the number of the earlier write which it repeats, or else a new one. */
  claim(write: Write): Claimed {
    const made = receiptOf(write);
    const known = this.#written.get(nameOf(made));
    const marks = [made, ...(known?.earlier ?? [])].map((address) => markOf(made.type, address));
    if (!known && made.likeness) marks.push(made.likeness);
    return this.#enter(write, made, this.#take(marks) ?? ++this.#last);
  }

  /**
   * The repeated writes that have to be made anew, at one address or at all. Ask only once the code has gone past the
   * place where an earlier try undid them, since until then it may do the same.
   */
  claimUndone(address?: Address): Claimed[] {
    const undone = address ? [this.#undone.get(nameOf(address)) ?? []].flat() : [...this.#undone.values()];
    return undone.map((write) => this.#enter(write, receiptOf(write), ++this.#last));
  }

  #enter(write: Write, made: Receipt, number: number): Claimed {
    const name = nameOf(made);
    const known = this.#written.get(name);
    const before = this.#receipts.get(number);
    const hasMoved = before !== undefined && nameOf(before) !== name;
    const earlier = [
      ...(before?.earlier ?? []),
      ...(hasMoved ? [{ namespace: before.namespace, key: before.key }] : []),
    ];
    const receipt = { ...made, earlier };

    this.#receipts.set(number, receipt);
    this.#written.set(name, { earlier: known?.earlier ?? earlier, isNew: known?.isNew || !before });
    for (const address of earlier) this.#movedTo.set(nameOf(address), { namespace: made.namespace, key: made.key });

    const latest = Math.max(number, ...[made, ...earlier].map((address) => this.#latest.get(nameOf(address)) ?? 0));
    this.#latest.set(name, latest);
    if (this.#receipts.get(latest)?.value === made.value) this.#undone.delete(name);
    else this.#undone.set(name, write);
    return { write, number, receipt };
  }

  #take(marks: string[]): number | undefined {
    for (const mark of marks) {
      const numbers = this.#marked.get(mark) ?? [];
      for (let number = numbers.pop(); number !== undefined; number = numbers.pop()) {
        if (this.#taken.has(number)) continue;
        this.#taken.add(number);
        return number;
      }
    }
    return undefined;
  }

  /** Notes what a search has given the code. A stored one has the keys of the try that made it. */
  show(items: Address[]): void {
    for (const item of items) this.#shown.add(nameOf(item));
  }

  /** Where the item is that the code means by this address. */
  current({ namespace, key }: Address): Address {
    const name = nameOf({ namespace, key });
    return (this.#shown.has(name) ? this.#movedTo.get(name) : undefined) ?? { namespace, key };
  }

  /** The address that an item had in the try which put it first. It is the same in every try. */
  original({ namespace, key }: Address): Address {
    return this.#written.get(nameOf({ namespace, key }))?.earlier[0] ?? { namespace, key };
  }

  /** Whether this try has written there what no earlier one did, so that an earlier one's read no longer holds. */
  hasChanged(address: Address): boolean {
    return this.#written.get(nameOf(address))?.isNew ?? false;
  }
}

function markOf(type: Receipt["type"], address: Address): string {
  return `${type}\0${nameOf(address)}`;
}
