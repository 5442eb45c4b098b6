import { defineAgent, defineConfig, TaskError, type AgentContext, type AgentInfo } from "../../sdk/index.ts";
import { inLanguageOf, isChinese } from "../offline/language.ts";
import { offlinePlan } from "./offline.ts";
import { makePlan } from "./plan.ts";
import { runSteps } from "./steps.ts";

export const router = defineAgent({
  name: "router",
  description: "The front door. Sends a request, or each part of one, to the agent that is best for it.",
  examples: ["Get customer information for ID 1", "Show all active customers who have open tickets"],
  routable: false,
  delegates: "*",
  handoffs: "*",
  offline: offlinePlan,
  async run(ctx) {
    // An agent hands the task back to say what it needs first. The router gets that, and returns the task to it.
    const need = ctx.handedOver;
    const agents = (await ctx.agents()).filter(({ name }) => name !== need?.from);
    const steps = await ctx.step("plan", () => makePlan(ctx, agents));
    const names = steps.map(({ agent }) => agent).join(", ");

    if (need) {
      announce(ctx, "Negotiation/Escalation", `${need.from} needs something first: ${need.note}`);
      const { text } = await runSteps(ctx, steps);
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
    const { text, complete } = await runSteps(ctx, steps);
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
