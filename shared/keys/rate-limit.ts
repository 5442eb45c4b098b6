import type { Caller } from "./caller.ts";
import { sharesOf, type Share } from "./shares.ts";

/** Counts one request of a caller. If there is no room, it gives the limit in words, and the whole seconds to wait. */
export type RateLimit = (caller: Caller) => { limit: string; waitSeconds: number } | undefined;

const MINUTE_MS = 60_000;

/** A token bucket for each share, which holds a minute's requests. It is this process's own, so it costs no round trip. */
export function createRateLimit(perMinuteOfTenant: number): RateLimit {
  const limits = { tenant: perMinuteOfTenant, user: 1_200, conversation: 300 };
  /** When each bucket is full again. One that is not here is full. */
  const fullAt = new Map<string, number>();
  let sweptAt = 0;

  return (caller) => {
    const now = performance.now();
    if (now - sweptAt > MINUTE_MS) {
      for (const [name, time] of fullAt) if (time < now) fullAt.delete(name);
      sweptAt = now;
    }
    const owedMs = ({ name, most }: Share): number => Math.max((fullAt.get(name) ?? now) - now, 0) + MINUTE_MS / most;
    const shares = sharesOf(caller, limits);
    const empty = shares.find((share) => owedMs(share) > MINUTE_MS);
    if (empty) {
      const limit = `${empty.who} may make ${empty.most} requests a minute`;
      return { limit, waitSeconds: Math.ceil((owedMs(empty) - MINUTE_MS) / 1_000) };
    }
    for (const share of shares) fullAt.set(share.name, now + owedMs(share));
    return undefined;
  };
}
