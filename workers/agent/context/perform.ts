import { isGraphBubbleUp } from "@langchain/langgraph";
import { messageOf } from "../../../shared/describe-error.ts";
import { changedArguments } from "../history/divergence.ts";
import type { Entry, EntryKind, Result } from "../history/entry.ts";
import { reviveError, storeError } from "../history/stored-error.ts";
import type { Timeline } from "../history/timeline.ts";
import { never } from "../run/run.ts";
import { leaveCalls, pathOf, type Frame } from "./frame.ts";

/** One call of an agent's code to its `ctx`. */
export interface Action {
  key: string;
  kind: EntryKind;
  /** Of a call that has an effect. */
  tool?: string;
  /** Of a step or a round: its part in the keys of the calls inside it. */
  name?: string;
  /** Of its arguments, if they must be those of the effect or the wait that is stored under its key. */
  fingerprint?: string;
  /** Makes the call for real, and gives a JSON value. */
  live(inside: Frame, entry: Entry): Promise<unknown>;
  /** Is shown a stored value, and says whether it still is this call's. */
  accepts?(value: unknown): boolean;
  /** For a call that reports a failure in its value. */
  failureIn?(value: unknown): Entry["failure"];
}

/** The one way from an agent's code to a result: the stored one if there is one, and in its turn either way. */
export async function perform(frame: Frame, action: Action): Promise<unknown> {
  const { run } = frame;
  const { key, kind, name, fingerprint } = action;
  if (run.over) return drop(frame, action);
  frame.flow.stopIfPauseCaught?.();
  const timeline = run.history.timelineOf(key);
  if ((timeline.closed || run.closing) && !timeline.has(key)) return drop(frame, action);

  const entry = timeline.claim(key, kind);
  if (fingerprint && entry.fingerprint && fingerprint !== entry.fingerprint) {
    return run.diverge(entry, changedArguments(entry));
  }
  if (entry.result && "value" in entry.result && action.accepts?.(entry.result.value) === false) {
    Object.assign(entry, { result: null, position: null });
  }
  if (run.over) return never();
  for (const call of frame.within) call.entry.inner.push(entry);

  const letGo = timeline.hold({ abandonable: kind === "model" });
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

/** A run that was stopped leaves its calls to the next. After one that has completed, nobody makes them. */
function drop(frame: Frame, { key, kind }: Action): Promise<never> {
  const { claim, runtime, signal } = frame.run;
  const about = { traceId: claim.task.traceId, taskId: claim.task.id, key };
  if (kind === "call" && !signal.aborted)
    runtime.log.warn(about, "a call was not made, since its agent's code had ended");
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
    // The steps around this call wait with it, so they cannot be what claims the rest.
    for (const call of within) timeline.running.delete(call.entry);
    await run.requireFit(timeline, `call ${action.tool} ("${action.key}")`);
  }
  if (run.runtime.rehearsal && !isRehearsed(inside, timeline, action)) {
    run.runtime.rehearsal(run, entry);
    leaveCalls(inside);
    return run.pauseWhenQuiet();
  }

  timeline.running.add(entry);
  try {
    const value = await run.runtime.frames.run(inside, () => action.live(inside, entry));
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

/** A rehearsal goes as far as a wait, and into a step that an earlier run stopped in. */
function isRehearsed(inside: Frame, timeline: Timeline, { kind, name }: Action): boolean {
  if (kind === "question" || kind === "child") return true;
  return name !== undefined && timeline.storedInside(pathOf(inside, "")).length > 0;
}
