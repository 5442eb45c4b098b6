import { createHash } from "node:crypto";
import { LRUCache } from "lru-cache";
import { NIL } from "uuid";
import type { PendingRow } from "../db/index.ts";
import { LARGE_LENGTH, mapStrings, referencesIn, referenceTo } from "./references.ts";
import { CACHE_LIMITS } from "./unpack.ts";

/** The tree that rows are written for. */
export interface Origin {
  tenant: string;
  contextId: string;
  rootId: string;
}

/** One row's need of a value. */
export interface Use extends Pick<Origin, "tenant" | "contextId"> {
  id: string;
  /** The root whose tree has that row, or the nil id if the row lasts as long as the conversation. */
  keeper: string;
  /** Left out if the row had a reference already, so that the value is stored. */
  text?: string;
}

export interface Packed {
  rows: PendingRow[];
  uses: Use[];
}

/** A run writes its request's file again with each prompt that it traces, and should digest it only once. */
const digests = new LRUCache<string, string>({
  ...CACHE_LIMITS,
  // A Map tells long keys apart by their length and then one by one, so there must be few.
  max: 32,
  sizeCalculation: (_digest, text) => text.length,
});
const WORTH_CACHING_LENGTH = 256 * 1024;

/** Takes the long strings out of the rows' packed columns. The rows that it is given stay as they are. */
export function packRows(rows: PendingRow[], origin: Origin): Packed {
  const { tenant, contextId, rootId } = origin;
  const uses: Use[] = [];

  function pack(text: string, keeper: string): string {
    for (const { id } of referencesIn(text)) uses.push({ tenant, contextId, id, keeper });
    if (text.length < LARGE_LENGTH) return text;
    const id = idOf(text, origin);
    uses.push({ tenant, contextId, id, keeper, text });
    return referenceTo(id, text.length);
  }

  const packed = rows.map(({ statement, row }) => {
    for (const [field, lifetime] of statement.packed) {
      const value = mapStrings(row[field], (text) => pack(text, lifetime === "tree" ? rootId : NIL));
      if (value !== row[field]) row = { ...row, [field]: value };
    }
    return { statement, row };
  });
  return { rows: packed, uses };
}

function idOf(text: string, { tenant, contextId }: Origin): string {
  const digest = digests.get(text) ?? sha256(text);
  if (text.length >= WORTH_CACHING_LENGTH) digests.set(text, digest);
  return sha256(JSON.stringify([tenant, contextId, digest]));
}

function sha256(text: string): string {
  return createHash("sha256").update(text).digest("base64url");
}
