import DataLoader from "dataloader";
import pLimit from "p-limit";
import { z } from "zod";
import type { StoreOptions } from "../../../../sdk/index.ts";
import { fingerprint } from "../../../../shared/db/index.ts";
import { SetupError } from "../../../../shared/errors.ts";
import { embed } from "../../../../shared/knowledge/index.ts";
import type { EmbeddingSettings, Settings } from "../../../../shared/settings/index.ts";

/** The most that every common endpoint takes in one request. */
const BATCH = 10;
const REQUESTS_AT_ONCE = 4;
const Vectors = z.array(z.array(z.number()).min(1));

type Embed = (texts: string[], signal: AbortSignal) => unknown;

/** The store's embedding model, in whichever form it was given. */
export interface Embedder {
  /** Differs whenever the model or the fields do, as far as that can be seen. */
  print: string;
  documents: Embed;
  query: Embed;
}

export function chooseEmbedder(
  { embed: choice, dims, fields }: StoreOptions["index"] = {},
  settings: Pick<Settings, "model" | "embeddings">,
): Embedder | undefined {
  const embedder = (model: unknown, documents: Embed, query = documents): Embedder => {
    return { print: fingerprint([model, dims, fields]), documents, query };
  };
  if (typeof choice === "function") return embedder(String(choice), (texts) => choice(texts));
  if (typeof choice === "object") {
    return embedder(
      [choice.constructor.name, ...["model", "modelName"].map((field) => String(Reflect.get(choice, field)))],
      (texts) => choice.embedDocuments(texts),
      (texts) => Promise.all(texts.map((text) => choice.embedQuery(text))),
    );
  }
  const endpoint = choice === undefined ? settings.embeddings : endpointOf(choice.trim(), settings);
  return endpoint && embedder(endpoint.model, (texts, signal) => embed(endpoint, texts, signal));
}

/** The fleet speaks only OpenAI's format for embeddings, so its own model stands in for another provider's. */
function endpointOf(name: string, { model, embeddings }: Pick<Settings, "model" | "embeddings">): EmbeddingSettings {
  const [, provider = "openai", own = name] = /^(\w+):\s*(.+)$/.exec(name) ?? [];
  if (provider.toLowerCase() === "openai") return { model: own, ...model.openai };
  if (embeddings) return embeddings;
  throw new SetupError(
    `The store's embedding model is "${name}". Use openai:<name> or a function of your own, or set TASKFLEET_EMBEDDINGS to take its place`,
  );
}

/** Resolves with a vector of length 1 for each text, so that a cosine is a plain product. */
export async function unitVectors(ask: Embed, texts: string[], signal: AbortSignal): Promise<Float32Array[]> {
  signal.throwIfAborted();
  // A model of the user's own takes no signal.
  const done = new AbortController();
  const aborted = new Promise((_resolve, reject) => {
    signal.addEventListener("abort", () => reject(signal.reason), { signal: done.signal });
  });
  const reply = await Promise.race([aborted, (async () => ask(texts, signal))()]).finally(() => done.abort());
  const vectors = Vectors.safeParse(Array.isArray(reply) ? reply.map(asList) : reply).data;
  if (vectors?.length !== texts.length) throw new Error(`it did not give ${texts.length} lists of numbers`);
  return vectors.map((vector) => {
    const length = Math.sqrt(vector.reduce((sum, each) => sum + each * each, 0)) || 1;
    return Float32Array.from(vector, (each) => each / length);
  });
}

function asList(vector: unknown): unknown {
  return vector instanceof Float32Array || vector instanceof Float64Array ? [...vector] : vector;
}

/** Gathers the texts of one tenant's run into few requests. Each text has the time of the signal that it came with. */
export function documentLoader({
  documents,
}: Embedder): DataLoader<{ text: string; signal: AbortSignal }, Float32Array> {
  const inTurn = pLimit(REQUESTS_AT_ONCE);
  return new DataLoader(
    (wanted) =>
      inTurn(async () => {
        const signal = AbortSignal.any([...new Set(wanted.map((each) => each.signal))]);
        const texts = wanted.map(({ text }) => text);
        try {
          return await unitVectors(documents, texts, signal);
        } catch (error) {
          if (texts.length === 1) throw error;
          // One text that the model refuses must not keep the others from their vectors for good.
          const alone = async (text: string) => (await unitVectors(documents, [text], signal))[0] ?? new Error();
          return Promise.all(texts.map((text) => alone(text).catch((cause: unknown) => asError(cause))));
        }
      }),
    { maxBatchSize: BATCH, cache: false },
  );
}

function asError(cause: unknown): Error {
  return cause instanceof Error ? cause : new Error(String(cause));
}
