import { constants } from "node:os";
import type { RunningRoles } from "../launcher/launch.ts";
import { setHeapGrowth, type HeapUse } from "./heap-growth.ts";

/** `npm start` passes on the Ctrl-C that the terminal has already sent us, and that must not count as a second one. */
const echoMs = 250;

/**
 * Starts something and runs it until a signal comes, the parent process disconnects, or its one stdio client leaves.
 * Then it drains and exits. A second signal, or one that comes during the start, exits at once.
 */
export async function serve(
  start: () => Promise<RunningRoles & { clientLeft?: Promise<void> }>,
  use: HeapUse = "working",
): Promise<never> {
  let drain: (() => void) | undefined;
  let firstSignalAt: number | undefined;
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.on(signal, () => {
      firstSignalAt ??= performance.now();
      if (!drain || performance.now() - firstSignalAt > echoMs) process.exit(128 + constants.signals[signal]);
      if (process.stderr.isTTY) console.error("\nStopping. Press Ctrl-C again to stop at once.");
      drain();
    });
  }
  process.once("disconnect", () => (drain ? drain() : process.exit(1)));

  const running = await start();
  setHeapGrowth(use);
  await new Promise<void>((resolve) => {
    drain = resolve;
    void running.clientLeft?.then(resolve);
    const { gatewayUrl, toolsUrl, workerUrl } = running;
    if (process.connected) process.send?.({ gatewayUrl, toolsUrl, workerUrl });
  });
  await running.stop();
  // The project's own code may have left a timer or a connection open.
  process.exit(0);
}
