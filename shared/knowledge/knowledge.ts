import { NewDocument, type KnowledgeResults } from "../../sdk/client/knowledge.ts";
import type { Knowledge } from "../../sdk/index.ts";
import { messageOf } from "../errors.ts";
import type { EmbeddingSettings } from "../settings/index.ts";
import { searchByKeywords, type Hit } from "./bm25.ts";
import { storeDocument, type Library } from "./documents.ts";
import { embedPending, searchByMeaning, type VectorLibrary } from "./vectors.ts";

/** How many passages each method puts forward for fusion. */
const CANDIDATES = 50;
/** A search embeds this many of the passages that lack a vector, so that a library catches up by itself. */
const CATCH_UP = 20;
/** A slow embedding model costs a search this long, and then keywords answer alone. */
const MEANING_TIMEOUT_MS = 10_000;

/** A failure of the embedding model or of pgvector is a note, since keywords still find every passage. */
export function openKnowledge(library: Library, embeddings?: EmbeddingSettings): Knowledge {
  return {
    async add(document) {
      const added = await storeDocument(library, NewDocument.parse(document));
      if (!embeddings) return added;
      return embedPending({ ...library, embeddings }, added.passages, added.source).then(
        () => added,
        (error: unknown) => ({ ...added, note: `It is not yet embedded: ${messageOf(error)}` }),
      );
    },

    async search(query, { limit = 5 } = {}) {
      const byKeywords = await searchByKeywords(library, query, embeddings ? Math.max(limit, CANDIDATES) : limit);
      const keywordsAlone = (why: string): KnowledgeResults => ({
        method: "bm25",
        note: `Searched by keywords (BM25) alone: ${why}`,
        passages: best(byKeywords, limit),
      });
      if (!embeddings) return keywordsAlone("no embedding model is set");
      const signal = AbortSignal.timeout(MEANING_TIMEOUT_MS);
      return hybrid({ ...library, embeddings, signal }, query, byKeywords, limit).catch((error: unknown) =>
        keywordsAlone(signal.aborted ? "the embedding model took too long" : messageOf(error)),
      );
    },
  };
}

async function hybrid(library: VectorLibrary, query: string, byKeywords: Hit[], limit: number) {
  const pending = await embedPending(library, CATCH_UP);
  const byMeaning = await searchByMeaning(library, query, Math.max(limit, CANDIDATES));
  const note =
    pending > 0 ? `${pending} passages are not yet embedded, and were searched by keywords alone` : undefined;
  return { method: "hybrid" as const, note, passages: best(fuse([byKeywords, byMeaning]), limit) };
}

/**
 * Each ranking's scores are scaled to run from 0 to 1, and averaged. Unlike fusion by rank, this keeps the lead of a
 * passage that one method is sure of, such as the only one with a product's code.
 */
function fuse(rankings: Hit[][]): Hit[] {
  const fused = new Map<string, Hit>();
  for (const hits of rankings) {
    const [top, bottom] = [hits[0]?.score ?? 0, hits.at(-1)?.score ?? 0];
    for (const hit of hits) {
      const scaled = top > bottom ? (hit.score - bottom) / (top - bottom) : 1;
      fused.set(hit.id, { ...hit, score: (fused.get(hit.id)?.score ?? 0) + scaled / rankings.length });
    }
  }
  return [...fused.values()].toSorted((a, b) => b.score - a.score);
}

function best(hits: Hit[], limit: number): KnowledgeResults["passages"] {
  return hits
    .slice(0, limit)
    .map(({ id: _id, score, ...passage }) => ({ ...passage, score: Number(score.toFixed(3)) }));
}
