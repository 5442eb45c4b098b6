import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { messageOf } from "../errors.ts";
import type { EmbeddingSettings } from "../settings/index.ts";

const TIMEOUT_MS = 20_000;
/** The words in which an endpoint refuses a text that is over the model's limit. It has no status of its own. */
const TOO_LONG = /too (large|long)|context (length|size)|less than \d+ tokens/i;
const SHORTEST_CUT = 50;
const RETRY_DELAY_MS = 500;
const MAX_ERROR_LENGTH = 500;

/** Gemini leaves out an index of 0. */
const Reply = z.object({
  data: z.array(z.object({ index: z.int().default(0), embedding: z.array(z.number()).min(1) })),
});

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
  { model, baseUrl = "https://api.openai.com/v1", apiKey }: EmbeddingSettings,
  texts: string[],
  signal: AbortSignal | undefined,
): Promise<number[][]> {
  const post = () =>
    fetch(baseUrl.replace(/\/*(\?.*)?$/, "/embeddings$1"), {
      method: "POST",
      headers: { authorization: `Bearer ${apiKey ?? "none"}`, "content-type": "application/json" },
      body: JSON.stringify({ model, input: texts, encoding_format: "float" }),
      signal: AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), ...(signal ? [signal] : [])]),
    });
  let response = await post().catch(() => undefined);
  if (!response || response.status >= 500 || [408, 409, 429].includes(response.status)) {
    await response?.body?.cancel();
    await sleep(RETRY_DELAY_MS, undefined, { signal });
    response = await post();
  }
  if (!response.ok) {
    const said = (await response.text()).replaceAll(/\s+/g, " ");
    throw new Error(
      `${response.status} ${(apiKey ? said.replaceAll(apiKey, "[key]") : said).slice(0, MAX_ERROR_LENGTH)}`,
    );
  }
  const vectors = Reply.safeParse(await response.json().catch(() => undefined)).data?.data;
  if (vectors?.length !== texts.length) throw new Error(`the endpoint did not give ${texts.length} embeddings`);
  return vectors.toSorted((a, b) => a.index - b.index).map(({ embedding }) => embedding);
}
