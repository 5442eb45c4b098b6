import { isGraphBubbleUp } from "@langchain/langgraph";
import { messageOf } from "../../../shared/errors.ts";
import { changedArguments } from "../history/divergence.ts";
import type { Entry, Result } from "../history/entry.ts";
import { reviveError, storeError } from "../history/stored-error.ts";
import type { Timeline } from "../history/timeline.ts";
import { never } from "../run/run.ts";
import { sizeOf } from "../size-of.ts";
import { frames, leaveCalls, noteStopped, pathOf, type Action, type Frame } from "./frame.ts";

/** The one way from an agent's code to a result: the stored one if there is one, and in its turn either way. */
export async function perform(frame: Frame, action: Action): Promise<unknown> {
  const { run } = frame;
  const { key, kind, name, fingerprint } = action;
  if (run.over) return drop(frame, action);
  frame.flow.stopIfPauseCaught?.();
  const timeline = run.history.timelineOf(key);
  if ((timeline.closed || run.closing) && !timeline.has(key)) return cutOff(frame, key);

  const entry = timeline.claim(key, kind);
  if (fingerprint && entry.fingerprint && fingerprint !== entry.fingerprint) {
    return run.diverge(entry, changedArguments(entry));
  }
  if (entry.result && "value" in entry.result && action.accepts?.(entry.result.value) === false) {
    Object.assign(entry, { result: null, position: null });
  }
  if (run.over) return never();
  for (const call of frame.within) call.entry.inner.push(entry);

  const letGo = timeline.hold(kind);
  const release = (): void => {
    timeline.running.delete(entry);
    letGo();
  };
  try {
    if (entry.result && name !== undefined) entry.inner = timeline.claimInside(pathOf(frame, name));
    const inside = { ...frame, within: [...frame.within, { entry, name, usesContext: false, release }] };
    const result = entry.result ? revived(entry.result) : await callLive(inside, timeline, entry, action);
    if (run.over) return await never();
    entry.failure = "error" in result ? failureOf(result.error) : action.failureIn?.(result.value);
    await timeline.turn(entry);
    if ("error" in result) throw result.error;
    return result.value;
  } finally {
    release();
  }
}

/** For a call that comes too long after its code has returned. The next run makes it, unless it has lost a race. */
function cutOff(frame: Frame, key: string): Promise<never> {
  leaveCalls(frame);
  return new Promise((resolve) => noteStopped(frame, { key, wait: undefined, resolve }));
}

/**
 * For a call that comes after its run has ended. If the run was stopped, the next run makes the call. If it completed,
 * nobody ever will, so a lost effect or wait is logged.
 */
function drop(frame: Frame, { key, kind }: Action): Promise<never> {
  const { run } = frame;
  run.noteWentOn();
  if (kind !== "read" && kind !== "model" && !run.signal.aborted) run.warnOfDropped(key);
  leaveCalls(frame);
  return never();
}

type Settled = { value?: unknown } | { error: unknown };

/** A copy each time, because the agent may change its value. */
function revived(result: Result): Settled {
  return "error" in result ? { error: reviveError(result.error) } : structuredClone(result);
}

function failureOf(error: unknown): Entry["failure"] {
  return { message: messageOf(error), recorded: false };
}

async function callLive(inside: Frame, timeline: Timeline, entry: Entry, action: Action): Promise<Settled> {
  const { run, within } = inside;
  if (action.kind === "call" && !entry.binding?.finished) {
    // A new effect must wait until the code has made all the effects of its history. A running call extends that wait,
    // as it may yet lead to one. The steps around this call are blocked on it, so they must not count as running, or
    // the wait would never end.
    for (const call of within) timeline.running.delete(call.entry);
    // An adopted tool that has had effects inside it is not new, and only its own code can come to those.
    const inner = action.name === undefined ? [] : timeline.storedInside(pathOf(inside, ""));
    if (!inner.some(({ binding }) => binding)) await run.requireFit(timeline, `call ${action.tool} ("${action.key}")`);
  }

  timeline.running.add(entry);
  try {
    const value = await frames.run(inside, () => inside.makeCall(action, inside, entry));
    // Results are stored only when something rests on them, so a long loop would otherwise end in one huge write.
    while (run.journal.isBehind) await run.save();
    run.journal.countResult(sizeOf(value).total);
    entry.result = structuredClone({ value });
    return { value };
  } catch (error) {
    if (isGraphBubbleUp(error)) throw error;
    entry.result = { error: storeError(error) };
    return { error };
  } finally {
    timeline.running.delete(entry);
  }
}
