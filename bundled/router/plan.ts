import { SystemMessage } from "@langchain/core/messages";
import { z } from "zod";
import type { AgentContext, AgentInfo } from "../../sdk/index.ts";
import { termsOf } from "./similarity.ts";

export const PLAN_TOOL = "route";
export const MAX_STEPS = 6;
const EXAMPLES_SHOWN = 6;
/** An id, a date, a phone number or an address. */
const VALUE = /[\w.+-]*[\d@][\w.@-]*/g;

export interface Step {
  agent: string;
  request: string;
  dependent: boolean;
  report: boolean;
}

const INSTRUCTIONS = `You route requests to the agents below. Call ${PLAN_TOOL} with a plan, and answer nothing yourself.
- If one agent can do the whole request, give one step.
- Otherwise give a step for each part, in the user's language and order, with every detail that the part needs.
- A follow-up goes to the agent that last answered.
- If no agent fits, give no steps.`;

/** Has the model choose the agents for the request, or for what an agent that handed the task back needs. */
export async function makePlan(ctx: AgentContext, agents: AgentInfo[]): Promise<Step[]> {
  if (agents.length === 0) return [];
  const Plan = z
    .object({
      steps: z
        .array(
          z.object({
            agent: z.enum(agents.map(({ name }) => name)),
            request: z.string().min(1).describe("What this agent is to do"),
            dependent: z.boolean().default(false).describe("True if it must wait for the steps before it"),
            report: z.boolean().default(true).describe("False if its answer only feeds a later step"),
          }),
        )
        .max(MAX_STEPS),
    })
    .describe("Send the request to agents.");
  const prompt = new SystemMessage([INSTRUCTIONS, ...agents.map(card), situation(ctx)].join("\n\n").trim());
  const plan = await ctx.model.withStructuredOutput(Plan, { name: PLAN_TOOL }).invoke([prompt, ...ctx.messages]);
  const { steps } = Plan.parse(plan);
  // With one step the whole task is handed off, so the agent sees the user's own words and the step's `request` is not
  // used.
  return steps.length > 1 || ctx.handedOver ? withoutPadding(steps, ctx.handedOver?.note || ctx.text, agents) : steps;
}

/** A small model pads a plan with repeats and with the cards' examples, some of which would change a customer's data. */
function withoutPadding(steps: Step[], text: string, agents: AgentInfo[]): Step[] {
  const examples = new Set(agents.flatMap((agent) => agent.examples));
  const asked = termsOf(text);
  return steps.filter(({ agent, request }, index) => {
    const isRepeat = steps.findIndex((other) => other.agent === agent && other.request === request) < index;
    const isRelated = [...termsOf(request)].some(([term, size]) => size === 1 && asked.has(term));
    const hasOwnValue = request.match(VALUE)?.some((value) => !text.includes(value));
    const isCopied = examples.has(request) && (!isRelated || hasOwnValue);
    return !isRepeat && !isCopied;
  });
}

/** The router writes no data of its own, so an agent that needs some is only for a request that brings it. */
export function candidates(
  agents: AgentInfo[],
  { data, handedOver }: Pick<AgentContext, "data" | "handedOver">,
): AgentInfo[] {
  return agents.filter(({ name, needsData }) => name !== handedOver?.from && (!needsData || data !== undefined));
}

export function lastToAnswer({ history }: Pick<AgentContext, "history">): string | undefined {
  return history.findLast(({ role }) => role === "agent")?.agent;
}

function card({ name, description, examples }: AgentInfo): string {
  return [`## ${name}`, description, ...examples.slice(0, EXAMPLES_SHOWN).map((example) => `- ${example}`)].join("\n");
}

function situation(ctx: AgentContext): string {
  if (ctx.handedOver) {
    const { from, note } = ctx.handedOver;
    return `${from} has the user's request, and needs something first. Plan only for this need: ${note}`;
  }
  const last = lastToAnswer(ctx);
  return last ? `The agent that last answered is ${last}.` : "";
}
