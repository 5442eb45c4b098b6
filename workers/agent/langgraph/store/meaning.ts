import type { Queryable } from "../../../../shared/db/index.ts";
import { messageOf } from "../../../../shared/errors.ts";
import { queryTermsOf } from "../../../../shared/knowledge/index.ts";
import {
  decodeValue,
  findItems,
  readSources,
  readVectors,
  setVectors,
  type Address,
  type Selection,
} from "../../../../shared/store-items/index.ts";
import type { Run } from "../../run/run.ts";
import { documentLoader, unitVectors, type Embedder } from "./embedder.ts";
import { indexedTexts } from "./indexed-texts.ts";

/** The longest that a put or a search waits for the model, and again for the items that it has to catch up on. */
const PATIENCE_MS = 10_000;
const VECTORS_AT_ONCE = 500;
const SOURCES_AT_ONCE = 40;

interface Source extends Address {
  value: string;
  paths: string[] | null;
  digest: string;
}

export interface Ranked {
  id: string;
  score?: number;
}

/**
 * One run's use of the embedding model. Vectors are only a cache: an item is committed without them, and a search makes
 * those that are missing or that another model made. So neither an outage nor a change of model loses anything.
 */
export class Meaning {
  readonly #run: Run;
  readonly #db: Queryable;
  readonly #embedder: Embedder;
  readonly #fields: string[] | undefined;
  readonly #documents: ReturnType<typeof documentLoader>;
  #hasFailed = false;

  constructor(run: Run, db: Queryable, embedder: Embedder, fields: string[] | undefined) {
    this.#run = run;
    this.#db = db;
    this.#embedder = embedder;
    this.#fields = fields;
    this.#documents = documentLoader(embedder);
  }

  /** For an item that has just been put. After one failure, the run's other puts do not wait for the model. */
  async add(source: Source): Promise<void> {
    if (!this.#hasFailed && (await this.#embed(source, AbortSignal.timeout(PATIENCE_MS)))?.length)
      await this.#run.save();
  }

  /** A whole selection, the nearest first and then those with no vector. Undefined if the model is away. */
  async rank(selection: Selection, text: string): Promise<Ranked[] | undefined> {
    const [run, db] = [this.#run, this.#db];
    const ids = await run.read(findItems(db, selection));
    if (ids.length === 0) return [];
    const [query] = await unitVectors(
      this.#embedder.query,
      [text.toWellFormed()],
      AbortSignal.timeout(PATIENCE_MS),
    ).catch((error: unknown) => (this.#failed(error), []));
    if (!query) return undefined;

    const scores = new Map<string, number | undefined>();
    for (const some of inParts(ids, VECTORS_AT_ONCE)) {
      for (const { id, vectors } of await run.read(readVectors(db, some, this.#label(query.length)))) {
        scores.set(id, nearest(query, new Float32Array(new Uint8Array(vectors ?? []).buffer)));
      }
    }
    // There may be too little time for all that lack vectors, so those that share words with the query go first.
    const byWords =
      scores.size < ids.length ? await run.read(findItems(db, selection, { terms: queryTermsOf(text) })) : [];
    const lacking = byWords.filter((id) => !scores.has(id));
    await this.#catchUp(lacking, query, scores);

    const scored = ids.flatMap((id) => {
      const score = scores.get(id);
      return score === undefined ? [] : { id, score };
    });
    const rest = new Set([
      ...lacking.filter((id) => !scores.has(id)),
      ...ids.filter((id) => scores.get(id) === undefined),
    ]);
    return [...scored.toSorted((a, b) => b.score - a.score), ...Array.from(rest, (id) => ({ id }))];
  }

  async #catchUp(ids: string[], query: Float32Array, scores: Map<string, number | undefined>): Promise<void> {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    for (const some of inParts(ids, SOURCES_AT_ONCE)) {
      const sources = await this.#run.read(readSources(this.#db, some));
      const before = scores.size;
      await Promise.all(
        sources.map(async (source) => {
          const vectors = await this.#embed(source, signal, query.length);
          if (vectors) scores.set(source.id, nearest(query, vectors));
        }),
      );
      if (scores.size === before) return;
      await this.#run.save();
      if (signal.aborted) return;
    }
  }

  /** Puts an item's vectors in the journal. One with no text is marked as done only by a search, which knows the `size`. */
  async #embed(source: Source, signal: AbortSignal, size?: number): Promise<Float32Array | undefined> {
    const { namespace, key, digest, value, paths } = source;
    try {
      const texts = indexedTexts(decodeValue(value), paths ?? this.#fields);
      const each = await Promise.all(texts.map((text) => this.#documents.load({ text, signal })));
      const length = size ?? each[0]?.length;
      if (length === undefined) return undefined;
      if (each.some((vector) => vector.length !== length)) throw new Error("its vectors differ in length");
      const all = new Float32Array(length * each.length);
      for (const [place, vector] of each.entries()) all.set(vector, place * length);
      const made = { embeddedBy: this.#label(length), vectors: Buffer.from(all.buffer).toString("base64") };
      this.#run.journal.add(setVectors({ tenant: this.#run.request.tenant, namespace, key, digest, ...made }), "state");
      return all;
    } catch (error) {
      this.#failed(error);
      return undefined;
    }
  }

  #label(size: number): string {
    return `${this.#embedder.print}/${size}`;
  }

  #failed(error: unknown): void {
    const { claim, runtime, over } = this.#run;
    const about = { traceId: claim.task.traceId, taskId: claim.task.id, reason: messageOf(error) };
    if (!this.#hasFailed && !over)
      runtime.log.warn(
        about,
        "the store's embedding model failed, so what it has not embedded is searched by keywords",
      );
    this.#hasFailed = true;
  }
}

/** The best cosine among an item's vectors, which lie end to end. */
function nearest(query: Float32Array, vectors: Float32Array): number | undefined {
  let best: number | undefined;
  for (let start = 0; start < vectors.length; start += query.length) {
    let product = 0;
    for (let at = 0; at < query.length; at++) product += (query[at] ?? 0) * (vectors[start + at] ?? 0);
    best = Math.max(best ?? product, product);
  }
  return best;
}

function* inParts(ids: string[], size: number): Generator<string[]> {
  for (let start = 0; start < ids.length; start += size) yield ids.slice(start, start + size);
}
