/** Takes one request from a name's allowance. Gives 0, or else the whole seconds until it may ask again. */
export type RateLimit = (name: string) => number;

const MINUTE_MS = 60_000;

/** A token bucket for each name, which holds a minute's requests. It is this process's own, so it costs no round trip. */
export function createRateLimit(perMinute: number): RateLimit {
  const costMs = MINUTE_MS / perMinute;
  /** When each bucket is full again. A name that is not here has a full one. */
  const fullAt = new Map<string, number>();
  let sweptAt = 0;

  return (name) => {
    const now = performance.now();
    if (now - sweptAt > MINUTE_MS) {
      for (const [other, time] of fullAt) if (time < now) fullAt.delete(other);
      sweptAt = now;
    }
    const owedMs = Math.max((fullAt.get(name) ?? now) - now, 0) + costMs;
    if (owedMs > MINUTE_MS) return Math.ceil((owedMs - MINUTE_MS) / 1_000);
    fullAt.set(name, now + owedMs);
    return 0;
  };
}
