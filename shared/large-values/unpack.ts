import type { Queryable } from "../db/index.ts";
import { CACHE_SIZE, contentCache } from "./cache.ts";
import { digestAhead } from "./digest.ts";
import { mapStrings, referencesIn, replaceReferences } from "./references.ts";

/** By id. A value never changes, and each turn of a conversation needs the files of the turns before it. */
const loaded = contentCache<string>({ maxSize: CACHE_SIZE, sizeCalculation: (text) => text.length + 1 });

const SLICE_BYTES = 512 * 1024;

// A branch has copies under the same ids, and any one will do. The driver copies a long row several times over, and
// stops the process meanwhile, so a file comes as a row for each slice. Only ASCII can be cut at any byte.
const READ_VALUES = `
  select wanted.id, slice.* from unnest($1::text[]) wanted (id),
    lateral (select convert_to(value, 'utf8') as bytes, length(value) from taskfleet.large_values where id = wanted.id limit 1) stored,
    lateral (select case when octet_length(bytes) = length then ${SLICE_BYTES} else octet_length(bytes) end as size offset 0) cut,
    lateral (select start, convert_from(substring(bytes from start for size), 'utf8') as value
             from generate_series(1, greatest(1, octet_length(bytes)), size) start) slice`;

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
    const { rows } = await db.query<{ id: string; start: number; value: string }>(READ_VALUES, [[...new Set(missing)]]);
    const slices = new Map<string, string[]>();
    for (const { id, value } of rows.sort((a, b) => a.start - b.start))
      slices.set(id, [...(slices.get(id) ?? []), value]);
    for (const [id, each] of slices) {
      const text = each.join("");
      texts.set(id, text);
      loaded.set(id, text);
      await digestAhead(text);
    }
  }
  return texts;
}

/** Spares this process the reading of what it is about to write. */
export function rememberValue(id: string, text: string): void {
  loaded.set(id, text);
}
