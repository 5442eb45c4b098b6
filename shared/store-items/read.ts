import { sql } from "kysely";
import { anyOf, type Queryable } from "../db/index.ts";
import type { Address, StoredItem } from "./encoding.ts";
import { meets, type Condition } from "./filter.ts";
import { IS_LIVE, isUnder, query } from "./tables.ts";

/** The items that a search is about. */
export interface Selection {
  tenant: string;
  prefix: string;
  conditions: Condition[];
}

const ITEM = ["id", "namespace", "key", "createdAt", "updatedAt"] as const;

const withIds = (db: Queryable, ids: string[]) => query(db).selectFrom("store_items").where("id", "=", anyOf(ids));

export function findItem(db: Queryable, tenant: string, { namespace, key }: Address): Promise<StoredItem | undefined> {
  return query(db)
    .selectFrom("store_items")
    .select([...ITEM, "value"])
    .where((eb) => eb.and({ tenant, namespace, key }))
    .where(IS_LIVE)
    .executeTakeFirst();
}

/** The ids of a selection, oldest first. Those that have any of the `terms` lead, and a rare term counts for more. */
export async function findItems(
  db: Queryable,
  { tenant, prefix, conditions }: Selection,
  { terms = [], limit = null, offset = 0 }: { terms?: string[]; limit?: number | null; offset?: number } = {},
): Promise<string[]> {
  const all = [sql`tenant = ${tenant} and namespace <> ''`, isUnder(prefix), IS_LIVE, ...conditions.map(meets)];
  const selected = sql`taskfleet.store_items where ${sql.join(all, sql` and `)}`;
  const byAge = sql`select id from ${selected} order by opened_at, id`;
  const byTerms = sql`
    with hits as (
      select id, opened_at, term, count(term) over (partition by term) as items
      from (select id, opened_at, terms from ${selected}) item
      left join lateral (select term from unnest(terms) term where term = any(${terms}::text[])) found on true)
    select id from hits group by id, opened_at order by sum(1.0 / nullif(items, 0)) desc nulls last, opened_at, id`;
  const page = sql<{ id: string }>`${terms.length > 0 ? byTerms : byAge} limit ${limit} offset ${offset}`;
  return (await page.execute(query(db))).rows.map(({ id }) => id);
}

/** In the order of `ids`. It stops, and is not `whole`, once their values have come to more than `maxBytes`. */
export async function readItems(
  db: Queryable,
  ids: string[],
  maxBytes: number,
): Promise<{ items: StoredItem[]; whole: boolean }> {
  const { rows } = await sql<Omit<StoredItem, "value"> & { value: string | null }>`
    select id, namespace, key, created_at, updated_at,
      case when sum(octet_length(value)) over (order by place) <= ${maxBytes} then value end as value
    from unnest(${ids}::bigint[]) with ordinality wanted (id, place) join taskfleet.store_items using (id)
    order by place`.execute(query(db));
  const items = rows.flatMap(({ value, ...row }) => (value === null ? [] : { ...row, value }));
  return { items, whole: items.length === rows.length };
}

/** Of those items that this model has embedded. */
export function readVectors(db: Queryable, ids: string[], embeddedBy: string) {
  return withIds(db, ids).select(["id", "vectors"]).where("embeddedBy", "=", embeddedBy).execute();
}

/** What the items' vectors are made from. */
export function readSources(db: Queryable, ids: string[]) {
  return withIds(db, ids).select(["id", "namespace", "key", "value", "paths", "digest"]).execute();
}

/** Those that have an item. It hops from each to the next in the index, so that their sizes cost nothing. */
export async function findNamespaces(db: Queryable, tenant: string, prefix: string): Promise<string[]> {
  const after = (last: unknown) => sql`(
    select namespace from taskfleet.store_items
    where tenant = ${tenant} and ${isUnder(prefix)} and namespace > ${last} and ${IS_LIVE} order by namespace limit 1)`;
  const { rows } = await sql<{ name: string }>`
    with recursive hops (name) as (
      select ${after("")} union all select ${after(sql`hops.name`)} from hops where name is not null)
    select name from hops where name is not null`.execute(query(db));
  return rows.map(({ name }) => name);
}
