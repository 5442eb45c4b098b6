import { createAnthropic, type AnthropicLanguageModelOptions } from "@ai-sdk/anthropic";
import { getModelCapabilities, supportsNativeStructuredOutputSchema } from "@ai-sdk/anthropic/internal";
import type { LanguageModelV3Prompt } from "@ai-sdk/provider";
import { withSettings } from "../call-settings.ts";
import type { Concession, Endpoint, Wire } from "../provider.ts";
import { callOptions } from "./ai-sdk-prompt.ts";
import { aiSdkDeltas } from "./ai-sdk-reply.ts";
import { basePath, modelFetch, NO_KEY } from "./model-http.ts";

/** The models before Claude 4.6 think within a number of tokens, where later ones take an effort. */
const THINKS_BY_BUDGET = /claude-(3|\w+-4(-[015])?(-\d{8}|-latest|@|$))/;
const BUDGETS = { minimal: 1024, low: 2048, medium: 8192, high: 16_384, xhigh: 24_576, max: 30_000 };

/** Anthropic's Messages API. The SDK knows each model's output cap, and leaves out a temperature that it would refuse. */
export function anthropicWire(endpoint: Endpoint): Wire {
  const { model, apiKey = NO_KEY } = endpoint;
  const baseURL = basePath(endpoint).replace(/(\/v1)?$/, "/v1");
  const { supportsStructuredOutput, rejectsForcedToolUse, rejectsSamplingParameters } = getModelCapabilities(model);
  const conceded = new Set<Concession>();
  // The SDK would quietly drop the forcing, and nothing would then ask the model for the call.
  if (rejectsForcedToolUse || (endpoint.reasoning && endpoint.reasoning !== "none")) conceded.add("no_forced_call");
  // The models that refuse a temperature also refuse to go on from a reply that was begun for them.
  if (rejectsSamplingParameters) conceded.add("end_with_user");

  return {
    reply(request, connection) {
      const chosen = withSettings(endpoint, request);
      const { cacheTtl, parallelCalls } = request.settings ?? {};
      const options = callOptions(request, chosen);
      const anthropic = createAnthropic({ baseURL, apiKey, fetch: modelFetch(chosen, connection) });
      const disableParallelToolUse = parallelCalls === false || undefined;
      return aiSdkDeltas(anthropic(model), {
        ...options,
        prompt: withCacheMarks(options.prompt, cacheTtl),
        // Without `toolStreaming` Anthropic checks a call's JSON before sending it, and gateways see no field that is new to them.
        providerOptions: { anthropic: { ...thinkingOptions(chosen), disableParallelToolUse, toolStreaming: false } },
      });
    },
    takesSchema: (schema) => (supportsStructuredOutput && supportsNativeStructuredOutputSchema(schema) ? "best" : "no"),
    offers: ["no_forced_call", "no_json_schema", "no_temperature", "end_with_user"],
    conceded,
  };
}

function thinkingOptions({ model, reasoning }: Endpoint) {
  if (reasoning === undefined) return {};
  if (reasoning === "none") return { thinking: { type: "disabled" } } satisfies AnthropicLanguageModelOptions;
  if (THINKS_BY_BUDGET.test(model)) {
    return { thinking: { type: "enabled", budgetTokens: BUDGETS[reasoning] } } satisfies AnthropicLanguageModelOptions;
  }
  const effort = reasoning === "minimal" ? "low" : reasoning;
  return { thinking: { type: "adaptive", display: "summarized" }, effort } satisfies AnthropicLanguageModelOptions;
}

/**
 * Anthropic caches only up to a mark. One is on the system prompt, which every conversation shares, and one is at the
 * end, for the next call. A third is where the last call ended, since a mark looks back only 20 blocks for an entry.
 */
function withCacheMarks(prompt: LanguageModelV3Prompt, ttl: string | undefined): LanguageModelV3Prompt {
  const lastOf = (wanted: string) => prompt.findLastIndex(({ role }) => role === wanted);
  const marked = new Set([lastOf("system"), lastOf("assistant") - 1, prompt.length - 1]);
  const providerOptions = { anthropic: { cacheControl: { type: "ephemeral", ...(ttl && { ttl }) } } };
  return prompt.map((message, place) => (marked.has(place) ? { ...message, providerOptions } : message));
}
