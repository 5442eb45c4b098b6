import type { ClaimedDelivery, PostOutcome } from "../../shared/webhooks/index.ts";

const FIRST_DELAY_MS = 1_000;
const MAX_DELAY_MS = 60 * 60_000;
const GIVE_UP_MS = 24 * 60 * 60_000;

/** What becomes of a delivery whose attempt failed. Its last attempt comes as its day ends. */
export function afterFailure(
  { tries, triedForMs }: Pick<ClaimedDelivery, "tries" | "triedForMs">,
  askedMs = 0,
): PostOutcome {
  const leftMs = GIVE_UP_MS - triedForMs;
  if (askedMs >= leftMs) return { state: "failed" };
  const backoffMs = Math.min(MAX_DELAY_MS, FIRST_DELAY_MS * 2 ** (tries - 1)) * (0.5 + Math.random() / 2);
  return { state: "pending", retryInMs: Math.ceil(Math.min(leftMs, Math.max(askedMs, backoffMs))) };
}

/** The header holds seconds or a date. */
export function retryAfterMs(header: string | undefined, now: number): number {
  if (header === undefined) return 0;
  const ms = /^\d+(\.\d+)?$/.test(header) ? Number(header) * 1_000 : Date.parse(header) - now;
  return ms > 0 ? ms : 0;
}
