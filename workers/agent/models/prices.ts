import { createRequire } from "node:module";
import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { Serialized } from "@langchain/core/load/serializable";
import type { UsageMetadata } from "@langchain/core/messages";
import type * as List from "@pydantic/genai-prices";
import { z } from "zod";
import type { ModelPrice } from "../../../sdk/agent.ts";

// The price list is the one inside the installed package. It is never updated, since `updatePrices` is never called.

/** A model, and who serves it. A `Provider` is one. */
export interface ServedModel {
  /** Whose own service is meant when there is no `baseUrl`, such as `openai`. */
  kind?: string | undefined;
  /** The same, by LangChain's name, for a model that a user built. It takes the place of `kind`. */
  seller?: string | undefined;
  model: string;
  baseUrl?: string | undefined;
  /** It takes the place of the list's. */
  price?: ModelPrice | undefined;
}

/** Cached and cache-write tokens are among the input tokens, and reasoning tokens among the output tokens. */
export interface BilledTokens {
  inputTokens: number;
  outputTokens: number;
  cachedTokens?: number | undefined;
  cacheWriteTokens?: number | undefined;
  /** The cache-write tokens that are kept for an hour, which costs more. */
  hourCacheWriteTokens?: number | undefined;
  reasoningTokens?: number | undefined;
}

/** A reply's cost in dollars. Null if the provider did not say what the reply used. */
export type Tariff = (tokens: BilledTokens) => number | null;

/** The counts of a LangChain model's reply. */
export function tokensOf(usage: UsageMetadata | undefined) {
  return {
    inputTokens: usage?.input_tokens ?? 0,
    outputTokens: usage?.output_tokens ?? 0,
    cachedTokens: usage?.input_token_details?.cache_read ?? 0,
    cacheWriteTokens: usage?.input_token_details?.cache_creation ?? 0,
    reasoningTokens: usage?.output_token_details?.reasoning ?? 0,
  };
}

/** A reply's counts do not say for how long its prompt was cached, but its request does. */
export function withCacheTtl<Counts extends BilledTokens>(tokens: Counts, ttl: string | undefined): Counts {
  return ttl === "1h" ? { ...tokens, hourCacheWriteTokens: tokens.cacheWriteTokens } : tokens;
}

let list: typeof List | undefined;

/** The list is a megabyte of code, which a fleet with no real model has no use for. A model's `profile` cannot await it. */
function loadList(): typeof List {
  const load: (name: string) => typeof List = createRequire(import.meta.url);
  return (list ??= load("@pydantic/genai-prices"));
}

/** The most tokens that a model takes, if the price list knows the model at that address. */
export function knownContextTokens(served: ServedModel): number | undefined {
  return findListed(served)?.model.context_window;
}

/** How a model's replies are priced, or undefined if its price is unknown. */
export function tariffOf(served: ServedModel): Tariff | undefined {
  const listed = served.price ? undefined : findListed(served);
  const prices = served.price ? ratesOf(served.price) : listed?.model.prices;
  if (!prices) return undefined;
  const { calcPrice } = loadList();
  // The list's rates can depend on the date, the hour and the size of the prompt, so each reply is priced by itself.
  const models = [{ id: "model", match: { equals: "model" }, prices }];
  const provider = { id: "chosen", name: "chosen", api_pattern: "", models };
  const price = (tokens: BilledTokens) => calcPrice(usageOf(tokens), "model", { provider })?.total_price ?? null;
  const isFree = price({ inputTokens: 1, outputTokens: 1 }) === 0;
  // Every prompt has tokens, so a count of none is no count.
  return (tokens) => (tokens.inputTokens > 0 || isFree ? price(tokens) : null);
}

/** The address decides whose price applies: `gpt-4o` on a local server is not OpenAI's. A name alone proves nothing. */
function findListed({ kind, seller = kind, model, baseUrl }: ServedModel): List.PriceCalculation | null {
  if (!baseUrl && !seller) return null;
  // Google's API takes a name with or without this prefix.
  return loadList().calcPrice(
    {},
    model.replace(/^models\//, ""),
    baseUrl ? { providerApiUrl: baseUrl } : { providerId: seller },
  );
}

function ratesOf({ input, output, cachedInput, cacheWrite }: ModelPrice): List.ModelPrice {
  return { input_mtok: input, output_mtok: output, cache_read_mtok: cachedInput, cache_write_mtok: cacheWrite };
}

/** The library throws on parts that exceed their whole, and a server's odd count must not fail a reply. */
function usageOf(tokens: BilledTokens): Record<string, number> {
  const within = (whole: number, part = 0) => Math.min(whole, part > 0 ? part : 0);
  const input = within(Number.MAX_SAFE_INTEGER, tokens.inputTokens);
  const output = within(Number.MAX_SAFE_INTEGER, tokens.outputTokens);
  const cached = within(input, tokens.cachedTokens);
  const written = within(input - cached, tokens.cacheWriteTokens);
  return {
    input_tokens: input,
    cache_read_tokens: cached,
    cache_write_tokens: written,
    ...(tokens.hourCacheWriteTokens && { cache_write_1h_tokens: within(written, tokens.hourCacheWriteTokens) }),
    output_tokens: output,
    output_reasoning_tokens: within(output, tokens.reasoningTokens),
  };
}

type Sale = Pick<ServedModel, "seller" | "baseUrl" | "price">;

const rate = z.number().min(0);
const Metadata = z.object({
  ls_provider: z.string().optional().catch(undefined),
  price: z
    .object({ input: rate, output: rate, cachedInput: rate.optional(), cacheWrite: rate.optional() })
    .optional()
    .catch(undefined),
});

/** Where these clients look for an address when their constructor is given none. */
const ADDRESS_VARIABLES: Record<string, string[]> = {
  openai: ["OPENAI_API_BASE", "OPENAI_BASE_URL"],
  anthropic: ["ANTHROPIC_API_URL", "ANTHROPIC_BASE_URL"],
};
const ADDRESS_OPTION = /^(base_?url|\w*api_?url|server_?url|\w*endpoint)$/i;
const Options = z.record(z.string(), z.unknown());

/**
 * Who charges for a LangChain model that a user built, from its serialized form and its metadata. `ChatOpenAI` calls
 * its provider "openai" wherever it points, so its address is looked for among its constructor's options.
 */
function saleOf(model: Serialized, metadata: Record<string, unknown>): Sale {
  const { ls_provider: seller, price } = Metadata.parse(metadata);
  // A model that hides its options could be pointing anywhere.
  if (model.type !== "constructor") return { price };
  const variables = (seller && ADDRESS_VARIABLES[seller]) || [];
  const baseUrl = addressIn(model.kwargs) ?? variables.map((name) => process.env[name]).find(Boolean);
  return { seller, baseUrl, price };
}

/** `ofCall` is the metadata that one call was given. */
export function saleOfInstance(model: BaseChatModel, ofCall: Record<string, unknown> = {}): Sale {
  try {
    return saleOf(model.toJSON(), { ...ofCall, ...model.getLsParams({}), ...model.metadata });
  } catch {
    // Some models check their options here. Their first call reports that fault, and it must not stop the fleet.
    return { price: Metadata.parse(model.metadata ?? {}).price };
  }
}

function addressIn(options: unknown, depth = 2): string | undefined {
  if (depth === 0) return undefined;
  return Object.entries(Options.safeParse(options).data ?? {})
    .map(([name, value]) =>
      typeof value === "string" && ADDRESS_OPTION.test(name) ? value : addressIn(value, depth - 1),
    )
    .find(Boolean);
}
