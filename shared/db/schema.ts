import type { ColumnType } from "kysely";

// The folder that owns a table describes it once, with these. That description gives Kysely its types and the batch
// path its column lists, and tests/store/schema.test.ts holds it equal to the migrated database.

/** A column whose values are read as `Value`, and given to Kysely as `Written`. */
export interface Column<Value = unknown, Written = unknown> {
  sqlType: string;
  nullable: boolean;
  hasDefault: boolean;
  /** Set on a packed column, whose long strings are stored apart: what its rows are deleted with. */
  lifetime?: Lifetime;
  /** Never set. It only carries the two types. */
  types?: { value: Value; written: Written };
}

export type Lifetime = "tree" | "context";

/** By field name. The field `rootId` is the column `root_id`. */
export type Columns = Record<string, Column>;
export type ColumnsFor<Row> = { [Field in keyof Row]-?: Column<Row[Field]> };
export type RowOf<Of extends Columns> = { [Field in keyof Of]: NonNullable<Of[Field]["types"]>["value"] };

export interface Table<Name extends string = string, Of extends Columns = Columns> {
  name: Name;
  columns: Of;
}

/** The tables as Kysely wants them described. */
export type Schema<Tables extends Table> = {
  [Each in Tables as Each["name"]]: {
    [Field in keyof Each["columns"]]: Each["columns"][Field] extends Column<infer Value, infer Written>
      ? ColumnType<Value, Written, Exclude<Written, undefined>>
      : never;
  };
};

/** Describes a table of the schema `taskfleet`. */
export function table<Name extends string, Of extends Columns>(name: Name, columns: Of): Table<Name, Of> {
  return { name, columns };
}

function typed<Value, Written = Value>(sqlType: string): Column<Value, Written> {
  return { sqlType, nullable: false, hasDefault: false };
}

export const column = {
  typed,
  uuid: typed<string>("uuid"),
  text: typed<string>("text"),
  boolean: typed<boolean>("boolean"),
  integer: typed<number>("integer"),
  /** A string, since a number cannot hold every value. */
  bigint: typed<string>("bigint"),
  /** In ISO 8601. A Date would lose the microseconds, which cursors and claims rely on. */
  time: typed<string>("timestamptz"),
  oneOf: <Word extends string>() => typed<Word>("text"),
  /** It is written as the text that `toJson` gives. */
  json: <Value>() => typed<Value, string>("json"),
  jsonb: <Value>() => typed<Value, string>("jsonb"),
  orNull: <Value, Written>({ sqlType }: Column<Value, Written>): Column<Value | null, Written | null> => ({
    ...typed(sqlType),
    nullable: true,
  }),
  /** The task store writes references in place of its long strings. See shared/large-values. */
  packed: <Value, Written>(of: Column<Value, Written>, lifetime: Lifetime = "tree"): Column<Value, Written> => ({
    ...of,
    lifetime,
  }),
  withDefault: <Value, Written>({ sqlType }: Column<Value, Written>): Column<Value, Written | undefined> => ({
    ...typed(sqlType),
    hasDefault: true,
  }),
};

export function fieldsOf<Of extends Columns>(columns: Of): (keyof Of & string)[] {
  return Object.keys(columns);
}

export function columnName(field: string): string {
  return field.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}

/** A stored time as the API shows it: in UTC, to the millisecond. */
export function utc(time: string): string {
  return new Date(time).toISOString();
}
