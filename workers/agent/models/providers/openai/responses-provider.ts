import { createOpenAI, type OpenAILanguageModelResponsesOptions } from "@ai-sdk/openai";
import type { Connection, Delta, Endpoint, ModelRequest } from "../../provider.ts";
import { callOptions } from "../ai-sdk-prompt.ts";
import { aiSdkDeltas } from "../ai-sdk-reply.ts";
import { basePath, modelFetch, NO_KEY } from "../model-http.ts";
import { cutAtStop } from "../text-filters.ts";

/** The SDK knows which of these reason. Any other name, such as an Azure deployment's, may be of one that does. */
const OPENAI_NAME = /^(gpt-\d|o\d|chatgpt|ft:)/;

/** OpenAI's Responses API. Nothing is stored there, so reasoning comes encrypted and is sent back with its reply. */
export function responsesDeltas(
  endpoint: Endpoint,
  request: ModelRequest,
  connection: Connection,
): AsyncIterable<Delta> {
  const { model, reasoning, apiKey = NO_KEY } = endpoint;
  const openAi = createOpenAI({ baseURL: basePath(endpoint), apiKey, fetch: modelFetch(endpoint, connection) });
  const isUnknown = !OPENAI_NAME.test(model);
  const openai = {
    store: false,
    parallelToolCalls: request.settings?.parallelCalls,
    reasoningEffort: reasoning,
    forceReasoning: (isUnknown && reasoning !== undefined) || undefined,
    include:
      isUnknown && !request.concessions.has("no_encrypted_reasoning") ? ["reasoning.encrypted_content"] : undefined,
  } satisfies OpenAILanguageModelResponsesOptions;
  const options = callOptions(request, endpoint);
  const deltas = aiSdkDeltas(openAi.responses(model), {
    ...options,
    // This API makes a tool strict unless it is told not to, and the model must then fill in every optional field.
    tools: options.tools?.map((tool) => ({ ...tool, strict: false })),
    providerOptions: { openai },
    includeRawChunks: true,
  });
  return cutAtStop(deltas, request.stop);
}
