import { z } from "zod";
import type { GraphKit } from "../../../sdk/index.ts";
import type { State, Update } from "../state.ts";
import { promptOf, Subtask } from "../worksheet.ts";

export const PLAN_TOOL = "plan";
const MAX_SUBTASKS = 8;
const MAX_QUESTIONS = 3;

const Plan = z
  .object({
    subtasks: z.array(Subtask).max(MAX_SUBTASKS),
    question: z.string().nullish().describe("Only if the request lacks a value that no tool can find"),
  })
  .describe("Set out the work that is still to do.");

const INSTRUCTIONS = `You plan an analyst's work. Break the user's last request into as few subtasks as it needs.
- A subtask is one step with one of the tools below. Writing the answer is not a subtask.
- Subtasks run at the same time unless "after" says otherwise. One that uses another's result must come after it.
- Before writing SQL for tables that you have not seen, list their schema.
- Every figure in the answer must come from a tool, so plan SQL or Python for any arithmetic.
- Give no subtasks if the request needs no tool, or if the results already hold all that is needed.
- Do not plan again what has succeeded. If a person refused a call, follow their comment or else leave it undone.
- Never make up a missing value: ask a question.`;

export async function planner({ model, tools, context }: GraphKit, state: State): Promise<Update> {
  const ctx = context();
  const instructions = [INSTRUCTIONS, ...tools.map(({ name, description }) => `${name}: ${description}`)].join("\n\n");
  const reply = await model
    .withStructuredOutput(Plan, { name: PLAN_TOOL })
    .invoke(promptOf(instructions, ctx, state, `Call ${PLAN_TOOL}.`), { tags: ["nostream"] });
  const { subtasks, question } = Plan.parse(reply);
  if (question?.trim() && state.clarifications.length < MAX_QUESTIONS) return { question };

  // A subtask may wait only for earlier ones, so that no plan has a cycle.
  const plan = subtasks.map(({ goal, after }, index) => ({ goal, after: after.filter((n) => n >= 1 && n <= index) }));
  if (plan.length > 0) {
    ctx.think(plan.map(({ goal }, index) => `${index + 1}. ${goal}`).join("\n"));
    ctx.artifact({ name: "plan", data: plan });
  }
  return { round: state.round + 1, plan, routed: [], skipped: [], calls: [] };
}

/** A node of its own, because a node that pauses runs again from its top. */
export async function clarify({ context }: GraphKit, { question, clarifications }: State): Promise<Update> {
  const asked = question ?? "";
  const { text } = await context().ask(asked);
  return { question: null, clarifications: [...clarifications, { question: asked, answer: text }] };
}
