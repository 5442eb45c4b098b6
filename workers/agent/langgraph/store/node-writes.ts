import { z } from "zod";
import { fingerprint } from "../../../../shared/db/index.ts";
import { decodeValue, type Address } from "../../../../shared/store-items/index.ts";
import type { Write } from "./operations.ts";

const StoredAddress = z.object({ namespace: z.string(), key: z.string() });

/** What a task's history keeps of a write. It shares a commit with the write. */
export const Receipt = StoredAddress.extend({
  type: z.enum(["put", "delete"]),
  /** Digests of all that was put, and of the names of its fields. */
  value: z.string(),
  shape: z.string(),
  /** Where earlier executions of the call put its item, the first one first. */
  earlier: z.array(StoredAddress),
});
export type Receipt = z.infer<typeof Receipt>;

/** A name that an id or a time may be in. */
const MADE_UP = /\d|[\w-]{20}/;

export const nameOf = ({ namespace, key }: Address): string => `${namespace}\0${key}`;

export function receiptOf({ type, namespace, key, value, paths }: Write): Receipt {
  const shape = fingerprint(Object.keys(decodeValue(value ?? "{}")).toSorted());
  return { type, namespace, key, value: fingerprint([value, paths]), shape, earlier: [] };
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
  #last = 0;

  constructor(receipts: Map<number, Receipt>) {
    this.#receipts = receipts;
    for (const [number, receipt] of [...receipts].toSorted(([a], [b]) => b - a)) {
      this.#last = Math.max(this.#last, number);
      for (const mark of [markOf(receipt.type, receipt), ...likenessesOf(receipt)]) {
        const numbers = this.#marked.get(mark) ?? [];
        numbers.push(number);
        this.#marked.set(mark, numbers);
      }
    }
  }

  /** Gives a write its number, which is that of the earlier write which it repeats, and the receipt to keep of it. */
  claim(made: Receipt): { number: number; receipt: Receipt } {
    const name = nameOf(made);
    const known = this.#written.get(name);
    const marks = [made, ...(known?.earlier ?? [])].map((address) => markOf(made.type, address));
    const number = this.#take(known ? marks : [...marks, ...likenessesOf(made)]) ?? ++this.#last;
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
    return { number, receipt };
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

/** What a put at another address must share with this one to be the same put, the surest sign first. */
function likenessesOf({ type, namespace, key, value, shape }: Receipt): string[] {
  if (type === "delete") return [];
  const pattern = namespace.split(":").map((label) => (MADE_UP.test(label) ? "*" : label));
  const signs = [
    [namespace, value],
    ...(MADE_UP.test(key) ? [[namespace, shape]] : []),
    ...(pattern.includes("*") ? [[pattern.join(":"), shape, MADE_UP.test(key) ? "*" : key]] : []),
  ];
  return signs.map((sign) => ["like", ...sign].join("\0"));
}
