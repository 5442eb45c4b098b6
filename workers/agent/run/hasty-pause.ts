import { z } from "zod";
import { putStep, resumePaused } from "../../../shared/tasks/index.ts";
import { bareRow } from "../history/entry.ts";
import { noteAt } from "../history/stored-state.ts";
import type { Run } from "./run.ts";

// A run pauses once no call to `ctx` is in flight, since it cannot see a `fetch` or a timer of the code's own. So code
// that does such work beside an open `ctx.waitFor`, as the winner of a race may, is cut off, and would wait for a signal
// that may never come. The code itself gives that away, by going on after its pause. The task is then run again, and
// in that run its sleeps and its waits for signals give the code's own work some time before they pause it.

const NOTE = "grace";
const FIRST_GRACE_MS = 500;
const MAX_GRACE_MS = 60_000;

export function graceMs({ stored }: Run): number {
  return z.number().default(0).parse(noteAt(stored, NOTE)?.value);
}

/** Clears the grace with the run's pause, and returns what it was. Later runs are led past this point by their history. */
export function spendGrace(run: Run): number {
  const ms = graceMs(run);
  if (ms > 0) run.note(NOTE, 0, "pause");
  return ms;
}

/** For a run whose pause has been stored. It settles only if the code goes on. */
export async function resumeIfHasty(run: Run, lastMs: number): Promise<void> {
  const lateMs = await run.wentOn;
  if (lastMs >= MAX_GRACE_MS || lateMs > MAX_GRACE_MS) {
    throw new Error("Its code does work of its own for over a minute beside an open wait. Put that work in ctx.step()");
  }
  const value = Math.min(MAX_GRACE_MS, Math.ceil(Math.max(FIRST_GRACE_MS, 4 * lastMs, 2 * (lastMs + lateMs))));
  const { task, lease } = run.claim;
  const { scope, tenant, rootId } = task;
  await resumePaused(run.runtime.store, task, lease, putStep({ ...bareRow(NOTE, { value }), scope, tenant, rootId }));
}
