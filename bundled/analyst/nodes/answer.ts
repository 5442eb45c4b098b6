import { z } from "zod";
import type { AgentContext, Artifact, GraphKit } from "../../../sdk/index.ts";
import { inLanguageOf } from "../../offline/language.ts";
import { numbersIn, unsupportedFigures } from "../figures.ts";
import { MAX_ROUNDS, type State, type Update } from "../state.ts";
import { chartGenerator } from "../tools/chart.ts";
import { promptOf } from "../worksheet.ts";

const WRITER_INSTRUCTIONS = `You are an analyst. Answer the user's last request from the tool results, in the user's language.
- Give only figures that a tool returned or the user stated. You may round them, but do no arithmetic.
- Name the source of a passage or a web page, and call sample data sample data.
- Say what failed, what a person refused or changed, and which results are truncated or shortened.
- The user is shown each chart. Do not write its options out.`;

/** The one node whose words are streamed. A later draft starts the answer afresh. */
export async function writer({ model, context }: GraphKit, state: State): Promise<Update> {
  const reply = await model.invoke(promptOf(WRITER_INSTRUCTIONS, context(), state, "Write the answer to my request."));
  return { answer: reply.text };
}

export const VERDICT_TOOL = "verdict";

const Verdict = z
  .object({
    complete: z.boolean(),
    missing: z.string().nullish().describe("What is missing or wrong, in the user's language"),
    retry: z.boolean().default(true).describe("False if more work could not mend it"),
  })
  .describe("Judge the draft.");
type Verdict = z.infer<typeof Verdict>;

const CRITIC_INSTRUCTIONS = `You check an analyst's draft before the user gets it. It is complete if it answers every part of
the user's last request, in the form that was asked for, and agrees with the tool results.
A call that a person refused is settled, if the draft says so. Do not object to style.`;

/** Figures are checked by code, which cannot be talked round. The model judges the rest. */
export async function critic({ model, context }: GraphKit, state: State): Promise<Update> {
  const ctx = context();
  const say = inLanguageOf(ctx.text);
  const known = knownNumbers(ctx, state);
  const charts = chartsOf(state, known);
  const invented = [...unsupportedFigures(state.answer, known), ...charts.flatMap((chart) => chart.invented)];

  async function judge(): Promise<Verdict> {
    const figures = [...new Set(invented)].join(", ");
    const missing = say(`No tool returned these figures: ${figures}`, `这些数字不是任何工具返回的：${figures}`);
    if (invented.length > 0) return { complete: false, missing, retry: true };
    const prompt = promptOf(
      CRITIC_INSTRUCTIONS,
      ctx,
      { ...state, draft: state.answer },
      `Call ${VERDICT_TOOL} on the draft.`,
    );
    const judging = model.withStructuredOutput(Verdict, { name: VERDICT_TOOL });
    return Verdict.parse(await judging.invoke(prompt, { tags: ["nostream"] }));
  }

  const { complete, retry, ...verdict } = await judge();
  const missing = complete
    ? null
    : verdict.missing || say("A part of the request is unanswered.", "部分请求未得到回答。");
  if (missing && retry && state.round < MAX_ROUNDS) {
    ctx.think(say(`The critic sent the answer back. ${missing}`, `审核未通过。${missing}`));
    return { notes: [...state.notes, `The critic sent back the answer of round ${state.round}: ${missing}`] };
  }

  const critique = { passed: complete, missing, rounds: state.round };
  ctx.artifact({ name: "critique", data: critique });
  const sound = charts.filter((chart) => chart.invented.length === 0);
  sound.forEach(({ artifact }, index) => ctx.artifact({ ...artifact, name: index ? `chart-${index + 1}` : "chart" }));
  const caveat = missing ? `\n\n${say("This answer is incomplete. ", "此回答不完整。")}${missing}` : "";
  return { critique, answer: state.answer + caveat };
}

/**
 * The numbers that an answer may quote. A chart's are left out, because the model supplied them, and so are those of an
 * earlier answer that was incomplete.
 */
function knownNumbers(ctx: AgentContext, { results, clarifications }: State): number[] {
  const returned = results
    .filter(({ tool }) => tool !== chartGenerator.name)
    .map(({ output, error, editedArguments, comment }) => [output, error?.message, editedArguments, comment]);
  const said = ctx.messages
    .map(({ text }) => text)
    .filter((text) => !/This answer is incomplete\.|此回答不完整。/.test(text));
  const answers = clarifications.map(({ answer }) => answer);
  return [...returned.flat(), ...said, ...answers, ctx.today, ctx.profile].flatMap(numbersIn);
}

/** The charts of the last round that drew any, each with those of its values that no tool returned. */
function chartsOf({ results }: State, known: number[]): { artifact: Omit<Artifact, "name">; invented: string[] }[] {
  const drawn = results.filter(({ tool, error }) => tool === chartGenerator.name && !error);
  return drawn
    .filter(({ round }) => round === drawn.at(-1)?.round)
    .map(({ arguments: given, output }) => {
      const { title, series } = chartGenerator.input.parse(given);
      const values = (series ?? []).flatMap((each) => each.values).join(" ");
      return { artifact: { description: title, data: output }, invented: unsupportedFigures(values, known) };
    });
}
