import type { NewWait, StepTiming } from "../../../shared/tasks/index.ts";
import type { StoredError } from "./stored-error.ts";

/**
 * A `call` is to a tool that has an effect, and a `put` is a write to a graph's store. A `round` is the calls that one
 * reply of an instructed agent asked for.
 */
export type EntryKind =
  "call" | "put" | "read" | "step" | "round" | "model" | "question" | "child" | "map" | "sleep" | "signal";

/** A wait that is stored, by its id, or one to store with the pause. */
export type OpenWait = string | NewWait;

/** A value is boxed, so that `undefined` can be stored. */
export type Result = { value?: unknown } | { error: StoredError };

/** What is stored under a key. A row that is no call's, or that 0.1.0 wrote, has only a result. */
export interface StoredEntry extends StepTiming {
  key: string;
  result: Result | null;
  kind: EntryKind | null;
}

/** One call of an agent's code to its `ctx`. */
export interface Entry extends StoredEntry {
  /** Whether the code that is running has made this call. */
  claimed: boolean;
  claimedAt?: number;
  /** Set if the call had an effect or made a wait, so that any later run must make it too. */
  binding?: Binding;
  /** Whether the ledger, a wait or the store knows of the call. If so, the results that led to it are never cleared. */
  acted: boolean;
  /** Of the arguments that the ledger or a wait knows it by. */
  fingerprint?: string;
  /** Whether the result is a wait's, and so is stored there. */
  awaited?: boolean;
  /** A failure is `recorded` if making the call again would only give it again. A map may have `further` messages. */
  failure?: { message: string; further?: string[]; recorded: boolean };
  /** Of a step or a round: the calls inside it, at any depth. */
  inner: Entry[];
  /** Whether the step or round around it has a result, which stands for this call too. */
  enclosed?: boolean;
}

export interface Binding {
  /** As in "it had called send_mail". */
  what: string;
  /** Whether the ledger has the call's outcome, so that asking for it again is no new effect. */
  finished: boolean;
}

export function bareRow(key: string, result: Result | null): StoredEntry {
  return {
    key,
    result,
    kind: null,
    number: null,
    began: null,
    position: null,
    delayMs: null,
    tookMs: null,
    build: null,
  };
}

export function entryOf(row: StoredEntry): Entry {
  return { ...row, claimed: false, acted: row.kind === "put", inner: [] };
}
