import { answerTo, wording, type Script, type Step } from "./script.ts";

// An effect is a row in a table or a request that the outside service acted on, and its label is all that it holds. A
// step with several effects labels each as `<step>/<part>=<what the agent saw>`.

/** By name, which is a label up to any `=`: the label of each time that it took effect. */
export type Effects = Map<string, string[]>;

export function groupEffects(labels: string[]): Effects {
  const effects: Effects = new Map();
  for (const label of labels) {
    const name = label.replace(/=.*/s, "");
    effects.set(name, [...(effects.get(name) ?? []), label]);
  }
  return effects;
}

export interface ExpectedEffect {
  name: string;
  /** In a task that completes. */
  occurs: "once" | "never" | "maybe";
}

export function expectedEffects({ kind, label }: Step): ExpectedEffect[] {
  const part = (name: string, occurs: ExpectedEffect["occurs"]) => ({ name: `${label}/${name}`, occurs });
  if (kind === "race") return [part("booked", "once"), part("noted", "once"), part("refunded", "maybe")];
  if (kind === "chase") return [part("mailed", "once"), part("closed", "once")];
  if (kind === "ask" || kind === "delegate") return [];
  return [{ name: label, occurs: kind === "refused" ? "never" : "once" }];
}

/** A step with several effects answers with their labels, so an answer that its effects belie is a wrong one. */
export function expectedAnswer(script: Script, effects: Effects): string {
  const resultOf = (step: Step): string => {
    if (step.kind === "delegate") return expectedAnswer(step.script, effects);
    if (step.kind === "ask") return answerTo(step.label);
    if (step.kind !== "race" && step.kind !== "chase") return step.kind === "refused" ? "refused" : step.label;
    const labels = expectedEffects(step).flatMap(({ name }) => effects.get(name) ?? []);
    return [...labels, answerTo(step.label)].join("+");
  };
  return wording(script, script.stages.flat().map(resultOf)).join("");
}
