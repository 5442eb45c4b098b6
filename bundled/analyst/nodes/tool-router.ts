import type { GraphKit } from "../../../sdk/index.ts";
import type { State, Update } from "../state.ts";
import { isRejected, promptOf, type Call } from "../worksheet.ts";

const MAX_CALLS = 6;

const INSTRUCTIONS = `You carry out one subtask of an analyst's plan, by calling the tool that does it.
Calls that you make together run at the same time. Copy values from earlier results exactly.
If the subtask needs no tool, answer it in a sentence.`;

/** Chooses the calls for every subtask that waits for no other. */
export async function toolRouter(kit: GraphKit, state: State): Promise<Update> {
  const { plan, routed, skipped, round } = state;
  if (wasRefused(state)) return { calls: [] };
  const failures = state.results.filter((result) => result.round === round && result.error);
  const unmet = [...skipped, ...failures.map(({ subtask }) => subtask)];
  const ready = plan
    .map((subtask, index) => ({ ...subtask, number: index + 1 }))
    .filter(({ number, after }) => !routed.includes(number) && after.every((n) => routed.includes(n)));
  const blocked = ready.filter(({ after }) => after.some((n) => unmet.includes(n)));

  const choices = await Promise.all(
    ready.map(async (subtask) =>
      blocked.includes(subtask)
        ? { calls: [], notes: [`Not run, because a subtask before it failed: ${subtask.goal}`] }
        : choose(kit, state, subtask.number, subtask.goal),
    ),
  );
  return {
    calls: choices.flatMap(({ calls }) => calls),
    notes: [...state.notes, ...choices.flatMap(({ notes }) => notes)],
    routed: [...routed, ...ready.map(({ number }) => number)],
    skipped: [...skipped, ...blocked.map(({ number }) => number)],
  };
}

/** A refusal ends its round, since the rest of the plan may have counted on that call. */
export function wasRefused({ results, round }: State): boolean {
  return results.some((result) => result.round === round && isRejected(result));
}

async function choose({ model, tools, context }: GraphKit, state: State, subtask: number, goal: string) {
  const prompt = promptOf(INSTRUCTIONS, context(), { ...state, subtask }, `Do subtask ${subtask} alone: ${goal}`);
  const reply = await (model.bindTools?.(tools) ?? model).invoke(prompt, { tags: ["nostream"] });
  const { round } = state;
  const wanted = (reply.tool_calls ?? []).map(({ name, args }): Call => ({
    round,
    subtask,
    tool: name,
    arguments: args,
  }));
  const notes = (reply.invalid_tool_calls ?? []).map(({ name }) => `The arguments for ${name} were not JSON: ${goal}`);
  if (wanted.length > MAX_CALLS) notes.push(`Only ${MAX_CALLS} of ${wanted.length} calls were made for: ${goal}`);
  if (wanted.length === 0 && notes.length === 0) notes.push(`No tool was used for "${goal}": ${reply.text}`);
  return { calls: wanted.slice(0, MAX_CALLS), notes };
}
