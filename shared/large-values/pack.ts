import { createHash } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import { NIL } from "uuid";
import type { Lifetime, PendingRow } from "../db/index.ts";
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
const PIECE_LENGTH = 1024 * 1024;

/** Takes the long strings out of the rows' packed columns. The rows that it is given stay as they are. */
export async function packRows(rows: PendingRow[], origin: Origin): Promise<Packed> {
  const { tenant, contextId, rootId } = origin;
  const uses: Use[] = [];
  const long: { text: string; keeper: string }[] = [];
  mapPacked(rows, (text, lifetime) => {
    const keeper = lifetime === "tree" ? rootId : NIL;
    for (const { id } of referencesIn(text)) uses.push({ tenant, contextId, id, keeper });
    if (text.length >= LARGE_LENGTH) long.push({ text, keeper });
    return text;
  });
  if (long.length === 0) return { rows, uses };

  const references: string[] = [];
  for (const { text, keeper } of long) {
    const id = await sha256(JSON.stringify([tenant, contextId, await digestOf(text)]));
    uses.push({ tenant, contextId, id, keeper, text });
    references.push(referenceTo(id, text.length));
  }
  // This pass meets the long strings in the same order.
  let place = 0;
  return {
    rows: mapPacked(rows, (text) => (text.length >= LARGE_LENGTH ? (references[place++] ?? text) : text)),
    uses,
  };
}

function mapPacked(rows: PendingRow[], replace: (text: string, lifetime: Lifetime) => string): PendingRow[] {
  return rows.map(({ statement, row }) => {
    for (const [field, lifetime] of statement.packed) {
      const value = mapStrings(row[field], (text) => replace(text, lifetime));
      if (value !== row[field]) row = { ...row, [field]: value };
    }
    return { statement, row };
  });
}

async function digestOf(text: string): Promise<string> {
  const digest = digests.get(text) ?? (await sha256(text));
  if (text.length >= WORTH_CACHING_LENGTH) digests.set(text, digest);
  return digest;
}

/** A piece at a time, so that a large file does not stop the process. */
async function sha256(text: string): Promise<string> {
  const hash = createHash("sha256");
  for (let at = 0; at < text.length; at += PIECE_LENGTH) {
    if (at > 0) await setImmediate();
    // As UTF-16, since a cut through a surrogate pair would make different texts alike in UTF-8.
    hash.update(text.slice(at, at + PIECE_LENGTH), "utf16le");
  }
  return hash.digest("base64url");
}
