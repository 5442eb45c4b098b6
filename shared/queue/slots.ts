/** One queue's use of a process's slots. */
export interface Slots {
  /** Takes a slot if one is free now. */
  tryTake(): boolean;
  /** Resolves once this queue has been given a slot. Call it only after `tryTake` has failed, and once at a time. */
  wait(): Promise<void>;
  release(): void;
}

interface Share {
  limit: number;
  used: number;
}

/**
 * Shares `total` slots among queues. Gives the way to add a queue, which may use `limit` of them. A slot that comes free
 * goes to the waiting queue that has fewest, and among those to the one that has waited longest.
 */
export function shareSlots(total: number): (limit: number) => Slots {
  let free = total;
  const waiting = new Map<Share, () => void>();
  const hasRoom = ({ used, limit }: Share): boolean => used < limit;
  const inLine = (): Share[] => [...waiting.keys()].filter(hasRoom);

  function take(share: Share): boolean {
    if (free === 0 || !hasRoom(share)) return false;
    free--;
    share.used++;
    return true;
  }

  return (limit) => {
    const share = { limit, used: 0 };
    return {
      tryTake: () => take(share),
      wait: () => new Promise((resolve) => waiting.set(share, resolve)),
      release() {
        free++;
        share.used--;
        const [next] = inLine().sort((a, b) => a.used - b.used);
        if (!next || !take(next)) return;
        waiting.get(next)?.();
        waiting.delete(next);
      },
    };
  };
}
