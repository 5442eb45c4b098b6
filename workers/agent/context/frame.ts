import { AsyncLocalStorage } from "node:async_hooks";
import { setTimeout } from "node:timers/promises";
import type { ModelInput } from "../../../sdk/client/traces.ts";
import { TaskError, type AgentContext } from "../../../sdk/index.ts";
import { isWithin } from "../../../shared/checkpoints/index.ts";
import { fingerprintWithFiles } from "../../../shared/large-values/index.ts";
import type { Entry, EntryKind, OpenWait } from "../history/entry.ts";
import { keyOf } from "../history/keys.ts";
import { outlivesStep, type StoppedCall } from "../history/stopped-call.ts";
import type { Run } from "../run/run.ts";

/** Where in an agent's code a call is made. Keys are unique within a place, and are the same on every replay. */
export interface Place {
  prefix: string;
  /** How often each key has been used here, in this run. */
  uses: Map<string, number>;
}

/** What differs between a function and a graph. */
export interface Flow {
  place(): Place;
  /** Leaves the code whose call, under `key`, has met an open wait. */
  suspend(key: string, wait: OpenWait): Promise<never>;
  /** Throws a pause again at code that has caught it, and would go on although it should have stopped. */
  stopIfPauseCaught?(): void;
  /** Whether the code is on its way out after an `interrupt()` of its own, as in a `finally`. */
  isLeaving?(): boolean;
  /** Notes that the code has an effect here, for one that needs no `beforeEffect`. */
  noteEffect?(): void;
  /** Stores all that led to an effect, before the effect. */
  beforeEffect(): Promise<void>;
}

/** A call that is being made for real. */
export interface OpenCall {
  entry: Entry;
  /** Of a step, a round or an adopted tool: its part in the keys of the calls inside it. */
  name: string | undefined;
  /** Whether any call has been made inside it. */
  usesContext: boolean;
  /** Stops counting it as in flight. */
  release(): void;
}

/** One call of an agent's code to its `ctx`. */
export interface Action {
  key: string;
  kind: EntryKind;
  /** Of a call that has an effect. */
  tool?: string;
  /** Of a step, a round or an adopted tool: its part in the keys of the calls inside it. */
  name?: string;
  /** Of its arguments, if they must be those of the effect or the wait that is stored under its key. */
  fingerprint?: string;
  /** Of a call to a model that the agent's code built: what a replay finds it by in a trace. */
  ownModel?: (() => { name: string; input: ModelInput }) | undefined;
  /** Makes the call for real, and gives a JSON value. */
  live(inside: Frame, entry: Entry): Promise<unknown>;
  /** Is shown a stored value, and says whether it still is this call's. */
  accepts?(value: unknown): boolean;
  /** For a call that reports a failure in its value. */
  failureIn?(value: unknown): Entry["failure"];
}

/** Carries out a call that has no stored result. A worker does so by the action's own `live`. */
export type MakeCall = (action: Action, inside: Frame, entry: Entry) => Promise<unknown>;

/** The run that the executing code belongs to, and the calls that it is inside, the outermost first. */
export interface Frame {
  run: Run;
  flow: Flow;
  context: AgentContext;
  within: OpenCall[];
  makeCall: MakeCall;
}

/** Graphs, models and tools are built once for all runs. This tells them which run is calling. */
export const frames = new AsyncLocalStorage<Frame>();

/**
 * The key of a call that must happen once. It is made of the call's name, and never of a count. If calls were numbered,
 * a deploy that added one would shift the keys of the rest, and open tasks would repeat their effects.
 */
export function uniqueKey(frame: Frame, name: string, advice: string): string {
  const { key, use } = take(frame, name);
  if (use > 1) {
    const message = `"${name}" is used twice in one run, and a replay could not tell the two apart: ${advice}`;
    void frame.run.stop(new TaskError(message, { code: "duplicate_key" }));
  }
  return key;
}

/** The key of something that is known by its content. Those with equal content can stand in for each other. */
export function contentKey(frame: Frame, kind: string, content: unknown): string {
  const { key, use } = take(frame, `${kind}/${fingerprintWithFiles(content)}`);
  return `${key}/${use}`;
}

export function pathOf({ flow, within }: Frame, name: string): string {
  return [flow.place().prefix, ...within.map((call) => call.name), name].filter(Boolean).join("|");
}

/** Whether a guard may yet take out of an answer what a model or a tool says here. */
export function isGuarded({ run, flow }: Frame): boolean {
  return run.isGuarded || [...run.guardedTools].some((tool) => isWithin(flow.place().prefix, tool));
}

/** A step whose code has stopped for good is no longer in flight. */
export function leaveCalls({ within }: Frame): void {
  for (const call of within) call.release();
}

export function noteStopped({ run, within }: Frame, stopped: Omit<StoppedCall, "within">): void {
  const call = { ...stopped, within };
  run.history.timelineOf(call.key).stopped.set(call.key, call);
  if (outlivesStep(call)) run.warnOfDropped(call.key);
}

/** Stops a call at an open wait. For `graceMs` it still counts as in flight, which keeps the run from pausing. */
export function suspend(
  frame: Frame,
  key: string,
  wait: OpenWait,
  { graceMs = 0, isEndless = false } = {},
): Promise<never> {
  const leave = (): Promise<never> => {
    leaveCalls(frame);
    return frame.flow.suspend(key, wait);
  };
  return new Promise((resolve, reject) => {
    noteStopped(frame, { key, wait, isEndless, resolve });
    (graceMs > 0 ? setTimeout(graceMs, undefined, { ref: false }).then(leave) : leave()).catch(reject);
  });
}

function take(frame: Frame, name: string): { key: string; use: number } {
  for (const call of frame.within) call.usesContext = true;
  const { uses } = frame.flow.place();
  const key = keyOf(pathOf(frame, name));
  const use = (uses.get(key) ?? 0) + 1;
  uses.set(key, use);
  return { key, use };
}

export function pauseCaught(): TaskError {
  const message =
    "A node caught the exception by which the graph pauses for a person or another agent. " +
    "Catch only ToolError, and rethrow the rest";
  return new TaskError(message, { code: "pause_caught" });
}
