import { withSettings } from "../../call-settings.ts";
import type { Concession, Endpoint, Wire } from "../../provider.ts";
import { basePath, modelFetch, NO_KEY } from "../model-http.ts";
import { isStrict } from "../portable-schema.ts";
import { cutAtStop } from "../text-filters.ts";
import { chatDeltas } from "./chat-reply.ts";
import { chatRequest } from "./chat-request.ts";
import { ollamaPromptCheck } from "./ollama-window.ts";

/** What a model's name already tells, which spares each process a refused request. */
const KNOWN: [RegExp, Concession[]][] = [
  [/^(o\d|gpt-([5-9]|\d\d\b(?!-turbo)))(?!.*-chat)/, ["max_completion_tokens", "no_stop"]],
  [/^deepseek-(?!r1)[^:/]*$/, ["blank_reasoning"]],
  [/^(models\/|google\/)?gemini-(?![12])/, ["placeholder_signatures"]],
  [/(mi[sx]|minis|magis|devs|codes|pix)tral/i, ["short_call_ids", "alternating_roles", "end_with_user"]],
];

const OFFERS: Concession[] = [
  "no_forced_call",
  "no_json_schema",
  "no_temperature",
  "no_stop",
  "no_stream_options",
  "max_completion_tokens",
  "no_encrypted_reasoning",
  "blank_reasoning",
  "placeholder_signatures",
  "short_call_ids",
  "alternating_roles",
  "end_with_user",
  "no_own_fields",
];

const importResponses = () => import("./responses-provider.ts");

/** OpenAI's two APIs, and every service that speaks one of them. */
export async function openAiWire(endpoint: Endpoint): Promise<Wire> {
  const { model, api = defaultApi(endpoint.baseUrl), reasoning, apiKey = NO_KEY } = endpoint;
  let responses: ReturnType<typeof importResponses> | undefined;
  const loadResponses = () => (responses ??= importResponses());
  // Loading it now keeps that time out of the first request's timeout.
  if (api === "responses") await loadResponses();
  const promptCheck = ollamaPromptCheck();
  const headers = { authorization: `Bearer ${apiKey}`, "content-type": "application/json" };

  return {
    async *reply(request, connection) {
      const { concessions, stop } = request;
      const chosen = withSettings(endpoint, request);
      if (api === "responses" || (concessions.has("responses_api") && !concessions.has("no_responses_api"))) {
        yield* (await loadResponses()).responsesDeltas(chosen, request, connection);
        return;
      }
      const body = chatRequest(request, chosen);
      const send = modelFetch(chosen, connection, { readsJson: true });
      const response = await send(`${basePath(endpoint)}/chat/completions`, { headers, body: JSON.stringify(body) });
      yield* cutAtStop(chatDeltas(response, request, promptCheck), concessions.has("no_stop") ? stop : undefined);
    },
    takesSchema: (schema) => (api === "chat" ? "second" : isStrict(schema) ? "best" : "no"),
    // What the agent has chosen is never changed for it.
    offers: [
      ...OFFERS,
      ...(endpoint.api ? [] : (["responses_api", "no_responses_api"] as const)),
      ...(reasoning ? [] : (["no_reasoning"] as const)),
    ],
    conceded: new Set(KNOWN.flatMap(([name, concessions]) => (name.test(model) ? concessions : []))),
  };
}

export function defaultApi(baseUrl: string): "chat" | "responses" {
  return /(^|\.)api\.openai\.com$/.test(new URL(baseUrl).hostname) ? "responses" : "chat";
}
