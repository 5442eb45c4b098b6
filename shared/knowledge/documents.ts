import { setImmediate } from "node:timers/promises";
import { sql } from "kysely";
import type { AddedDocument, KnowledgeDocument, NewDocument } from "../../sdk/client/knowledge.ts";
import type { Database } from "../../sdk/index.ts";
import { fingerprint, toJson } from "../db/index.ts";
import { passagesOf, tidyText, type Passage } from "./passages.ts";
import { query } from "./tables.ts";
import { termsOf } from "./terms.ts";

/** One tenant's documents. */
export interface Library {
  db: Pick<Database, "query">;
  tenant: string;
}

interface Posting {
  term: string;
  positions: number[];
  frequencies: number[];
  lengths: number[];
}

const ADDED_AT = `to_char(added_at at time zone 'utc', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')`;
const SHOWN = ["source", "title", "passages", sql.raw<string>(ADDED_AT).as("addedAt")] as const;

/** One statement, so that a search sees the old document or the new. It gives no row if another writer came first. */
const REPLACE = `
  with old as (delete from taskfleet.knowledge_documents where tenant = $1 and source = $2 returning id),
  document as (
    insert into taskfleet.knowledge_documents (tenant, source, title, digest, passages, terms)
    select $1, $2, $3, $4, json_array_length($6), $5 from (select count(*) from old) as deleted_first
    on conflict do nothing returning *
  ), passages as (
    insert into taskfleet.knowledge_passages
    select id, position, page, text
    from document, rows from (json_to_recordset($6) as (page integer, text text)) with ordinality p (page, text, position)
  ), postings as (
    insert into taskfleet.knowledge_postings
    select tenant, term, id, positions, frequencies, lengths
    from document, json_to_recordset($7) as p (term text, positions integer[], frequencies integer[], lengths integer[])
  )
  select source, title, passages, ${ADDED_AT} as "addedAt",
    case when exists (table old) then 'replaced' else 'added' end as change from document`;

export async function storeDocument({ db, tenant }: Library, document: NewDocument): Promise<AddedDocument> {
  const source = document.source.normalize("NFC");
  const title = tidyText(document.title ?? "").trim() || null;
  const text = tidyText(document.text);
  const digest = fingerprint([title, text]);
  const same = await query(db)
    .selectFrom("knowledge_documents")
    .select(SHOWN)
    .where((eb) => eb.and({ tenant, source, digest }))
    .executeTakeFirst();
  if (same) return { ...same, change: "unchanged" };

  const passages = await passagesOf(text);
  const { postings, terms } = await invert(title, passages);
  const values = [tenant, source, title, digest, terms, toJson(passages), toJson(postings)];
  for (;;) {
    const [stored] = (await db.query<AddedDocument>(REPLACE, values)).rows;
    if (stored) return stored;
  }
}

/** Each passage is found by its document's title too. */
async function invert(title: string | null, passages: Passage[]): Promise<{ postings: Posting[]; terms: number }> {
  const postings = new Map<string, Posting>();
  const titleTerms = termsOf(title ?? "");
  let total = 0;
  for (const [index, { text }] of passages.entries()) {
    const terms = [...titleTerms, ...termsOf(text)];
    const counts = new Map<string, number>();
    for (const term of terms) counts.set(term, (counts.get(term) ?? 0) + 1);
    for (const [term, count] of counts) {
      const posting = postings.get(term) ?? { term, positions: [], frequencies: [], lengths: [] };
      postings.set(term, posting);
      posting.positions.push(index + 1);
      posting.frequencies.push(count);
      posting.lengths.push(terms.length);
    }
    total += terms.length;
    // A long document takes seconds, in a process that has streams to serve.
    await setImmediate();
  }
  return { postings: [...postings.values()], terms: total };
}

/** In order of source, from the one that follows `after`. */
export function listDocuments({ db, tenant }: Library, after: string, limit: number): Promise<KnowledgeDocument[]> {
  return query(db)
    .selectFrom("knowledge_documents")
    .select(SHOWN)
    .where("tenant", "=", tenant)
    .where("source", ">", after)
    .orderBy("source")
    .limit(limit)
    .execute();
}

export function removeDocument({ db, tenant }: Library, source: string): Promise<KnowledgeDocument | undefined> {
  return query(db)
    .deleteFrom("knowledge_documents")
    .where((eb) => eb.and({ tenant, source: source.normalize("NFC") }))
    .returning(SHOWN)
    .executeTakeFirst();
}
