import { z } from "zod";
import type { Random } from "./random.ts";

// A drill task's text is a script: the steps that its agent takes. So its effects and its answer are known beforehand,
// but for the races, whose answers follow from its effects.

/** The forms that are written as code, and so can race and be reworded. */
const codedForms = ["function", "graph"] as const;
export const forms = [...codedForms, "instructed"] as const;
const effectKinds = ["write", "elsewhere", "outside", "idempotent", "approved", "refused"] as const;
const racers = ["children", "calls"] as const;
const sendings = ["before", "racing", "never"] as const;
const rewordings = ["mail", "question"] as const;

/** A label is unique in the drill. It names the step's effect, or its question. */
export type Step =
  | { kind: (typeof effectKinds)[number] | "ask"; label: string }
  | { kind: "delegate"; label: string; agent: string; script: Script }
  | { kind: "sleep"; label: string; ms: number }
  | { kind: "map"; label: string; agent: string; scripts: Script[] }
  | SignalWait
  | Race
  | Reminder;

export const SIGNAL_TIMEOUT_MS = 1_000;

/** Waits for the signal that has its label for a name, and writes down whether that or the timeout came first. */
export interface SignalWait {
  kind: "signal";
  label: string;
  /** When the caller sends it: before the task, or `afterMs` after the wait began. */
  sent: (typeof sendings)[number];
  afterMs: number;
}

/**
 * Writes down the winner of a race, a model's random reply and a random failure, and then asks a question. None of the
 * three would come out the same again, so the run after the answer must replay them from the history.
 */
export interface Race {
  kind: "race";
  label: string;
  between: (typeof racers)[number];
}

/**
 * A payment reminder: it sends a mail, asks a question, and records the answer. While the task waits for that answer,
 * the deploy rewords the mail or the question.
 */
export interface Reminder {
  kind: "reminder";
  label: string;
  reworded: (typeof rewordings)[number];
}

export interface Script {
  label: string;
  /** The steps of one stage are taken at once. */
  stages: Step[][];
  /** The agent that the task is first handed to. */
  handoff?: string | undefined;
  /** How many words of filler the answer streams. */
  words: number;
}

export const Step: z.ZodType<Step> = z.union([
  z.object({ kind: z.enum([...effectKinds, "ask"]), label: z.string() }),
  z.object({ kind: z.literal("delegate"), label: z.string(), agent: z.string(), script: z.lazy(() => Script) }),
  z.object({ kind: z.literal("map"), label: z.string(), agent: z.string(), scripts: z.array(z.lazy(() => Script)) }),
  z.object({ kind: z.literal("sleep"), label: z.string(), ms: z.int() }),
  z.object({ kind: z.literal("signal"), label: z.string(), sent: z.enum(sendings), afterMs: z.int() }),
  z.object({ kind: z.literal("race"), label: z.string(), between: z.enum(racers) }),
  z.object({ kind: z.literal("reminder"), label: z.string(), reworded: z.enum(rewordings) }),
]);
const Script: z.ZodType<Script> = z.object({
  label: z.string(),
  stages: z.array(z.array(Step)),
  handoff: z.string().optional(),
  words: z.int(),
});

export function readScript(text: string): Script {
  return Script.parse(JSON.parse(text));
}

export interface Request {
  agent: string;
  script: Script;
}

export function writeRequest(random: Random, label: string, depth = 0, agent = random.pick(forms)): Request {
  const handoff = random.below(10) === 0 ? random.pick(forms) : undefined;
  const step = (stepLabel: string): Step => {
    const kind = random.pick([
      "write",
      ...effectKinds,
      "ask",
      depth < 2 ? "delegate" : "write",
      ...((handoff ?? agent) === "instructed" ? [] : (["race", "sleep", "signal", "signal"] as const)),
      (handoff ?? agent) === "instructed" || depth > 0 ? "elsewhere" : "map",
    ] as const);
    if (kind === "map") {
      const scripts = [0, 1, 2].map((place) => writeRequest(random, `${stepLabel}.m${place}`, 2, "function").script);
      return { kind, label: stepLabel, agent: "function", scripts };
    }
    if (kind === "sleep") return { kind, label: stepLabel, ms: random.below(3_000) };
    if (kind === "signal") {
      const sent = random.pick([...sendings, "racing", "racing"] as const);
      return { kind, label: stepLabel, sent, afterMs: random.below(2 * SIGNAL_TIMEOUT_MS) };
    }
    if (kind === "race") return { kind, label: stepLabel, between: random.pick(racers) };
    if (kind === "delegate") return { kind, label: stepLabel, ...writeRequest(random, stepLabel, depth + 1) };
    return { kind, label: stepLabel };
  };
  const stages = Array.from({ length: 1 + random.below(depth === 0 ? 3 : 2) }, (_stage, stage) =>
    Array.from({ length: random.pick([1, 1, 1, 2]) }, (_step, place) => step(`${label}.${stage}${"ab"[place]}`)),
  );
  return { agent, script: { label, stages, handoff, words: random.pick([0, 3, 20]) } };
}

export function writeReminder(random: Random, label: string): Request {
  const reminder: Reminder = { kind: "reminder", label: `${label}.0a`, reworded: random.pick(rewordings) };
  return { agent: random.pick(codedForms), script: { label, stages: [[reminder]], words: 3 } };
}

/** The script's steps and its children's. */
export function allSteps({ stages }: Script): Step[] {
  return stages.flat().flatMap((step) => [step, ...childScripts(step).flatMap(allSteps)]);
}

export function childScripts(step: Step): Script[] {
  if (step.kind === "map") return step.scripts;
  return step.kind === "delegate" ? [step.script] : [];
}

export function answerTo(question: string): string {
  return `re-${question}`;
}

/** The answer's words, given the word that each step came to. */
export function wording({ label, words }: Script, results: string[]): string[] {
  return [label, ...results, ...Array.from({ length: words }, (_word, place) => `w${place}`)].map((word) => `${word} `);
}
