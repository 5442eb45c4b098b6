import { z } from "zod";
import type { EmbeddingSettings } from "../settings/settings.ts";

const TIMEOUT_MS = 20_000;

const Reply = z.object({ data: z.array(z.object({ index: z.int(), embedding: z.array(z.number()).min(1) })) });

/** One vector for each text, from an OpenAI-compatible endpoint. */
export async function embed(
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
