import { setTimeout as sleep } from "node:timers/promises";

/**
 * If nothing changes for this long, whatever is still awaited counts as lost. It must exceed the fleet's longest retry
 * delay.
 */
const STALL_MS = 45_000;

/** Resolves once `finished`, or once `movement` has stopped changing. */
export async function untilDoneOrStalled(
  finished: () => boolean | Promise<boolean>,
  movement: () => number,
  signal: AbortSignal,
): Promise<void> {
  let last = { seen: -1, at: performance.now() };
  while (!(await finished()) && performance.now() - last.at < STALL_MS) {
    await sleep(100, undefined, { signal });
    const seen = movement();
    if (seen !== last.seen) last = { seen, at: performance.now() };
  }
}
