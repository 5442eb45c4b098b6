import type { Queryable } from "../../db/index.ts";
import { BETWEEN_TURNS_MS, CACHE_SIZE, contentCache } from "../cache.ts";
import { MARK, referencesIn } from "../references.ts";
import { loadValues } from "../unpack.ts";
import { REST, unescapeMarks } from "./format.ts";

/** Retention or an erasure has deleted a piece since the row that refers to it was read. */
export class MissingPiece extends Error {
  override readonly name = "MissingPiece";

  constructor() {
    super("A part of a stored value is no longer in the database");
  }
}

/**
 * By id, with all that it refers to in place. So a version costs only the reading of its new pieces. Which pieces a value
 * has is always read from Postgres, and an id stands for one content for ever, so nothing here can be out of date.
 */
const joined = contentCache<{ value: unknown }>({ ttl: BETWEEN_TURNS_MS, maxSize: 2 * CACHE_SIZE });

/** The JSON values that `cutValue` made these texts of. Their parts are shared with other readers, and must not be changed. */
export async function joinValues(db: Queryable, texts: string[]): Promise<unknown[]> {
  const values = new Map<string, { value: unknown }>();
  const loaded = new Map<string, string>();
  for (let level = texts; level.length > 0;) {
    const wanted = new Set<string>();
    for (const { id } of level.flatMap(referencesIn)) {
      const known = joined.get(id);
      if (known) values.set(id, known);
      else if (!loaded.has(id)) wanted.add(id);
    }
    const found = await loadValues(db, [...wanted]);
    if (found.size < wanted.size) throw new MissingPiece();
    for (const [id, text] of found) loaded.set(id, text);
    level = [...found.values()];
  }

  function pieceAt(reference: unknown): unknown {
    const [{ id, length } = { id: "", length: 0 }] = referencesIn(String(reference));
    const known = values.get(id);
    if (known) return known.value;
    const piece = { value: parse(loaded.get(id) ?? "") };
    values.set(id, piece);
    joined.set(id, piece, { size: length + 1 });
    return piece.value;
  }

  function expand(node: unknown): unknown {
    if (typeof node === "string") return loaded.get(referencesIn(node)[0]?.id ?? "") ?? unescapeMarks(node);
    if (typeof node !== "object" || node === null) return node;
    if (Array.isArray(node)) return node.map(expand);
    if (!(MARK in node) || !Array.isArray(node[MARK])) {
      return Object.fromEntries(Object.entries(node).map(([name, value]) => [unescapeMarks(name), expand(value)]));
    }
    return concatenate([...node[MARK].map(pieceAt), ...(REST in node ? [expand(node[REST])] : [])]);
  }

  function parse(text: string): unknown {
    return text.includes(MARK) ? expand(JSON.parse(text)) : JSON.parse(text);
  }
  return texts.map(parse);
}

function concatenate(stretches: unknown[]): unknown {
  if (stretches.every((each) => typeof each === "string")) return stretches.join("");
  if (stretches.every(Array.isArray)) return Array.prototype.concat.apply([], stretches);
  return Object.fromEntries(stretches.flatMap((each) => Object.entries(each ?? {})));
}
