import { setTimeout as sleep } from "node:timers/promises";
import { isDatabaseOutage } from "./db/index.ts";
import type { Log } from "./log.ts";

/** Runs a background duty's pass again and again, `everyMs` after the last one ended. A failed pass stops nothing. */
export function repeat(
  duty: string,
  everyMs: number,
  log: Log,
  pass: (stopping: AbortSignal) => Promise<void>,
): { stop(): Promise<void> } {
  const stopping = new AbortController();
  const { signal } = stopping;

  async function loop(): Promise<void> {
    while (await sleep(everyMs, true, { signal }).catch(() => false)) {
      await pass(signal).catch((error: unknown) => {
        // An outage is logged once, by the store or the connection.
        log[isDatabaseOutage(error) ? "debug" : "warn"]({ err: error, duty }, "a background pass failed");
      });
    }
  }

  const looping = loop();
  return {
    stop() {
      stopping.abort();
      return looping;
    },
  };
}
