import { sql, type RawBuilder } from "kysely";
import { column, queryBuilder, table } from "../db/index.ts";
import type { Fields } from "./filter.ts";

const { text, bigint, time, jsonb, typed, orNull, withDefault } = column;

export const storeItems = table("store_items", {
  id: withDefault(bigint),
  tenant: text,
  namespace: text,
  key: text,
  /** When its namespace got its first item. A search gives namespaces in that order, as LangGraph's own store does. */
  openedAt: time,
  /** JSON, as text: `jsonb` would reorder its fields, and refuse a NUL. */
  value: text,
  /** Of the value and the paths, and so of all that its vectors are made from. */
  digest: text,
  fields: jsonb<Fields>(),
  /** The `index` that it was put with, in place of the config's fields. */
  paths: orNull(jsonb<string[]>()),
  terms: typed<string[]>("text[]"),
  /** One for each of its texts, end to end, in 32-bit floats. They need no pgvector. */
  vectors: orNull(typed<Buffer>("bytea")),
  embeddedBy: orNull(text),
  /** Names the execution of a node that added it. */
  createdBy: text,
  /** Names the very call that last put it. */
  updatedBy: text,
  createdAt: time,
  updatedAt: time,
  expiresAt: orNull(time),
});

export const query = queryBuilder<typeof storeItems>();

/** An item that has expired is gone at once, whenever its row is deleted. */
export const IS_LIVE = sql<boolean>`(expires_at is null or expires_at > now())`;

/** A stored namespace ends with a colon, and ";" is the next character, so those under a prefix are one range. */
export function isUnder(prefix: string): RawBuilder<boolean> {
  return prefix === "" ? sql`true` : sql`(namespace >= ${prefix} and namespace < ${`${prefix.slice(0, -1)};`})`;
}
