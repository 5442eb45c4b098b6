import { expect, it, onTestFinished } from "vitest";
import { typeErrors } from "../support/type-check.ts";
import { startBundledFleet } from "./bundled-fleet.ts";

/** The files that declare the `Tables` of a bundled domain. */
const DECLARED_IN = ["analyst/tables", "city/tables", "customer-service/tables", "travel/tables", "weather/cache"];

/** What pg reads each type of column as. */
const READ_AS = {
  bool: "boolean",
  date: "Date",
  float8: "number",
  int4: "number",
  jsonb: "object",
  numeric: "string",
  text: "string",
  time: "string",
  timestamptz: "Date",
  uuid: "string",
};

/**
 * Types do not exist at run time, so the compiler makes the comparison. What Postgres says of its columns is assigned to
 * the same facts, worked out from the declared types. A table or a column that either side lacks is an error too.
 */
const comparison = (migrated: object) => `
  import type { InsertType, SelectType } from "kysely";
  ${DECLARED_IN.map((file, index) => `import type { Tables as T${index} } from "project/bundled/${file}.ts";`).join("\n")}
  type Tables = ${DECLARED_IN.map((_, index) => `T${index}`).join(" & ")};

  type NameOf<Value> = Date extends Value ? "Date"
    : Value extends string ? "string" : Value extends number ? "number" : Value extends boolean ? "boolean" : "object";
  type Facts<Column> = {
    readAs: NameOf<NonNullable<SelectType<Column>>>;
    nullable: null extends SelectType<Column> ? true : false;
    hasDefault: undefined extends InsertType<Column> ? true : false;
  };
  type Declared = { [Table in keyof Tables]: { [Column in keyof Tables[Table]]: Facts<Tables[Table][Column]> } };

  export const migrated: Declared = ${JSON.stringify(migrated, null, 2)};`;

it("declares the bundled tables as their migrations make them", async () => {
  const fleet = await startBundledFleet();
  onTestFinished(() => fleet.stop());
  const columns = await fleet.query(`
    select table_schema || '.' || table_name as table, column_name as column, udt_name as type,
      is_nullable = 'YES' as nullable, column_default is not null or is_identity = 'YES' as "hasDefault"
    from information_schema.columns where table_schema = 'taskfleet_sample'`);
  const migrated = {};
  for (const { table, column, type, ...facts } of columns) {
    migrated[table] = { ...migrated[table], [column]: { readAs: READ_AS[type] ?? type, ...facts } };
  }

  expect(await typeErrors({ "tables.ts": comparison(migrated) })).toBe("");
});
