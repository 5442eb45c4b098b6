import type { KnowledgeResults } from "../../sdk/client/knowledge.ts";
import type { Library } from "./documents.ts";
import { queryTermsOf } from "./terms.ts";

export type Hit = KnowledgeResults["passages"][number] & { id: string };

const K1 = 1.2;
const B = 0.75;

/** The passages of `ranked (document_id, position, score)`, best first. */
export const HITS = `
  select document_id || '/' || position as id, source, title, page, text, score
  from ranked
  join taskfleet.knowledge_passages using (document_id, position)
  join taskfleet.knowledge_documents on id = document_id
  order by score desc, document_id, position`;

/** Okapi BM25 with Lucene's form of IDF, which is never negative. Its statistics are the tenant's own. */
const SEARCH = `
  with corpus as (
    select sum(passages)::float8 as size, sum(terms)::float8 / nullif(sum(passages), 0) as mean_length
    from taskfleet.knowledge_documents where tenant = $1
  ), matches as (
    select *, sum(cardinality(positions)) over (partition by term)::float8 as passages_with_term
    from taskfleet.knowledge_postings where tenant = $1 and term = any($2)
  ), ranked as (
    select document_id, position, sum(
      ln(1 + (size - passages_with_term + 0.5) / (passages_with_term + 0.5))
      * frequency * ${K1 + 1} / (frequency + ${K1} * (${1 - B} + ${B} * length / mean_length))) as score
    from corpus, matches, unnest(positions, frequencies, lengths) as passage (position, frequency, length)
    group by document_id, position order by score desc, document_id, position limit $3
  ) ${HITS}`;

export async function searchByKeywords({ db, tenant }: Library, query: string, limit: number): Promise<Hit[]> {
  return (await db.query<Hit>(SEARCH, [tenant, queryTermsOf(query), limit])).rows;
}
