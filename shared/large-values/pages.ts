import { sql, type SelectQueryBuilder } from "kysely";
import type { Page } from "../../sdk/client/requests.ts";
import { queryBuilder, type Queryable } from "../db/index.ts";
import { weighWhole } from "./references.ts";
import { unpack } from "./unpack.ts";

/** A page ends before the row that would take it past this, unless that is its first. */
export const PAGE_BYTES = 4 * 1024 * 1024;

export interface Paging<Row> {
  limit: number;
  cursorOf(this: void, last: Row): string;
  /** Takes out of a row what the page should not carry, before its large values are loaded. */
  abridge?(this: void, row: Row): Row;
}

/** Reads the first rows of an ordered query, whole: as many as `limit` and `PAGE_BYTES` allow. */
export async function readPage<Tables, From extends keyof Tables, Row extends object>(
  db: Queryable,
  ordered: SelectQueryBuilder<Tables, From, Row>,
  { limit, cursorOf, abridge = (row) => row }: Paging<Row>,
): Promise<Page<Row>> {
  // Postgres produces the rows of `found` only as they are needed, so it stops at the first that does not fit.
  const { rows } = await sql<Row & { hasMore?: boolean }>`
    with found as materialized ${ordered.limit(limit + 1)},
      page as materialized (
        select coalesce((
          select greatest(place - 1, 1) from (
            select row_number() over so_far as place, sum(octet_length(found::text)) over so_far as bytes
            from found window so_far as (rows unbounded preceding)) running
          where bytes > ${PAGE_BYTES} or place > ${limit} limit 1), ${limit}) as size)
    select *, exists (select from found offset (table page)) as has_more from found limit (table page)`.execute(
    queryBuilder()(db),
  );

  // That has counted what the rows hold. This counts what they refer to as well.
  let hasMore = rows[0]?.hasMore ?? false;
  const items: Row[] = [];
  let bytes = 0;
  for (const row of rows) {
    delete row.hasMore;
    const item = abridge(row);
    bytes += weighWhole(item);
    if (bytes <= PAGE_BYTES || items.length === 0) items.push(item);
    else hasMore = true;
  }
  const last = items.at(-1);
  return { items: await unpack(db, items), nextCursor: hasMore && last ? cursorOf(last) : null };
}
