import { createHash } from "node:crypto";

export interface Random {
  /** From 0 up to, and not including, `limit`. */
  below(limit: number): number;
  pick<Item>(items: readonly [Item, ...Item[]]): Item;
  shuffle<Item>(items: readonly Item[]): Item[];
}

/** The same seed gives the same choices. */
export function seededRandom(seed: string): Random {
  let drawn = 0;
  const next = (): number => createHash("sha256").update(`${seed}/${drawn++}`).digest().readUInt32BE();
  const below = (limit: number): number => next() % limit;
  return {
    below,
    pick: (items) => items[below(items.length)] ?? items[0],
    shuffle: (items) =>
      items
        .map((item) => ({ item, rank: next() }))
        .toSorted((a, b) => a.rank - b.rank)
        .map(({ item }) => item),
  };
}
