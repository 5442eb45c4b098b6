import { z } from "zod";
import type { Random } from "./random.ts";

// A drill task's text is a script: the steps that its agent takes. So its effects and its answer are known beforehand.

export const forms = ["function", "graph", "instructed"] as const;
const effectKinds = ["write", "outside", "idempotent", "approved", "refused"] as const;

/** A label is unique in the drill. It names the step's effect, or its question. */
export type Step =
  | { kind: (typeof effectKinds)[number] | "ask"; label: string }
  | { kind: "delegate"; label: string; agent: string; script: Script };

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

export function writeScript(random: Random, label: string, depth = 0): Script {
  const step = (stepLabel: string): Step => {
    const kind = random.pick<Step["kind"]>(["write", "write", ...effectKinds, "ask", depth < 2 ? "delegate" : "write"]);
    if (kind !== "delegate") return { kind, label: stepLabel };
    return { kind, label: stepLabel, agent: random.pick(forms), script: writeScript(random, stepLabel, depth + 1) };
  };
  const stages = Array.from({ length: 1 + random.below(depth === 0 ? 3 : 2) }, (_stage, stage) =>
    Array.from({ length: random.pick([1, 1, 1, 2]) }, (_step, place) => step(`${label}.${stage}${"ab"[place]}`)),
  );
  const handoff = random.below(10) === 0 ? random.pick(forms) : undefined;
  return { label, stages, handoff, words: random.pick([0, 3, 20]) };
}

/** The script's steps and its children's. */
export function allSteps({ stages }: Script): Step[] {
  return stages.flat().flatMap((step) => (step.kind === "delegate" ? [step, ...allSteps(step.script)] : [step]));
}

export function answerTo(question: string): string {
  return `re-${question}`;
}

/** The answer's words, given the word that each step came to. */
export function wording({ label, words }: Script, results: string[]): string[] {
  return [label, ...results, ...Array.from({ length: words }, (_word, place) => `w${place}`)].map((word) => `${word} `);
}

export function expectedAnswer(script: Script): string {
  const resultOf = (step: Step): string => {
    if (step.kind === "delegate") return expectedAnswer(step.script);
    if (step.kind === "ask") return answerTo(step.label);
    return step.kind === "refused" ? "refused" : step.label;
  };
  return wording(script, script.stages.flat().map(resultOf)).join("");
}
