import { isForced, type Concession, type ModelRequest, type Prompt, type Wire } from "../provider.ts";
import { portableSchema } from "../providers/portable-schema.ts";
import { jsonIn } from "../structured-output.ts";
import type { CallFragment } from "../tool-calls.ts";

/** How a request gets a required call from a model that is not forced to make it. */
export interface Substitute {
  changes: Partial<Pick<ModelRequest, "tools" | "toolChoice" | "schema">>;
  /** Said at the end of the prompt. */
  asked: string;
  /** The one tool that will do. Undefined: any will. */
  tool: string | undefined;
}

/**
 * Undefined if no call is required, or the provider is to force it. Structured output goes by a JSON schema where the
 * provider holds a reply to one, then by a forced call, and last by asking. Any other required call keeps its tools as
 * they are, so that the prompt's cache and signatures hold.
 */
export function substituteForForcing(
  prompt: Prompt,
  wire: Wire,
  concessions: ReadonlySet<Concession>,
): Substitute | undefined {
  if (!isForced(prompt)) return undefined;
  const { tools, toolChoice, structured } = prompt;
  const allowed = tools.map((each) => each.function).filter(({ name }) => toolChoice === "any" || name === toolChoice);
  const only = allowed.length === 1 ? allowed[0] : undefined;
  const canForce = !concessions.has("no_forced_call");

  if (structured && only && !concessions.has("no_json_schema")) {
    const schema = { name: only.name, parameters: portableSchema(only.parameters) };
    const rank = wire.takesSchema(schema.parameters);
    if (rank === "best" || (rank === "second" && !canForce)) {
      // Many compatible servers hold the reply to the schema without showing it to the model.
      const shape = rank === "best" ? "" : ` It must fit this schema: ${JSON.stringify(schema.parameters)}`;
      const asked = `[Reply with the arguments of ${only.name} as one JSON object, and nothing else.${shape}]`;
      return { changes: { tools: [], toolChoice: undefined, schema }, asked, tool: only.name };
    }
  }
  if (canForce) return undefined;
  const asked = `[Reply by calling ${only ? `the tool ${only.name}` : "one of the tools"}, and not with text.]`;
  return { changes: { toolChoice: undefined }, asked, tool: only?.name };
}

/** The required call in a reply, which may be its text as JSON. Undefined: the model did not make it. */
export function requiredCallIn(
  reply: { text: string; calls: CallFragment[] },
  { tool }: Substitute,
): CallFragment[] | undefined {
  const { text, calls } = reply;
  if (calls.length > 0) return calls.every(({ name }) => !name || !tool || name === tool) ? calls : undefined;
  const value = tool && jsonIn(text);
  const isObject = typeof value === "object" && value !== null && !Array.isArray(value);
  return isObject ? [{ name: tool, args: JSON.stringify(value) }] : undefined;
}
