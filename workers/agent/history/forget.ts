import { TaskError } from "../../../sdk/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import type { Entry } from "./entry.ts";

const MAX_CAUSES = 8;

interface Forgotten {
  cleared: Set<Entry>;
  /** Whether the error comes of a failure that stays, so that any later attempt could only repeat it. */
  final: boolean;
}

/**
 * Clears the results that led to no effect and no wait. A later attempt then makes a failed call again, and does not
 * stumble over the same read or the same reply. A step's value stays, unless it followed a failure that is cleared.
 */
export function forget(entries: Entry[], error: unknown): Forgotten {
  const actedOn = latestStart(entries.filter(({ acted }) => acted));
  const loose = entries.filter(({ kind, position }) => kind !== null && (position ?? Infinity) > actedOn);
  const failed = loose.filter(({ failure, enclosed }) => failure && !failure.recorded && !enclosed);
  const firstFailure = failed.reduce((first, { position }) => Math.min(first, position ?? Infinity), Infinity);

  const cleared = new Set([...failed, ...loose.filter(({ began }) => (began ?? -1) >= firstFailure)]);
  const steps = loose.filter((entry) => entry.kind === "step" && entry.result && !cleared.has(entry));
  // If the error is that of a model call or of a round of tool calls, the earlier replies did not cause it. They were
  // paid for, so they are kept.
  const sparesReplies = failed.some(
    (entry) => (entry.kind === "model" || entry.kind === "round") && isCauseOf(error, entry),
  );
  const reliedOn = sparesReplies ? firstFailure : latestStart(steps);
  for (const entry of loose) {
    const lasts = entry.acted || entry.kind === "step" || (entry.position ?? Infinity) <= reliedOn;
    if (!lasts || (!entry.result && !entry.acted)) cleared.add(entry);
  }

  const kept = entries.filter((entry) => entry.failure && !entry.enclosed && !cleared.has(entry));
  const causes = kept.filter((entry) => isCauseOf(error, entry));
  const couldImprove = failed.some(({ inner }) => !inner.some((entry) => causes.includes(entry)));
  const gaveUp = error instanceof TaskError && cleared.size === 0 && kept.some((entry) => wasMadeGood(entry, entries));
  for (const entry of cleared) clear(entry);
  return { cleared, final: (causes.length > 0 && !couldImprove) || gaveUp };
}

/**
 * Whether an error comes of a call's failure. Code often catches a failure and throws an error of its own that quotes
 * it, so the two are matched by their messages.
 */
export function isCauseOf(error: unknown, { failure }: Pick<Entry, "failure">, causes = MAX_CAUSES): boolean {
  if (error === undefined || !failure) return false;
  const thrown = messageOf(error);
  if ([failure.message, ...(failure.further ?? [])].some((message) => message && thrown.includes(message))) return true;
  return error instanceof Error && causes > 0 && isCauseOf(error.cause, { failure }, causes - 1);
}

function latestStart(entries: Entry[]): number {
  return entries.reduce((latest, { began }) => Math.max(latest, began ?? 0), 0);
}

/** Whether all that the code did after a failure was to call tools, as when it undoes its work. */
function wasMadeGood({ position }: Entry, entries: Entry[]): boolean {
  return entries.every(({ began, kind }) => (began ?? -1) < (position ?? Infinity) || kind === "call");
}

/** That an effect or a wait began is never forgotten. A child's failure stays in its wait until a retry. */
function clear(entry: Entry): void {
  Object.assign(entry, { position: null, failure: undefined });
  if (!entry.awaited) entry.result = null;
  if (!entry.acted) entry.began = null;
}
