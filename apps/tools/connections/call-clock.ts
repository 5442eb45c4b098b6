/** How often a stopped clock with almost no time left is looked at. */
const RECHECK_MS = 25;

/** A call's timeout. It stands still while the call waits for a connection and has no statement running. */
export interface CallClock {
  waiting<Result>(wait: Promise<Result>): Promise<Result>;
  working<Result>(statement: Promise<Result>): Promise<Result>;
  /** Gives the way to stop it. */
  start(timeoutMs: number, onTimeout: () => void): () => void;
}

export function createCallClock(): CallClock {
  const open = { waits: 0, statements: 0 };
  let spentMs = 0;
  let readAt = performance.now();
  const isStopped = (): boolean => open.waits > 0 && open.statements === 0;

  function read(): number {
    const now = performance.now();
    if (!isStopped()) spentMs += now - readAt;
    readAt = now;
    return spentMs;
  }

  function during<Result>(kind: keyof typeof open, promise: Promise<Result>): Promise<Result> {
    read();
    open[kind]++;
    return promise.finally(() => (read(), open[kind]--));
  }

  return {
    waiting: (wait) => during("waits", wait),
    working: (statement) => during("statements", statement),
    start(timeoutMs, onTimeout) {
      const endsAt = read() + timeoutMs;
      let timer = setTimeout(check, timeoutMs);
      function check(): void {
        const leftMs = endsAt - read();
        if (leftMs <= 0) onTimeout();
        else timer = setTimeout(check, isStopped() ? Math.max(leftMs, RECHECK_MS) : leftMs);
      }
      return () => clearTimeout(timer);
    },
  };
}
