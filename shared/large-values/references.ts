// A reference is U+FDD0, which Unicode keeps for a program's own use, then the value's id and its length. It is itself
// a string, so a packed value has the shape of the whole one, and packing it again changes nothing. An id is a digest
// of the value and its conversation, so a caller cannot write a reference to anything that they do not already have.

export const MARK = "\uFDD0";
/** JavaScript and Postgres read this pattern alike. */
export const REFERENCE_PATTERN = `${MARK}([A-Za-z0-9_-]{43}):([0-9]{1,9});`;
const REFERENCE = new RegExp(REFERENCE_PATTERN, "g");

/** A string of this length is worth a row of its own. */
export const LARGE_LENGTH = 16 * 1024;

export function referenceTo(id: string, length: number): string {
  return `${MARK}${id}:${length};`;
}

/** Usually a string is one reference or has none. One may also stand among words that were put around it later. */
export function referencesIn(text: string): { id: string; length: number }[] {
  if (!text.includes(MARK)) return [];
  return Array.from(text.matchAll(REFERENCE), ([, id = "", length]) => ({ id, length: Number(length) }));
}

export function replaceReferences(text: string, valueOf: (id: string) => string | undefined): string {
  return text.includes(MARK) ? text.replace(REFERENCE, (reference, id: string) => valueOf(id) ?? reference) : text;
}

/** SQL: the total length of the values that a text refers to. */
export const referredLengthIn = (text: string): string =>
  `(select coalesce(sum(found[2]::bigint), 0) from regexp_matches(${text}, '${REFERENCE_PATTERN}', 'g') found)`;

/** Gives a JSON value with each string replaced. The parts that stay the same are shared with the original. */
export function mapStrings<Value>(value: Value, replace: (text: string) => string): Value;
export function mapStrings(value: unknown, replace: (text: string) => string): unknown {
  if (typeof value === "string") return replace(value);
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) {
    const items = value.map((item: unknown) => mapStrings(item, replace));
    return items.some((item, index) => !Object.is(item, value[index])) ? items : value;
  }
  let changed = false;
  const entries = Object.entries(value).map(([key, member]: [string, unknown]) => {
    const mapped = mapStrings(member, replace);
    changed ||= !Object.is(mapped, member);
    return [key, mapped];
  });
  return changed ? Object.fromEntries(entries) : value;
}

export function holdsReference(value: unknown): boolean {
  return weighWhole(value) > weigh(value);
}

/** About the length of a value's JSON, found without writing it. */
export function weigh(value: unknown): number {
  return weighBy(value, (text) => text.length);
}

/** The same, with the values that it refers to. */
export function weighWhole(value: unknown): number {
  return weighBy(value, (text) => referencesIn(text).reduce((sum, { length }) => sum + length, text.length));
}

/** The quotes and the comma around a string, or the digits of a number. */
const OVERHEAD = 4;

function weighBy(value: unknown, lengthOf: (text: string) => number): number {
  if (typeof value === "string") return OVERHEAD + lengthOf(value);
  if (typeof value !== "object" || value === null) return OVERHEAD;
  let weight = OVERHEAD;
  if (Array.isArray(value)) for (const item of value) weight += weighBy(item, lengthOf);
  else for (const [key, member] of Object.entries(value)) weight += key.length + weighBy(member, lengthOf);
  return weight;
}
