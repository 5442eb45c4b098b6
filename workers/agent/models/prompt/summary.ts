import { quoteInexactNumbers } from "../../../../sdk/client/exact-json.ts";

const MAX_TEXT = 120;
const MAX_FIELDS = 24;
const MAX_DEPTH = 4;
const MAX_DISTINCT = 5;

/** A result's shape, with its short values, and for each long list its length, first item and columns' ranges. */
export function summarize(result: string): string {
  try {
    return JSON.stringify(outline(JSON.parse(quoteInexactNumbers(result)), MAX_DEPTH));
  } catch {
    return clip(result, 2 * MAX_TEXT);
  }
}

function outline(value: unknown, depth: number): unknown {
  if (typeof value === "string") return clip(value, MAX_TEXT);
  if (typeof value !== "object" || value === null) return value;
  if (depth === 0) return "…";
  return Array.isArray(value) ? outlineList(value, depth) : outlineFields(Object.entries(value), depth);
}

function outlineFields(fields: [string, unknown][], depth: number): object {
  const shown = fields
    .slice(0, MAX_FIELDS)
    .map(([name, value]): [string, unknown] => [clip(name, MAX_TEXT), outline(value, depth - 1)]);
  const left = fields.length - shown.length;
  return Object.fromEntries(left > 0 ? [...shown, ["…", `${left} more fields`]] : shown);
}

function outlineList(items: unknown[], depth: number): unknown {
  if (items.length <= 1 || JSON.stringify(items).length <= MAX_TEXT) {
    return items.map((item) => outline(item, depth - 1));
  }
  const ranges = [...columnsOf(items)].slice(0, MAX_FIELDS).flatMap(([name, values]) => {
    const range = rangeOf(values);
    return range ? [`${name} ${range}`.trim()] : [];
  });
  const rest = `… ${items.length} in all`;
  return [outline(items[0], depth - 1), ranges.length > 0 ? `${rest}: ${ranges.join("; ")}` : rest];
}

/** A list of plain values is one column with no name. */
function columnsOf(items: unknown[]): Map<string, unknown[]> {
  const columns = new Map<string, unknown[]>();
  for (const item of items) {
    const fields: [string, unknown][] = typeof item === "object" && item !== null ? Object.entries(item) : [["", item]];
    for (const [name, value] of fields) {
      const column = columns.get(name) ?? [];
      if (value !== null) column.push(value);
      columns.set(name, column);
    }
  }
  return columns;
}

function rangeOf(values: unknown[]): string | undefined {
  const distinct = [...new Set(values)];
  if (distinct.length < 2) return undefined;
  if (distinct.every((value) => typeof value === "number")) {
    const sorted = distinct.toSorted((a, b) => a - b);
    return `${sorted[0]} to ${sorted.at(-1)}`;
  }
  const isLabel = (value: unknown) => typeof value === "boolean" || (typeof value === "string" && value.length <= 16);
  return distinct.length <= MAX_DISTINCT && distinct.every(isLabel) ? distinct.join("|") : undefined;
}

function clip(text: string, length: number): string {
  return text.length <= length ? text : `${text.slice(0, length).toWellFormed()}… (${text.length} characters)`;
}
