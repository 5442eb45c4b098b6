import { z } from "zod";
import { echoConfig } from "../../bundled/index.ts";
import { openKnowledge } from "../../shared/knowledge/index.ts";
import type { EmbeddingSettings } from "../../shared/settings/index.ts";
import { mapRows, withFleet, type Rig } from "./rig.ts";
import { scoreBy, shareOf } from "./sets.ts";

export const CorpusRow = z.object({ id: z.string(), collection: z.string(), title: z.string(), text: z.string() });
export const QueryRow = z.object({
  query: z.string(),
  collection: z.string(),
  lang: z.string(),
  relevant: z.array(z.string()),
});

/** Recall@5 of the knowledge base's search. Each collection is a tenant's library, so it is searched alone. */
export function evaluateRetrieval(
  corpus: z.infer<typeof CorpusRow>[],
  queries: z.infer<typeof QueryRow>[],
  embeddings: EmbeddingSettings | undefined,
  rig: Rig,
) {
  const concurrency = embeddings ? 1 : 4;
  const searched = new Set(queries.map(({ collection }) => collection));
  const documents = corpus.filter(({ collection }) => searched.has(collection));

  return withFleet(rig, echoConfig, async ({ db }) => {
    await mapRows(documents, concurrency, async ({ id, collection, title, text }) => {
      const { note } = await openKnowledge({ db, tenant: collection }, embeddings).add({ source: id, title, text });
      if (note) throw new Error(`${id}: ${note}`);
    });

    async function recall(using: EmbeddingSettings | undefined) {
      const results = await mapRows(queries, concurrency, async (row) => {
        const { method, note, passages } = await openKnowledge({ db, tenant: row.collection }, using).search(row.query);
        // A search that fell back on keywords would pass for a hybrid one.
        if (using && note) throw new Error(note);
        const found = passages.some(({ source }) => row.relevant.includes(source));
        if (!found) rig.miss(row.query, `${method} did not find ${row.relevant.join(", ")}`);
        return { ...row, found };
      });
      const score = (some: typeof results) => ({ rows: some.length, recallAt5: shareOf(some, ({ found }) => found) });
      return {
        ...score(results),
        byLanguage: scoreBy(results, ({ lang }) => lang, score),
        byCollection: scoreBy(results, ({ collection }) => collection, score),
      };
    }
    const bm25 = await recall(undefined);
    return { bm25, hybrid: embeddings && { model: embeddings.model, ...(await recall(embeddings)) } };
  });
}
