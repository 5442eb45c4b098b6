import type { Queryable } from "../db/index.ts";
import { CACHE_SIZE, contentCache } from "./cache.ts";
import { mapStrings, referencesIn, replaceReferences } from "./references.ts";

/** By id. A value never changes, and each turn of a conversation needs the files of the turns before it. */
const loaded = contentCache<string>({ maxSize: CACHE_SIZE, sizeCalculation: (text) => text.length + 1 });

// A branch has copies under the same ids, and any one will do.
const READ_VALUES = `
  select wanted.id, stored.value from unnest($1::text[]) wanted (id),
    lateral (select value from taskfleet.large_values where id = wanted.id limit 1) stored`;

/** Gives a value that was read from packed columns with all that it refers to. It takes no query if that is nothing. */
export async function unpack<Value>(db: Queryable, value: Value): Promise<Value> {
  const ids = new Set<string>();
  mapStrings(value, (text) => {
    for (const { id } of referencesIn(text)) ids.add(id);
    return text;
  });
  if (ids.size === 0) return value;
  const texts = await loadValues(db, [...ids]);
  return mapStrings(value, (text) => replaceReferences(text, (id) => texts.get(id)));
}

/** By id, those of these values that exist. */
export async function loadValues(db: Queryable, ids: string[]): Promise<Map<string, string>> {
  const texts = new Map<string, string>();
  for (const id of ids) {
    const text = loaded.get(id);
    if (text !== undefined) texts.set(id, text);
  }
  const missing = ids.filter((id) => !texts.has(id));
  if (missing.length > 0) {
    for (const row of (await db.query<{ id: string; value: string }>(READ_VALUES, [missing])).rows) {
      texts.set(row.id, row.value);
      loaded.set(row.id, row.value);
    }
  }
  return texts;
}

/** Spares this process the reading of what it is about to write. */
export function rememberValue(id: string, text: string): void {
  loaded.set(id, text);
}
