import type { EmbeddingSettings } from "../settings/index.ts";
import { HITS, type Hit } from "./bm25.ts";
import type { Library } from "./documents.ts";
import { embed } from "./embeddings.ts";

/** The most that every common endpoint takes in one request. */
const BATCH = 10;

/**
 * Made on first use and not by a migration, so that a fleet with no embedding model needs no pgvector. A failure is
 * returned and not raised, which would abort the transaction of a write tool.
 */
const CREATE_TABLE = `do $$ begin
  if to_regclass('taskfleet.knowledge_vectors') is not null then return; end if;
  perform pg_advisory_xact_lock(hashtextextended('taskfleet.knowledge_vectors', 0));
  create extension if not exists vector;
  create table if not exists taskfleet.knowledge_vectors (
    document_id bigint, position integer, model text not null, embedding vector not null,
    primary key (document_id, position),
    foreign key (document_id, position) references taskfleet.knowledge_passages on delete cascade);
exception when others then perform set_config('taskfleet.vector_failure', sqlerrm, true);
end $$;
select current_setting('taskfleet.vector_failure', true) as failure`;

export interface VectorLibrary extends Library {
  embeddings: EmbeddingSettings;
  signal?: AbortSignal;
}

/**
 * Embeds up to `most` of the passages that have no vector from this model: new ones, and those added before the model
 * was set or while it was away. Resolves with the number that are left.
 */
export async function embedPending(library: VectorLibrary, most: number, source?: string): Promise<number> {
  const { db, tenant, embeddings, signal } = library;
  const failure = (await db.query<{ failure: string | null }>(CREATE_TABLE)).rows[0]?.failure;
  if (failure) {
    const fix = 'install it, and run "create extension vector" as a superuser';
    throw new Error(`pgvector cannot be used (${failure}): ${fix}`);
  }
  const { rows } = await db.query<{ id: string; position: number; text: string; pending: number }>(
    `select id, position, concat_ws(E'\\n', title, text) as text, count(*) over ()::integer as pending
     from taskfleet.knowledge_documents join taskfleet.knowledge_passages p on document_id = id
     where tenant = $1 and ($3::text is null or source = $3) and not exists (
       select from taskfleet.knowledge_vectors where document_id = id and position = p.position and model = $2)
     order by id, position limit $4`,
    [tenant, embeddings.model, source, most],
  );
  for (let start = 0; start < rows.length; start += BATCH) {
    const batch = rows.slice(start, start + BATCH);
    const texts = batch.map(({ text }) => text);
    const vectors = await embed(embeddings, texts, signal);
    // The join leaves out a passage that was removed in the meantime.
    await db.query(
      `insert into taskfleet.knowledge_vectors
       select document_id, position, $1, embedding::vector
       from unnest($2::bigint[], $3::integer[], $4::text[]) as made (document_id, position, embedding)
       join taskfleet.knowledge_passages using (document_id, position)
       on conflict (document_id, position) do update set model = excluded.model, embedding = excluded.embedding`,
      [
        embeddings.model,
        batch.map(({ id }) => id),
        batch.map(({ position }) => position),
        vectors.map((vector) => JSON.stringify(vector)),
      ],
    );
  }
  return (rows[0]?.pending ?? 0) - rows.length;
}

/** An exact search, by cosine. */
export async function searchByMeaning(library: VectorLibrary, query: string, limit: number): Promise<Hit[]> {
  const { db, tenant, embeddings, signal } = library;
  const [vector] = await embed(embeddings, [query], signal);
  const { rows } = await db.query<Hit>(
    `with ranked as (
       select document_id, position, 1 - (embedding <=> $3::vector) as score
       from taskfleet.knowledge_vectors join taskfleet.knowledge_documents on id = document_id
       where tenant = $1 and model = $2 order by embedding <=> $3::vector limit $4
     ) ${HITS}`,
    [tenant, embeddings.model, JSON.stringify(vector), limit],
  );
  return rows;
}
