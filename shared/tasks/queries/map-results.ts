import { sql } from "kysely";
import type { ChildResult } from "../../../sdk/index.ts";
import type { Queryable } from "../../db/index.ts";
import { readPage, weigh } from "../../large-values/index.ts";
import { query } from "../model/tables.ts";
import type { MapRequest } from "../model/task.ts";
import { childResult, storedChild, type StoredChild } from "./tasks.ts";

const PAGE = 500;

export interface MapResults {
  children: ChildResult[];
  /** Whether each child that did not complete would only fail the same way again. */
  failuresAreFinal: boolean;
}

/**
 * The results of a map that has ended, in order, or null if they have more than `maxBytes`. They come a page at a time,
 * so that the process serves others in between.
 */
export async function readMapResults(
  db: Queryable,
  { id, size }: MapRequest,
  maxBytes: number,
): Promise<MapResults | null> {
  const results: MapResults = { children: [], failuresAreFinal: true };
  for (let bytes = 0; results.children.length < size;) {
    const first = results.children.length;
    // Each retry has added a child in every place whose last one had not completed.
    const latest = query(db)
      .selectFrom("tasks as t")
      .distinctOn("mapPlace")
      .select([sql.raw<StoredChild>(storedChild("t")).as("child"), "failureIsFinal"])
      .where("mapId", "=", id)
      .where((eb) => eb.between("mapPlace", first, Math.min(size, first + PAGE) - 1))
      .orderBy("mapPlace")
      .orderBy("createdAt", "desc");
    const { items } = await readPage(db, latest, { limit: PAGE, cursorOf: () => "" });
    if (items.length === 0) throw new Error(`The children of the map ${id} are no longer stored`);
    bytes += weigh(items);
    if (bytes > maxBytes) return null;
    for (const { child, failureIsFinal } of items) {
      results.children.push(childResult(child));
      results.failuresAreFinal &&= child.state === "completed" || failureIsFinal;
    }
  }
  return results;
}
