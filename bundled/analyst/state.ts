import { Annotation } from "@langchain/langgraph";
import type { Call, Result, Subtask, Worksheet } from "./worksheet.ts";

/** The planner runs at most this many times for one request. */
export const MAX_ROUNDS = 3;

export interface Critique {
  passed: boolean;
  missing: string | null;
  rounds: number;
}

export const State = Annotation.Root({
  round: Annotation<number>,
  clarifications: Annotation<Worksheet["clarifications"]>,
  question: Annotation<string | null>,
  plan: Annotation<Subtask[]>,
  /** The subtasks of this round's plan that have been routed, and those of them that were not run. */
  routed: Annotation<number[]>,
  skipped: Annotation<number[]>,
  calls: Annotation<Call[]>,
  /** Executors add to it side by side. Null empties it. */
  results: Annotation<Result[], Result[] | null>({
    reducer: (all, more) => (more ? [...all, ...more] : []),
    default: () => [],
  }),
  notes: Annotation<string[]>,
  answer: Annotation<string>,
  /** Set once the answer stands. */
  critique: Annotation<Critique | null>,
});
export type State = typeof State.State;
export type Update = typeof State.Update;

/**
 * A graph starts from the state that the conversation's last task left. The analyst needs none of it, so each task's
 * input resets every field.
 */
export const FRESH: Required<Update> = {
  round: 0,
  clarifications: [],
  question: null,
  plan: [],
  routed: [],
  skipped: [],
  calls: [],
  results: null,
  notes: [],
  answer: "",
  critique: null,
};
