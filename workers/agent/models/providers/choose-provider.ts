import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { ModelChoice } from "../../../../sdk/index.ts";
import { SetupError } from "../../../../shared/errors.ts";
import type { ModelSettings } from "../../../../shared/settings/index.ts";
import { withoutUnset } from "../../../../shared/tools/index.ts";
import { saleOfInstance } from "../prices.ts";
import type { Endpoint, Provider, Wire } from "../provider.ts";
import { SECRET_NAME } from "../secrets.ts";
import { langChainWire } from "./langchain-provider.ts";

/** Each format is loaded by the first call that needs it, since loading one takes longer than the rest of a start. */
const KINDS = {
  openai: {
    variables: "OPENAI",
    address: "https://api.openai.com/v1",
    load: async (endpoint: Endpoint) => (await import("./openai/openai-provider.ts")).openAiWire(endpoint),
  },
  anthropic: {
    variables: "ANTHROPIC",
    address: "https://api.anthropic.com",
    load: async (endpoint: Endpoint) => (await import("./anthropic-provider.ts")).anthropicWire(endpoint),
  },
  google: {
    variables: "GEMINI",
    address: "https://generativelanguage.googleapis.com/v1beta",
    load: async (endpoint: Endpoint) => (await import("./google-provider.ts")).googleWire(endpoint),
  },
};

/** Checks an agent's choice of model against the settings. */
export function chooseProvider(agent: string, choice: ModelChoice, settings: ModelSettings): Provider | "offline" {
  if (typeof choice === "object" && "invoke" in choice) return ownModel(choice, settings);
  const options = typeof choice === "string" ? { name: choice } : choice;
  const name = options.name ?? settings.name;
  if (name === "offline") return name;

  const [, kind, model] = /^(\w+):(.+)$/.exec(name) ?? [];
  if ((kind !== "openai" && kind !== "anthropic" && kind !== "google") || !model) {
    throw new SetupError(
      `Agent "${agent}" has the unknown model "${name}": use openai:<name>, anthropic:<name>, google:<name> or offline`,
    );
  }
  const baseUrl = options.baseUrl ?? settings[kind].baseUrl;
  if (baseUrl !== undefined && !(/^https?:\/\//.test(baseUrl) && URL.canParse(baseUrl))) {
    throw new SetupError(`Agent "${agent}" has a model whose base URL is not an http:// or https:// address`);
  }
  // The fleet's key is for the fleet's endpoint, and is never sent to another that an agent names.
  const apiKey = options.apiKey || (baseUrl === settings[kind].baseUrl ? settings[kind].apiKey : undefined);
  if (!apiKey && !baseUrl) {
    const prefix = KINDS[kind].variables;
    throw new SetupError(
      `Agent "${agent}" uses ${name}, which needs a key: set ${prefix}_API_KEY, or ${prefix}_BASE_URL for a server that needs none`,
    );
  }

  const { maxTokens, api, reasoning, extraBody } = options;
  const endpoint: Endpoint = {
    model,
    apiKey,
    baseUrl: baseUrl ?? KINDS[kind].address,
    headers: withoutUnset(options.headers),
    temperature: options.temperature ?? settings.temperature,
    maxTokens,
    api,
    reasoning,
    extraBody,
  };
  // A key can also be in a header, or in the base URL's query.
  const otherPlaces = [...Object.keys(endpoint.headers), ...new URL(endpoint.baseUrl).searchParams.keys()];
  const hasKey = Boolean(apiKey) || otherPlaces.some((place) => SECRET_NAME.test(place));
  const keyPlace = baseUrl === settings[kind].baseUrl ? `${KINDS[kind].variables}_API_KEY` : "the model's apiKey";
  let loaded: Promise<Wire> | undefined;
  return {
    name,
    kind,
    model,
    baseUrl,
    contextTokens: options.contextTokens,
    maxTokens,
    price: options.price,
    apiKey,
    missingKey: hasKey ? undefined : keyPlace,
    timeoutMs: options.timeoutMs ?? settings.timeoutMs,
    connect: () => (loaded ??= KINDS[kind].load(endpoint)),
  };
}

function ownModel(model: BaseChatModel, { timeoutMs }: ModelSettings): Provider {
  const name = "model" in model && typeof model.model === "string" ? model.model : model.getName();
  const apiKey = "apiKey" in model && typeof model.apiKey === "string" ? model.apiKey : undefined;
  const wire = langChainWire(name, model);
  const unknown = { baseUrl: undefined, contextTokens: undefined, price: undefined };
  return {
    name,
    kind: "langchain",
    model: name,
    ...unknown,
    ...saleOfInstance(model),
    apiKey,
    timeoutMs,
    connect: () => Promise.resolve(wire),
  };
}
