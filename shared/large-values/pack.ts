import { NIL } from "uuid";
import type { PendingRow } from "../db/index.ts";
import { idOf } from "./digest.ts";
import { LARGE_LENGTH, mapStrings, referencesIn, referenceTo } from "./references.ts";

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
