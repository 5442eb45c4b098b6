import { z } from "zod";
import { TaskError } from "../../../sdk/index.ts";
import { describeIssues } from "../../../shared/errors.ts";
import type { CallSettings, Endpoint, Prompt } from "./provider.ts";

// LangChain's options for one call, which `bindTools` is given and `createAgent` calls `modelSettings`.

/** LangChain's form of a choice, or OpenAI's or Anthropic's, so that the same code runs on any provider. */
const ToolChoice = z.union([
  z.string().transform((choice) => (choice === "required" ? "any" : choice)),
  z.object({ function: z.object({ name: z.string() }) }).transform((choice) => choice.function.name),
  z.object({ type: z.string(), name: z.string().optional() }).transform(({ type, name }) => name ?? type),
]);
const Effort = z.enum(["none", "minimal", "low", "medium", "high", "xhigh", "max"]);
const JsonSchemaFormat = z.object({
  json_schema: z.object({
    name: z.string().default("extract"),
    schema: z.record(z.string(), z.unknown()),
    strict: z.boolean().nullish(),
  }),
});

const Options = z
  .object({
    tool_choice: ToolChoice,
    stop: z.union([z.array(z.string()), z.string().transform((stop) => [stop])]),
    response_format: z.unknown(),
    temperature: z.number(),
    maxTokens: z.int().positive(),
    max_tokens: z.int().positive(),
    reasoningEffort: Effort,
    reasoning: z.object({ effort: Effort.optional() }),
    headers: z.record(z.string(), z.string()),
    parallel_tool_calls: z.boolean(),
    cache_control: z.object({ ttl: z.enum(["5m", "1h"]).optional() }),
  })
  .partial();

/** `createAgent` gives a schema under each provider's name for it, and `response_format` stands for them all. */
const SAME_FORMAT = ["outputConfig", "responseSchema", "ls_structured_output_format"];
/** The fleet's model never tries a request again by itself, so it is as `maxRetries: 0` asks. */
const UNDERSTOOD = new Set([...Object.keys(Options.shape), "maxRetries"]);

/** `given` is with the call itself, where LangGraph's config is mixed in. So only a `bound` option can be unknown. */
export function readOptions(bound: object, given: object): Pick<Prompt, "toolChoice" | "stop" | "format" | "settings"> {
  const all = { ...withoutEmpty(bound), ...withoutEmpty(given) };
  const { data: options, error } = Options.safeParse(all);
  if (error) {
    throw new TaskError(`The model was given a setting that it cannot use: ${describeIssues(error)}`, {
      code: "model_request",
    });
  }
  const format = JsonSchemaFormat.safeParse(options.response_format).data?.json_schema;
  const apart = ["tool_choice", "stop", ...(format ? ["response_format", ...SAME_FORMAT] : [])];
  const native = Object.entries(withoutEmpty(bound)).filter(([name]) => !apart.includes(name));
  const settings: CallSettings = {
    temperature: options.temperature,
    maxTokens: options.maxTokens ?? options.max_tokens,
    reasoning: options.reasoningEffort ?? options.reasoning?.effort,
    headers: options.headers,
    parallelCalls: options.parallel_tool_calls,
    cacheTtl: options.cache_control?.ttl,
    native: Object.fromEntries(native),
    unknown: native.map(([name]) => name).filter((name) => !UNDERSTOOD.has(name) || name === "response_format"),
  };
  return {
    toolChoice: options.tool_choice,
    stop: options.stop,
    format: format && { name: format.name, parameters: format.schema, strict: format.strict ?? undefined },
    settings,
  };
}

function withoutEmpty(options: object): Record<string, unknown> {
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined && value !== null));
}

/** The agent's choices, with those of one call over them. */
export function withSettings(endpoint: Endpoint, { settings }: Prompt): Endpoint {
  if (!settings) return endpoint;
  const {
    temperature = endpoint.temperature,
    maxTokens = endpoint.maxTokens,
    reasoning = endpoint.reasoning,
  } = settings;
  return { ...endpoint, temperature, maxTokens, reasoning, headers: { ...endpoint.headers, ...settings.headers } };
}
