import { z } from "zod";

// The rows of the Berkeley Function Calling Leaderboard, and its rules for a right call.

const Fields = z.record(z.string(), z.unknown());
/** For each argument, the values that are right. An empty text among them means that it may be left out. */
const Accepted = z.record(z.string(), z.array(z.unknown()));
const JSON_TYPES: Record<string, string | undefined> = {
  dict: "object",
  float: "number",
  tuple: "array",
  any: "string",
};

/** Providers allow no dot in a tool's name. */
const toolName = (name: string) => name.replaceAll(".", "_");

function jsonSchema(schema: Record<string, unknown>): Record<string, unknown> {
  const parts = JSON.stringify(schema, (key, value: unknown) => {
    if (key === "type" && typeof value === "string") return JSON_TYPES[value] ?? value;
    return key === "optional" && typeof value === "boolean" ? undefined : value;
  });
  return Fields.parse(JSON.parse(parts));
}

export const ToolCallRow = z.object({
  messages: z.tuple([z.object({ role: z.literal("user"), content: z.string() })]),
  functions: z.array(
    z.object({
      name: z.string().transform(toolName),
      description: z.string(),
      parameters: Fields.transform(jsonSchema),
    }),
  ),
  ground_truth: z.tuple([z.record(z.string(), Accepted)]),
});
export type ToolCallRow = z.infer<typeof ToolCallRow>;

export interface Call {
  name: string;
  arguments: unknown;
}

export function judgeCall({ ground_truth: [truth] }: ToolCallRow, call: Call | undefined) {
  const accepted = Object.entries(truth).find(([name]) => toolName(name) === call?.name)?.[1];
  return { rightTool: accepted !== undefined, rightCall: accepted !== undefined && fits(call?.arguments, accepted) };
}

function fits(value: unknown, accepted: z.infer<typeof Accepted>): boolean {
  const given = Fields.safeParse(value).data;
  if (!given || Object.keys(given).some((name) => !(name in accepted))) return false;
  return Object.entries(accepted).every(([name, choices]) =>
    name in given ? choices.some((choice) => equals(given[name], choice)) : choices.includes(""),
  );
}

function equals(given: unknown, choice: unknown): boolean {
  if (typeof given === "string" && typeof choice === "string") return plain(given) === plain(choice);
  if (Array.isArray(choice)) {
    return (
      Array.isArray(given) && given.length === choice.length && choice.every((each, at) => equals(given[at], each))
    );
  }
  const nested = Accepted.safeParse(choice).data;
  return nested ? fits(given, nested) : given === choice;
}

function plain(text: string): string {
  return text
    .toLowerCase()
    .replaceAll(/[ ,./\-_*^]/g, "")
    .replaceAll("'", '"');
}
