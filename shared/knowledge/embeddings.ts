import { z } from "zod";
import { messageOf } from "../describe-error.ts";
import type { EmbeddingSettings } from "../settings/settings.ts";

const TIMEOUT_MS = 20_000;
/** The words in which an endpoint refuses a text that is over the model's limit. It has no status of its own. */
const TOO_LONG = /too (large|long)|context (length|size)|less than \d+ tokens/i;
const SHORTEST_CUT = 50;

const Reply = z.object({ data: z.array(z.object({ index: z.int(), embedding: z.array(z.number()).min(1) })) });

/**
 * One vector for each text, from an OpenAI-compatible endpoint. A text that is too long for the model is stood for by
 * its start, since refusing it would hold up every passage behind it.
 */
export async function embed(settings: EmbeddingSettings, texts: string[], signal?: AbortSignal): Promise<number[][]> {
  try {
    return await request(settings, texts, signal);
  } catch (error) {
    if (!TOO_LONG.test(messageOf(error))) throw error;
    if (texts.length > 1) return (await Promise.all(texts.map((text) => embed(settings, [text], signal)))).flat();
    const characters = Array.from(texts.join(""));
    if (characters.length < SHORTEST_CUT) throw error;
    return embed(settings, [characters.slice(0, characters.length * 0.75).join("")], signal);
  }
}

async function request(
  { model, baseUrl, apiKey }: EmbeddingSettings,
  texts: string[],
  signal: AbortSignal | undefined,
): Promise<number[][]> {
  const { OpenAI } = await import("openai");
  // The client insists on a key, which a local server has no use for.
  const client = new OpenAI({ baseURL: baseUrl, apiKey: apiKey ?? "none", timeout: TIMEOUT_MS, maxRetries: 1 });
  const reply = await client.embeddings.create({ model, input: texts, encoding_format: "float" }, { signal });
  const vectors = Reply.safeParse(reply).data?.data;
  if (vectors?.length !== texts.length) throw new Error(`the endpoint did not give ${texts.length} embeddings`);
  return vectors.toSorted((a, b) => a.index - b.index).map(({ embedding }) => embedding);
}
