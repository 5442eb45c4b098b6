import type { QueryConfig } from "pg";
import { toJson } from "./json.ts";
import { columnName, type Columns, type Lifetime, type RowOf, type Table } from "./schema.ts";

// The hot path writes many rows of one kind with one prepared statement, whose only parameter is the rows as JSON.

/** One row that waits for its transaction, and the statement that writes all rows of its kind at once. */
export interface PendingRow {
  statement: { name: string; text: string; last: boolean; packed: [field: string, Lifetime][] };
  row: Record<string, unknown>;
}

/** Makes a row for its statement. */
export interface RowWriter<Row> {
  (row: Row): PendingRow;
  statement: PendingRow["statement"];
}

/** `t.root_id as "rootId", …` */
export function selectList(alias: string, columns: Columns): string {
  return Object.keys(columns)
    .map((field) => `${alias}.${columnName(field)} as "${field}"`)
    .join(", ");
}

/** `root_id = r."rootId", …` */
export function assignments(columns: Columns): string {
  return Object.keys(columns)
    .map((field) => `${columnName(field)} = r."${field}"`)
    .join(", ");
}

/**
 * Declares a statement over many rows. `sql` is given the FROM item that holds them, whose alias is `r`. A batch keeps
 * no order among one change's statements, so one that alters rows which the same change may insert must run `last`.
 */
export function rowWriter<Of extends Columns>(
  name: string,
  columns: Of,
  sql: (rows: string) => string,
  { last = false } = {},
): RowWriter<RowOf<Of>> {
  const definitions = Object.entries(columns).map(([field, { sqlType }]) => `"${field}" ${sqlType}`);
  const packed = Object.entries(columns).flatMap<[string, Lifetime]>(([field, { lifetime }]) =>
    lifetime ? [[field, lifetime]] : [],
  );
  const statement = { name, last, packed, text: sql(`json_to_recordset($1) as r(${definitions.join(", ")})`) };
  return Object.assign((row: RowOf<Of>) => ({ statement, row }), { statement });
}

/** Declares an insert of these columns of a table. */
export function rowInserter<Of extends Columns>(table: Table, columns: Of, onConflict = ""): RowWriter<RowOf<Of>> {
  const names = Object.keys(columns).map(columnName).join(", ");
  return rowWriter(
    `insert-${table.name}`,
    columns,
    (rows) => `insert into taskfleet.${table.name} (${names}) select * from ${rows} ${onConflict}`,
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
