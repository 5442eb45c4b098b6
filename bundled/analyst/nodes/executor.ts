import { isDeepStrictEqual } from "node:util";
import { ToolMessage } from "@langchain/core/messages";
import { z } from "zod";
import type { GraphKit } from "../../../sdk/index.ts";
import type { State, Update } from "../state.ts";
import { chartGenerator } from "../tools/chart.ts";
import { analystTools } from "../tools/index.ts";
import { isRejected, type Call, type Result } from "../worksheet.ts";

export interface Job {
  call: Call;
  /** Whether a person has decided this same call in an earlier round. */
  decided: boolean;
}

const Outcome = z.object({
  output: z.unknown().optional(),
  code: z.string().default("tool_error"),
  message: z.string().default(""),
  editedArguments: z.unknown().optional(),
  comment: z.string().optional(),
});

/** A new plan often repeats a step of the old one, which must not make a change twice or ask again after a refusal. */
export function jobsOf({ calls, results }: State, { context }: GraphKit): Job[] {
  return calls.map((call) => {
    const same = results.filter(
      ({ round, tool, ...result }) =>
        round < call.round &&
        tool === call.tool &&
        [result.arguments, result.editedArguments].some((given) => isDeepStrictEqual(given, call.arguments)),
    );
    const { approval, input } = analystTools.find(({ name }) => name === call.tool) ?? {};
    const parsed = input?.safeParse(call.arguments).data;
    const isChange = typeof approval === "object" && parsed && (approval.when?.(parsed, context()) ?? true);
    return { call, decided: Boolean(isChange) && same.some((result) => !result.error || isRejected(result)) };
  });
}

/** Runs one call, beside the others of its step. The tool service times it, and pauses the task for any approval. */
export async function executor({ tools }: GraphKit, { call, decided }: Job): Promise<Update> {
  const refuse = (code: string, message: string): Update => ({ results: [{ ...call, error: { code, message } }] });
  const tool = tools.find(({ name }) => name === call.tool);
  if (!tool) return refuse("unknown_tool", `There is no tool named ${call.tool}`);
  if (decided) return refuse("repeated", "A person has decided this call already, and the earlier result stands");

  const reply: unknown = await tool.invoke({ type: "tool_call", id: "call", name: call.tool, args: call.arguments });
  if (!ToolMessage.isInstance(reply)) throw new Error(`${call.tool} gave no tool message`);
  const { output, code, message, ...review } = Outcome.parse(reply.artifact);
  const outcome: Partial<Result> =
    reply.status === "error"
      ? { error: { code, message } }
      : call.tool === chartGenerator.name
        ? { output }
        : shorten(output);
  return { results: [{ ...call, ...outcome, ...review }] };
}

/** About 3,000 tokens. */
const MAX_LENGTH = 12_000;
/** The most members of a list or an object, and the most characters of a string, in the order that they are tried. */
const CUTS = [
  [100, 8000],
  [50, 4000],
  [20, 1000],
  [10, 300],
  [3, 100],
] as const;

/** A tool's output as it goes into every later prompt: whole if it is small, else with its shape kept. */
function shorten(output: unknown): { output: unknown; shortened?: true } {
  if (fits(output)) return { output };
  for (const [members, characters] of CUTS) {
    const shorter = cut(output, members, characters);
    if (fits(shorter)) return { output: shorter, shortened: true };
  }
  return { output: JSON.stringify(output).slice(0, MAX_LENGTH).toWellFormed(), shortened: true };
}

function fits(value: unknown): boolean {
  return JSON.stringify(value).length <= MAX_LENGTH;
}

function cut(value: unknown, members: number, characters: number): unknown {
  if (typeof value === "string") {
    return value.length > characters ? `${value.slice(0, characters).toWellFormed()}…` : value;
  }
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.slice(0, members).map((member) => cut(member, members, characters));
  // The few fields of a tool's own output are always kept.
  const fields = Object.entries(value).slice(0, Math.max(members, 10));
  return Object.fromEntries(fields.map(([name, member]) => [name, cut(member, members, characters)]));
}
