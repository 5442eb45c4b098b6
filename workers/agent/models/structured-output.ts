import type {
  BaseLanguageModelInput,
  StructuredOutputMethodOptions,
  ToolDefinition,
} from "@langchain/core/language_models/base";
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { HumanMessage, ToolMessage, type AIMessageChunk } from "@langchain/core/messages";
import { parseJsonMarkdown } from "@langchain/core/output_parsers";
import { RunnableLambda, type Runnable } from "@langchain/core/runnables";
import { toJsonSchema } from "@langchain/core/utils/json_schema";
import type { SerializableSchema } from "@langchain/core/utils/standard_schema";
import {
  getSchemaDescription,
  interopSafeParseAsync,
  isInteropZodSchema,
  type InteropZodType,
} from "@langchain/core/utils/types";
import { quoteInexactNumbers } from "../../../sdk/client/exact-json.ts";

export type OutputSchema<Output = unknown> =
  InteropZodType<Output> | SerializableSchema<Output> | Record<string, unknown>;

type Reading = { ok: true; value: unknown } | { ok: false; fault: string };

/**
 * Gets a value as the arguments of a required call. That is the form in which the offline engine gives it and a replay
 * stores it, whichever way a provider is asked (see required-call.ts). A model that gets it wrong is told why, once.
 */
export function structuredOutput(
  requiring: (tool: ToolDefinition) => BaseChatModel,
  schema: OutputSchema,
  { name = "extract", includeRaw = false }: StructuredOutputMethodOptions<boolean> = {},
): Runnable<BaseLanguageModelInput, unknown> {
  const description = getSchemaDescription(schema) ?? "Give the result.";
  const model = requiring({ type: "function", function: { name, description, parameters: toJsonSchema(schema) } });

  return RunnableLambda.from(async (input: BaseLanguageModelInput, config) => {
    const messages = BaseChatModel["_convertInputToPromptValue"](input).toChatMessages();
    let raw = await model.invoke(messages, config);
    let reading = await read(raw, name, schema);
    if (!reading.ok) {
      raw = await model.invoke([...messages, raw, ...correction(raw, `${reading.fault}. Call ${name} again.`)], config);
      reading = await read(raw, name, schema);
    }
    if (includeRaw) return { raw, parsed: reading.ok ? reading.value : null };
    if (!reading.ok) throw new Error(`The model gave no usable "${name}": ${reading.fault}`);
    return reading.value;
  });
}

async function read(reply: AIMessageChunk, name: string, schema: OutputSchema): Promise<Reading> {
  const value = reply.tool_calls?.find((call) => call.name === name)?.args ?? jsonIn(reply.text);
  if (value === undefined) {
    const said = reply.invalid_tool_calls?.[0]?.args ?? reply.text;
    return { ok: false, fault: `expected a call with JSON arguments, got ${JSON.stringify(said.slice(0, 300))}` };
  }
  if (!isInteropZodSchema(schema)) return { ok: true, value };
  const checked = await interopSafeParseAsync(schema, value);
  if (checked.success) return { ok: true, value: checked.data };
  return {
    ok: false,
    fault: checked.error.issues.map(({ path, message }) => `${path.join(".")}: ${message}`).join("; "),
  };
}

/** Servers that ignore `tool_choice` often let the model write the value as its text. */
export function jsonIn(text: string): unknown {
  try {
    return parseJsonMarkdown(text, (json): unknown => JSON.parse(quoteInexactNumbers(json)));
  } catch {
    return undefined;
  }
}

function correction(reply: AIMessageChunk, content: string): (HumanMessage | ToolMessage)[] {
  const calls = [...(reply.tool_calls ?? []), ...(reply.invalid_tool_calls ?? [])];
  if (calls.length === 0) return [new HumanMessage(content)];
  return calls.map(({ id = "" }) => new ToolMessage({ tool_call_id: id, content, status: "error" }));
}
