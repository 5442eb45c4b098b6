import { z } from "zod";
import { defineTool, ToolError } from "../../../../sdk/index.ts";
import { isSyntaxError, MAX_ROWS, MAX_SQL_LENGTH, Table, tableOf, withSession } from "./session.ts";

/** `information_schema` shows a login only what it may use. */
const SCHEMA = `
  select concat(nullif(nullif(table_schema, 'taskfleet_sample'), 'public') || '.', table_name) as table,
    string_agg(column_name || ' ' || data_type, ', ' order by ordinal_position) as columns
  from information_schema.columns
  where table_schema not in ('pg_catalog', 'information_schema')
  group by 1 order by 1`;

/**
 * Tells whether the query read any sample table. A transaction keeps a lock on each table that it has read, so
 * `pg_locks` lists them.
 */
const READ_SAMPLE_DATA = `
  select from pg_locks join pg_class on oid = relation
  where pid = pg_backend_pid() and relnamespace = 'taskfleet_sample'::regnamespace`;

export const sqlQuery = defineTool({
  name: "sql_query_tool",
  description: `Run one read-only PostgreSQL query on the business tables. Gives at most ${MAX_ROWS} rows, so aggregate in SQL. Call it with no sql to list the tables and their columns.`,
  kind: "read",
  input: z.object({ sql: z.string().trim().max(MAX_SQL_LENGTH).nullish().describe("One SELECT") }),
  output: Table.extend({
    row_count: z.int(),
    truncated: z.boolean().describe("There were more rows than these"),
    sample_data: z.boolean(),
  }),
  run: ({ sql }, context) =>
    withSession("reader", context, async ({ client, runOne }) => {
      // A cursor takes nothing but a query that changes nothing, and leaves the rows past the cap unread.
      await runOne(`declare result no scroll cursor for ${sql || SCHEMA}`).catch((error: unknown) => {
        if (!isSyntaxError(error)) throw error;
        throw new ToolError(`${error.message}. This tool runs one SELECT`, { code: "sql_error" });
      });
      const result = await runOne(`fetch ${MAX_ROWS + 1} from result`);
      const table = tableOf(result);
      const sample_data = Boolean((await client.query(READ_SAMPLE_DATA)).rowCount);
      return { ...table, row_count: table.rows.length, truncated: result.rows.length > MAX_ROWS, sample_data };
    }),
});
