import type { AgentContext, ChildResult } from "../../sdk/index.ts";
import { inLanguageOf } from "../offline/language.ts";
import type { Briefing } from "./briefing.ts";
import type { Step } from "./plan.ts";

const TURNS_PASSED_ON = 10;

/** Delegates the steps, each dependent one after all those before it, and joins their answers into one report. */
export async function runSteps(ctx: AgentContext, steps: Step[]): Promise<{ text: string; complete: boolean }> {
  const say = inLanguageOf(ctx.text);
  const said = ctx.history.filter(({ role }) => role === "user").map(({ text }) => text);
  const conversation = [...said.slice(-TURNS_PASSED_ON), ctx.text];

  // Undefined: the step did not run, because one that it depends on failed.
  const runs: Promise<ChildResult | undefined>[] = [];
  const run = async ({ agent, request }: Step, key: string, earlier: typeof runs) => {
    const results = await Promise.all(earlier);
    if (!results.every(isCompleted)) return undefined;
    const data: Briefing = { conversation, findings: results.map(({ agent, text }) => ({ agent, text })) };
    return ctx.delegate(agent, { text: request, data, files: ctx.files }, { key });
  };
  for (const step of steps) runs.push(run(step, `step ${runs.length + 1}`, step.dependent ? [...runs] : []));
  const results = await Promise.all(runs);

  const parts = steps.flatMap(({ agent, request, report }, index) => {
    const result = results[index];
    if (!result) return say(`Not started: ${request}`, `未执行：${request}`);
    if (result.state !== "completed") {
      const cause = result.error?.message ?? result.state;
      return say(`${agent} could not do "${request}": ${cause}`, `${agent} 未能完成“${request}”：${cause}`);
    }
    for (const artifact of result.artifacts) if (artifact.name !== "routing") ctx.artifact(artifact);
    const feedsAnother = steps.slice(index + 1).some(({ dependent }) => dependent);
    return report || !feedsAnother ? result.text : [];
  });
  return { text: parts.join("\n\n"), complete: results.every(isCompleted) };
}

function isCompleted(result: ChildResult | undefined): result is ChildResult {
  return result?.state === "completed";
}
