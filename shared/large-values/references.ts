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

/** Gives a JSON value with each string replaced. The parts that stay the same are shared with the original. */
export function mapStrings<Value>(value: Value, replace: (text: string) => string): Value;
export function mapStrings(value: unknown, replace: (text: string) => string): unknown {
  if (typeof value === "string") return replace(value);
  if (Array.isArray(value)) {
    const given: unknown[] = value;
    const items = given.map((item) => mapStrings(item, replace));
    return items.some((item, place) => !Object.is(item, given[place])) ? items : given;
  }
  if (!isRecord(value)) return value;
  let copy: Record<string, unknown> | undefined;
  for (const key in value) {
    const mapped = mapStrings(value[key], replace);
    if (!Object.is(mapped, value[key])) (copy ??= { ...value })[key] = mapped;
  }
  return copy ?? value;
}

function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null;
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
  if (!isRecord(value)) return OVERHEAD;
  let weight = OVERHEAD;
  if (Array.isArray(value)) for (const item of value) weight += weighBy(item, lengthOf);
  else for (const key in value) weight += key.length + weighBy(value[key], lengthOf);
  return weight;
}
