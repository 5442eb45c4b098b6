// Who gets the next of the tools' connections. No call is interrupted, so fairness must leave some of them free.

/** One call's way to the connections. It may hold several. */
export interface Borrower {
  /** Resolves with true once it may open one more connection, or with false if it has `left` first. */
  take(): Promise<boolean>;
  giveBack(): void;
  /** Stops waiting, for good. */
  leave(): void;
}

/** The calls of one tenant to one tool. */
interface Line {
  key: string;
  tenant: string;
  tool: string;
}

interface Account {
  line: Line;
  held: number;
  waiting: Set<(granted: boolean) => void>;
}

/**
 * Two thirds of the connections go to whoever asks. Of the rest a line gets fewer the fewer are left, and the last are
 * kept from a tool or a tenant that has all the others. A freed one goes to the tenant, and then the line, with fewest.
 *
 * One is a spare, for a call that holds a connection and needs a second. Such calls could otherwise wait for each other.
 */
export function createShares(connections: number): (tenant: string, tool: string) => Borrower {
  const usable = connections - 1;
  const mostForOne = usable - Math.ceil(usable / 12);
  const openToAll = Math.min(Math.floor((2 * connections) / 3), mostForOne - 1);
  const [byTenant, byTool, byLine] = [tally(), tally(), tally()];
  /** Each line's waiting calls, in order of arrival. */
  const waiting = new Map<string, Set<Account>>();
  const holders = new Set<Account>();
  let inUse = 0;
  let hasSpare: Account | undefined;

  function mayTake({ line: { key, tenant, tool } }: Account): boolean {
    const room = Math.min(usable - inUse, mostForOne - byTenant.of(tenant), mostForOne - byTool.of(tool));
    return inUse < openToAll || byLine.of(key) < room / 2;
  }

  function neediestFirst({ line: a }: Account, { line: b }: Account): number {
    return byTenant.of(a.tenant) - byTenant.of(b.tenant) || byLine.of(a.key) - byLine.of(b.key);
  }

  function count({ line: { key, tenant, tool } }: Account, change: number): void {
    inUse += change;
    byTenant.add(tenant, change);
    byTool.add(tool, change);
    byLine.add(key, change);
  }

  function serve(): void {
    while (waiting.size > 0) {
      // Among equals, a call that has begun goes before one that has not.
      const begun = [...holders].filter((holder) => holder.waiting.size > 0);
      const heads = Array.from(waiting.values(), ([head]) => head ?? []).flat();
      const [next] = [...begun, ...heads].filter(mayTake).sort(neediestFirst);
      const served = next ?? (hasSpare ? undefined : begun[0]);
      if (!served) return;
      if (next) count(next, 1);
      else hasSpare = served;
      served.held++;
      holders.add(served);
      const [first] = served.waiting;
      if (first) answer(served, first, true);
    }
  }

  function answer(account: Account, resolve: (granted: boolean) => void, granted: boolean): void {
    const { key } = account.line;
    const calls = waiting.get(key);
    account.waiting.delete(resolve);
    // The call goes to the back of its line, and the line behind the others.
    calls?.delete(account);
    if (account.waiting.size > 0) calls?.add(account);
    waiting.delete(key);
    if (calls?.size) waiting.set(key, calls);
    resolve(granted);
  }

  return (tenant, tool) => {
    const key = JSON.stringify([tenant, tool]);
    const account: Account = { line: { key, tenant, tool }, held: 0, waiting: new Set() };
    let hasLeft = false;
    return {
      take: () =>
        new Promise((resolve) => {
          if (hasLeft) return resolve(false);
          account.waiting.add(resolve);
          waiting.set(key, (waiting.get(key) ?? new Set<Account>()).add(account));
          serve();
        }),
      giveBack() {
        // The spare goes back first, so that whoever has it always has another connection too, and can finish.
        if (hasSpare === account) hasSpare = undefined;
        else count(account, -1);
        if (--account.held === 0) holders.delete(account);
        serve();
      },
      leave() {
        hasLeft = true;
        for (const resolve of account.waiting) answer(account, resolve, false);
      },
    };
  };
}

function tally(): { of(name: string): number; add(name: string, change: number): void } {
  const counts = new Map<string, number>();
  const of = (name: string): number => counts.get(name) ?? 0;
  return {
    of,
    add(name, change) {
      if (of(name) + change === 0) counts.delete(name);
      else counts.set(name, of(name) + change);
    },
  };
}
