import {
  defineAgent,
  defineConfig,
  TaskError,
  type AgentContext,
  type AgentInfo,
  type ChildResult,
} from "../../sdk/index.ts";
import type { Briefing } from "../briefing.ts";
import { inLanguageOf, isChinese } from "../offline/language.ts";
import { offlinePlan } from "./offline.ts";
import { candidates, makePlan, type Step } from "./plan.ts";

export const router = defineAgent({
  name: "router",
  description: "The front door. Sends a request, or each part of one, to the agent that is best for it.",
  examples: ["Get customer information for ID 1", "Show all active customers who have open tickets"],
  routable: false,
  delegates: "*",
  handoffs: "*",
  offline: offlinePlan,
  async run(ctx) {
    // An agent that lacks something hands the task here, with a note of what it needs. The router has other agents find
    // that, and hands the task back with their answers.
    const need = ctx.handedOver;
    const agents = candidates(await ctx.agents(), ctx);
    const steps = await ctx.step("plan", () => makePlan(ctx, agents));
    const names = steps.map(({ agent }) => agent).join(", ");

    if (need) {
      announce(ctx, "Negotiation/Escalation", `${need.from} needs something first: ${need.note}`);
      const { text } = await runSteps(ctx, steps, agents);
      return ctx.handoff(need.from, text || "No agent can supply that. Go on without it, or ask the user.");
    }
    if (steps.length === 0) {
      announce(ctx, "Task Allocation", "No agent fits the request.");
      return whatTheFleetDoes(ctx.text, agents);
    }
    if (steps.length === 1) {
      announce(ctx, "Task Allocation", `The request is for ${names}.`);
      return ctx.handoff(names);
    }
    announce(ctx, "Multi-Step Coordination", `The request has parts for ${names}.`);
    const { text, complete } = await runSteps(ctx, steps, agents);
    if (!complete) throw new TaskError(text, { code: "part_failed" });
    return text;
  },
});

function announce(ctx: AgentContext, scenario: string, thought: string): void {
  ctx.think(thought);
  ctx.artifact({ name: "routing", data: { scenario } });
}

function whatTheFleetDoes(request: string, agents: AgentInfo[]): string {
  const say = inLanguageOf(request);
  const lines = agents.map(({ name, description, examples }) => {
    const example = examples.find((each) => isChinese(each) === isChinese(request));
    if (!example) return `- ${name}: ${description}`;
    return say(`- ${name}: ${description} Try "${example}"`, `- ${name}：例如“${example}”`);
  });
  return [say("No agent here fits that request. The fleet has:", "没有适合这个请求的智能体。目前有："), ...lines].join(
    "\n",
  );
}

export const routerConfig = defineConfig({ agents: [router] });

const TURNS_PASSED_ON = 10;

/** Delegates the steps, each dependent one after all those before it, and joins their answers into one report. */
async function runSteps(
  ctx: AgentContext,
  steps: Step[],
  agents: AgentInfo[],
): Promise<{ text: string; complete: boolean }> {
  const say = inLanguageOf(ctx.text);
  const said = ctx.history.filter(({ role }) => role === "user").map(({ text }) => text);
  const conversation = [...said.slice(-TURNS_PASSED_ON), ctx.text];

  // Undefined: the step did not run, because one that it depends on failed.
  const runs: Promise<ChildResult | undefined>[] = [];
  const run = async ({ agent, request }: Step, key: string, earlier: typeof runs) => {
    const results = await Promise.all(earlier);
    if (!results.every(isCompleted)) return undefined;
    const briefing: Briefing = { conversation, findings: results.map(({ agent, text }) => ({ agent, text })) };
    const data = agents.some(({ name, accepts }) => name === agent && accepts) ? ctx.data : briefing;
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
