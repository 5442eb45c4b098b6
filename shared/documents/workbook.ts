import { read, type CellObject, type WorkSheet } from "@e965/xlsx";

/** Each sheet as CSV, with its cells as the sheet shows them. */
export function workbookText(bytes: Buffer): string {
  // Excel's default date has no order of its own: it follows the reader's country. A formula with no value is a stub.
  const book = read(bytes, { dense: true, cellNF: true, sheetStubs: true, dateNF: "yyyy-mm-dd" });
  const sheets = book.SheetNames.map((name, place) => {
    const sheet = book.Sheets[name];
    const title = `Sheet: ${name}${book.Workbook?.Sheets?.[place]?.Hidden ? " (hidden)" : ""}`;
    if (!sheet) return `${title}\n[This sheet is damaged, and is not shown]`;
    if (sheet["!type"] === "chart") return `${title}\n[chart, not shown]`;
    const table = csvOf(sheet);
    return table && `${title}\n${table}`;
  });
  return sheets.filter(Boolean).join("\n\n");
}

function csvOf(sheet: WorkSheet): string {
  // Cells that have only a style can reach far beyond the data.
  const rows = Array.from(sheet["!data"] ?? [], (row) => withoutEmptyEnd(Array.from(row ?? [], field), (text) => text));
  const width = rows.reduce((widest, { length }) => Math.max(widest, length), 0);
  return withoutEmptyEnd(rows, (row) => row.length)
    .map((row) => Array.from({ length: width }, (_, column) => row[column] ?? "").join(","))
    .join("\n");
}

function withoutEmptyEnd<Item>(items: Item[], isFilled: (item: Item) => unknown): Item[] {
  return items.slice(0, items.findLastIndex(isFilled) + 1);
}

function field(cell: CellObject | undefined): string {
  if (!cell) return "";
  const text = [shown(cell), ...(cell.c ?? []).map(({ t }) => `[comment: ${t}]`)].filter(Boolean).join(" ");
  return /[",\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function shown({ t: type, v: value, w: formatted, f: formula, z: format = "General" }: CellObject): string {
  if (type === "e") return formatted ?? "#ERROR";
  if (type === "z" || value === undefined) return formula ? `[formula with no stored value: =${formula}]` : "";
  if (typeof value === "string") return value;
  // With no format, the digits shown depend on the column's width. Excel keeps 15, and stores 0.1 + 0.2 with 17.
  if (typeof value === "number" && (format === "General" || !formatted?.trim())) {
    return String(Number.isInteger(value) ? value : Number(value.toPrecision(15)));
  }
  return formatted?.trim() ?? String(value);
}
