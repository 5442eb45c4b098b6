import type { Page } from "../../../sdk/client/index.ts";

// Results go to stdout, and everything else to stderr.

export interface Output {
  json?: boolean;
}

const MAX_CELL = 60;

/** Text from users, models and tools must not be able to move the cursor or rewrite what an approver sees. */
export function printable(text: string): string {
  return text.replace(/(?![\n\t])\p{Cc}/gu, "");
}

export function print(text: string): void {
  process.stdout.write(`${printable(text)}\n`);
}

export function note(text: string): void {
  console.error(printable(text));
}

export function printJson(value: unknown): void {
  console.log(JSON.stringify(value, null, 2));
}

export function brief(text: string): string {
  const characters = Array.from(text.slice(0, 1_000).replace(/\s+/g, " ").trim());
  return characters.length > MAX_CELL ? `${characters.slice(0, MAX_CELL - 1).join("")}…` : characters.join("");
}

/** In the machine's time zone, as `2026-03-01 14:05:09`. */
export function localTime(time: string): string {
  return new Date(time).toLocaleString("sv-SE");
}

export function printTable(rows: string[][]): void {
  const widths = rows[0]?.map((_, column) => Math.max(...rows.map((row) => row[column]?.length ?? 0))) ?? [];
  for (const row of rows) {
    const cells = row.map((cell, column) => (column < row.length - 1 ? cell.padEnd(widths[column] ?? 0) : cell));
    print(cells.join("  "));
  }
}

export function printPage<Item>(
  { items, nextCursor }: Page<Item>,
  whenEmpty: string,
  columns: Record<string, (item: Item) => string>,
): void {
  if (items.length === 0) note(whenEmpty);
  else printTable([Object.keys(columns), ...items.map((item) => Object.values(columns).map((cell) => cell(item)))]);
  if (nextCursor) note(`There are more: add --cursor ${nextCursor}`);
}

/** Text as one word of a command that a person will paste into a shell. */
export function shellWord(text: string): string {
  return /^[\w:/.-]+$/.test(text) ? text : `'${text.replaceAll("'", String.raw`'\''`)}'`;
}
