import type { AddedDocument, KnowledgeResults, NewDocument } from "./client/knowledge.ts";

/** One tenant's documents, as `taskfleet knowledge add` stores them. */
export interface Knowledge {
  /** The best passages, 5 by default: by BM25, fused with embeddings when `TASKFLEET_EMBEDDINGS` is set. */
  search(query: string, options?: { limit?: number }): Promise<KnowledgeResults>;
  /** Replaces any document of the same source. */
  add(document: NewDocument): Promise<AddedDocument>;
}
