import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { Serialized } from "@langchain/core/load/serializable";
import { z } from "zod";
import type { ServedModel } from "./prices.ts";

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
 * Who charges for a LangChain model that a user built, from what LangChain tells a callback about it. `ChatOpenAI` calls
 * its provider "openai" wherever it points, so its address is looked for among its constructor's options.
 */
export function saleOf(model: Serialized, metadata: Record<string, unknown>): Sale {
  const { ls_provider: seller, price } = Metadata.parse(metadata);
  // A model that hides its options could be pointing anywhere.
  if (model.type !== "constructor") return { price };
  const variables = (seller && ADDRESS_VARIABLES[seller]) || [];
  const baseUrl = addressIn(model.kwargs) ?? variables.map((name) => process.env[name]).find(Boolean);
  return { seller, baseUrl, price };
}

export function saleOfInstance(model: BaseChatModel): Sale {
  try {
    return saleOf(model.toJSON(), { ...model.getLsParams({}), ...model.metadata });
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
