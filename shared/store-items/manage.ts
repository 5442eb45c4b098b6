import { sql } from "kysely";
import type { StoreItem } from "../../sdk/client/memory.ts";
import type { Page } from "../../sdk/client/requests.ts";
import { deleteInBatches, positionIn, type Queryable } from "../db/index.ts";
import { addressOf, decodeItem, namespaceOf } from "./encoding.ts";
import { readItems } from "./read.ts";
import { IS_LIVE, isUnder, query, storeItems } from "./tables.ts";

// What is done to the store from outside any task: by an operator, and by maintenance.

/** More than any one value. */
const PAGE_BYTES = 16 * 1024 * 1024;
const ROWS_AT_ONCE = 1_000;

/** The items in a namespace and below it, oldest first. Bytes are given in base64. */
export async function listItems(
  db: Queryable,
  tenant: string,
  labels: string[],
  { limit, cursor }: { limit: number; cursor?: string | undefined },
): Promise<Page<StoreItem>> {
  const found = await query(db)
    .selectFrom("store_items")
    .select("id")
    .where("tenant", "=", tenant)
    .where(isUnder(namespaceOf(labels)))
    .where(IS_LIVE)
    .where("id", ">", positionIn(cursor) ?? "0")
    .orderBy("id")
    .limit(limit + 1)
    .execute();
  const ids = found.slice(0, limit).map(({ id }) => id);
  const { items, whole } = await readItems(db, ids, PAGE_BYTES);
  const last = whole ? found.length > limit && ids.at(-1) : items.at(-1)?.id;
  return { items: items.map((item) => decodeItem(item, String)), nextCursor: last || null };
}

/** Deletes one item, or with no key all in a namespace and below it. Resolves with their number. */
export async function deleteItems(db: Queryable, tenant: string, labels: string[], key?: string): Promise<number> {
  const owned = query(db).selectFrom("store_items").select("id").where("tenant", "=", tenant);
  const chosen =
    key === undefined ? owned.where(isUnder(namespaceOf(labels))) : owned.where((eb) => eb.and(addressOf(labels, key)));
  // A few at a time, so that no task waits long for a row. Unlike a sweep, an erasure skips no row that is locked.
  const some = query(db)
    .deleteFrom("store_items")
    .where("id", "=", sql<string>`any(array(${chosen.limit(ROWS_AT_ONCE)}))`);
  let count = 0;
  for (;;) {
    const deleted = Number((await some.executeTakeFirstOrThrow()).numDeletedRows);
    if (deleted === 0) return count;
    count += deleted;
  }
}

export function deleteExpiredItems(db: Queryable, signal?: AbortSignal): Promise<void> {
  return deleteInBatches(db, storeItems, sql`expires_at <= now()`, signal);
}
