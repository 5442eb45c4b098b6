import type { QueryConfig } from "pg";
import { toJson } from "./json.ts";

/** The Postgres type of each field. A field `rootId` is the column `root_id`. */
export type Columns<Row> = { [Field in keyof Row]-?: string };

/** One row that waits for its transaction, and the statement that writes all rows of its kind at once. */
export interface PendingRow {
  statement: { name: string; text: string; last: boolean };
  row: object;
}

function columnName(field: string): string {
  return field.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}

/** `t.root_id as "rootId", …` */
export function selectList(alias: string, columns: object): string {
  return Object.keys(columns)
    .map((field) => `${alias}.${columnName(field)} as "${field}"`)
    .join(", ");
}

/** `root_id = r."rootId", …` */
export function assignments(columns: object): string {
  return Object.keys(columns)
    .map((field) => `${columnName(field)} = r."${field}"`)
    .join(", ");
}

/**
 * Declares a statement over many rows. `sql` is given the FROM item that holds them, whose alias is `r`. A batch keeps
 * no order among one change's statements, so one that alters rows which the same change may insert must run `last`.
 */
export function rowWriter<Row extends object>(
  name: string,
  columns: Columns<Row>,
  sql: (rows: string) => string,
  { last = false } = {},
): (row: Row) => PendingRow {
  const definitions = Object.entries<string>(columns).map(([field, type]) => `"${field}" ${type}`);
  const statement = { name, last, text: sql(`json_to_recordset($1) as r(${definitions.join(", ")})`) };
  return (row) => ({ statement, row });
}

export function rowInserter<Row extends object>(
  table: string,
  columns: Columns<Row>,
  onConflict = "",
): (row: Row) => PendingRow {
  const names = Object.keys(columns).map(columnName).join(", ");
  return rowWriter(
    `insert-${table}`,
    columns,
    (rows) => `insert into taskfleet.${table} (${names}) select * from ${rows} ${onConflict}`,
  );
}

/** One query for each kind of row. */
export function writeQueries(pending: PendingRow[]): QueryConfig[] {
  const groups = new Map<PendingRow["statement"], object[]>();
  for (const { statement, row } of pending) {
    const rows = groups.get(statement);
    if (rows) rows.push(row);
    else groups.set(statement, [row]);
  }
  return [...groups]
    .toSorted(([a], [b]) => Number(a.last) - Number(b.last))
    .map(([{ name, text }, rows]) => ({ name, text, values: [toJson(rows)] }));
}
