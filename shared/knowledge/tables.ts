import type { Database } from "../../sdk/index.ts";
import { column, fleetQueries, table } from "../db/index.ts";

const { text, integer, bigint, time, typed, orNull, withDefault } = column;
const integers = typed<number[]>("integer[]");

// The table of vectors is not here, since it is made on first use: see vectors.ts.

export const documents = table("knowledge_documents", {
  id: withDefault(bigint),
  tenant: text,
  source: text,
  title: orNull(text),
  digest: text,
  passages: integer,
  terms: integer,
  addedAt: withDefault(time),
});

export const passages = table("knowledge_passages", {
  documentId: bigint,
  position: integer,
  page: orNull(integer),
  text,
});

export const postings = table("knowledge_postings", {
  tenant: text,
  term: text,
  documentId: bigint,
  positions: integers,
  frequencies: integers,
  lengths: integers,
});

/** Knowledge is read and written in a tool's own session, so its queries go through a tool's `db`. */
export function query(db: Pick<Database, "query">) {
  return fleetQueries<typeof documents | typeof passages | typeof postings>(db.query);
}
