// Each tenant's documents, searched by keywords and by meaning.

export { listDocuments, removeDocument, type Library } from "./documents.ts";
export { embed } from "./embeddings.ts";
export { openKnowledge } from "./knowledge.ts";
export { queryTermsOf, termsOf } from "./terms.ts";
