import type { Page } from "../../sdk/client/requests.ts";
import { Refusal } from "../errors.ts";

// A list is read with one row more than its page holds, which tells whether there is another page.

export function toPage<Row, Item>(
  rows: Row[],
  limit: number,
  cursorOf: (last: Row) => string,
  itemOf: (row: Row) => Item,
): Page<Item> {
  const shown = rows.slice(0, limit);
  const last = rows.length > limit ? shown.at(-1) : undefined;
  return { items: shown.map(itemOf), nextCursor: last === undefined ? null : cursorOf(last) };
}

/** Reads a cursor that is a row's `bigint` position. Undefined on the first page. */
export function positionIn(cursor = ""): string | undefined {
  if (!/^\d{0,18}$/.test(cursor)) throw badCursor();
  return cursor || undefined;
}

export function badCursor(): Refusal {
  return new Refusal("invalid_request", "This cursor did not come from an earlier page of this list");
}
