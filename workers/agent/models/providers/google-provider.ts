import { createGoogleGenerativeAI } from "@ai-sdk/google";
import type { LanguageModelV3Prompt } from "@ai-sdk/provider";
import { quoteInexactNumbers } from "../../../../sdk/client/exact-json.ts";
import { withSettings } from "../call-settings.ts";
import type { Endpoint, Wire } from "../provider.ts";
import { callOptions } from "./ai-sdk-prompt.ts";
import { aiSdkDeltas } from "./ai-sdk-reply.ts";
import { withToolMediaMoved } from "./content-parts.ts";
import { basePath, eventsIn, modelFetch, NO_KEY } from "./model-http.ts";

/** Gemini 2.5 thinks within a number of tokens, where later models take a level. */
const BUDGETS = { none: 0, minimal: 1024, low: 1024, medium: 8192, high: 24_576, xhigh: 24_576, max: 24_576 };
const LEVELS = {
  none: "minimal",
  minimal: "minimal",
  low: "low",
  medium: "medium",
  high: "high",
  xhigh: "high",
  max: "high",
};

/** Gemini's own API. The SDK gives another model's calls the placeholder signature that Gemini asks for. */
export function googleWire(endpoint: Endpoint): Wire {
  const { model, apiKey = NO_KEY } = endpoint;
  return {
    reply(request, connection) {
      const chosen = withSettings(endpoint, request);
      const { reasoning } = chosen;
      const thinkingConfig = reasoning && {
        includeThoughts: reasoning !== "none",
        ...(model.includes("gemini-2") ? { thinkingBudget: BUDGETS[reasoning] } : { thinkingLevel: LEVELS[reasoning] }),
      };
      const fetch = withExactNumbers(modelFetch(chosen, connection));
      const google = createGoogleGenerativeAI({ baseURL: basePath(endpoint), apiKey, fetch });
      // Given a result with media, the SDK adds words of its own, and before Gemini 3 makes a response of each text.
      const options = callOptions({ ...request, messages: withToolMediaMoved(request.messages) }, chosen);
      return aiSdkDeltas(google(model), {
        ...options,
        prompt: withRoundsJoined(options.prompt),
        providerOptions: { google: { thinkingConfig } },
      });
    },
    takesSchema: () => "best",
    offers: ["no_forced_call", "no_json_schema", "no_temperature", "no_own_fields"],
    conceded: new Set(["end_with_user"]),
  };
}

/** Gemini wants the results of parallel calls in one turn. */
function withRoundsJoined(prompt: LanguageModelV3Prompt): LanguageModelV3Prompt {
  const joined: LanguageModelV3Prompt = [];
  for (const message of prompt) {
    const last = joined.at(-1);
    if (message.role === "tool" && last?.role === "tool") last.content.push(...message.content);
    else joined.push(message);
  }
  return joined;
}

/** A call's arguments come as JSON within the event, so the SDK would round a long number in them as it parsed it. */
function withExactNumbers(send: typeof fetch): typeof fetch {
  return async (url, init) => {
    const response = await send(url, init);
    const quote = new TransformStream<{ data: string }, string>({
      transform({ data }, stream) {
        const exact = data.includes('"functionCall"') ? quoteInexactNumbers(data) : data;
        stream.enqueue(`data: ${exact.replaceAll("\n", " ")}\n\n`);
      },
    });
    return new Response(
      response.body && eventsIn(response.body).pipeThrough(quote).pipeThrough(new TextEncoderStream()),
      response,
    );
  };
}
