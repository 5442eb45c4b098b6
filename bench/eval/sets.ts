import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { z } from "zod";
import { describeIssues, messageOf } from "../../shared/errors.ts";

/** The rows of a set, or undefined if the folder lacks it. `routing` is routing.jsonl and every routing-*.jsonl. */
export function readSet<Row>(folder: string, files: string[], name: string, row: z.ZodType<Row>): Row[] | undefined {
  const own = files.filter((file) => new RegExp(`^${name}(-\\w+)?\\.jsonl$`, "i").test(file));
  if (own.length === 0) return undefined;
  return own.toSorted().flatMap((file) => {
    const lines = new TextDecoder().decode(readFileSync(join(folder, file))).split(/\r\n?|\n/);
    return lines.flatMap((line, index) => (line.trim() ? [parseLine(line, row, `${file}, line ${index + 1}`)] : []));
  });
}

function parseLine<Row>(line: string, row: z.ZodType<Row>, place: string): Row {
  let value: unknown;
  try {
    value = JSON.parse(line);
  } catch (error) {
    throw new Error(`${place}: ${messageOf(error)}`);
  }
  const { data, error } = row.safeParse(value);
  if (error) throw new Error(`${place}: ${describeIssues(error)}`);
  return data;
}

function digest(text: string): Buffer {
  return createHash("sha256").update(text).digest();
}

/** Rules may be tuned on one half of the rows. The other shows how they do on words that nobody looked at. */
export function halfOf(text: string): "tuning" | "heldOut" {
  return digest(text).readUInt8(0) % 2 === 0 ? "tuning" : "heldOut";
}

/** The same rows on every run, whatever their order in the file. */
export function sampleOf<Row>(rows: Row[], size: number | undefined): Row[] {
  if (size === undefined) return rows;
  const keyed = rows.map((row) => ({ row, key: digest(JSON.stringify(row)) }));
  return keyed
    .toSorted((a, b) => a.key.compare(b.key))
    .slice(0, size)
    .map(({ row }) => row);
}

export function shareOf<Row>(rows: Row[], test: (row: Row) => boolean): number {
  return rows.length === 0 ? 0 : Number((rows.filter(test).length / rows.length).toFixed(4));
}

/** Scores each group of rows that share a key. */
export function scoreBy<Row, Score>(
  rows: Row[],
  keyOf: (row: Row) => string,
  score: (rows: Row[]) => Score,
): Record<string, Score> {
  const keys = [...new Set(rows.map(keyOf))].toSorted();
  return Object.fromEntries(keys.map((key) => [key, score(rows.filter((row) => keyOf(row) === key))]));
}
