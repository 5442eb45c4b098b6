import {
  CamelCasePlugin,
  Kysely,
  PostgresAdapter,
  PostgresIntrospector,
  PostgresQueryCompiler,
  sql,
  type CompiledQuery,
  type DatabaseConnection,
  type Driver,
  type Expression,
  type KyselyPlugin,
  type RawBuilder,
  type SqlBool,
} from "kysely";
import pg from "pg";
import type { QueryResult } from "pg";
import type { Database } from "../../sdk/index.ts";
import type { Queryable } from "./postgres.ts";
import type { Schema, Table } from "./schema.ts";

// Kysely, on connections that it does not own: for the fleet's own queries, and for the `db` of users' code.

/** Column names are turned from `root_id` to `rootId` and back. The keys inside a JSON value are left alone. */
const CAMEL_CASE = new CamelCasePlugin({ maintainNestedObjectKeys: true });

/** Gives a time as `to_json` does, so that a row reads the same through Kysely as on the batch path. */
const TIMES_AS_TEXT: pg.CustomTypesConfig = {
  getTypeParser: (id, format): unknown =>
    id === pg.types.builtins.TIMESTAMPTZ
      ? (time: string) => time.replace(" ", "T").replace(/[+-]\d\d$/, "$&:00")
      : pg.types.getTypeParser(id, format),
};

/** The query builder of a folder. It is typed with that folder's own tables, and so can name no other. */
export function queryBuilder<Tables extends Table>(): (db: Queryable) => Kysely<Schema<Tables>> {
  return (db) => fleetQueries<Tables>(queryOn(db, TIMES_AS_TEXT));
}

/** The same over a function that runs one statement, and that decides how times are read. */
export function fleetQueries<Tables extends Table>(query: Query): Kysely<Schema<Tables>> {
  return kyselyOver<Schema<Tables>>(query, { inTransaction: false, plugins: [CAMEL_CASE] }).withSchema("taskfleet");
}

/** The database's time, this many milliseconds from now. */
export function fromNow(ms: number): RawBuilder<string> {
  return sql<string>`now() + ${ms} * interval '1 ms'`;
}

export const NOW = sql<string>`now()`;

/** The number of rows, as a number. Postgres's own is a `bigint`, which is read as a string. */
export const COUNT = sql<number>`count(*)::integer`.as("count");

/** For `= any(…)`. Unlike `in`, it takes an empty list, and a list of any length as one parameter. */
export function anyOf<Value>(values: readonly Value[]): RawBuilder<Value> {
  return sql<Value>`any(${values})`;
}

/** For `<> all(…)`. */
export function allOf<Value>(values: readonly Value[]): RawBuilder<Value> {
  return sql<Value>`all(${values})`;
}

/** A condition on a task tree, by its root's id. A folder that does not know tasks takes one from its caller. */
export type TreeFilter = (rootId: Expression<string | null>) => Expression<SqlBool>;

const ROWS_AT_ONCE = 1_000;

/** Deletes a table's rows that meet a condition, a few at a time so that no lock is held for long. */
export async function deleteInBatches(
  db: Queryable,
  { name }: Table,
  condition: Expression<SqlBool>,
  signal: AbortSignal | undefined,
): Promise<void> {
  const rows = sql.id("taskfleet", name);
  const batch = sql`select ctid from ${rows} where ${condition} limit ${ROWS_AT_ONCE} for update skip locked`;
  while (!signal?.aborted) {
    const deleted = await sql`delete from ${rows} where ctid = any(array(${batch}))`.execute(queryBuilder()(db));
    if (Number(deleted.numAffectedRows) < ROWS_AT_ONCE) return;
  }
}

export type Query = Database["query"];

export function queryOn(db: Queryable, types?: pg.CustomTypesConfig): Query {
  return async <Row extends object>(text: string, values: readonly unknown[] = []) =>
    lastResult(await db.query<Row>({ text, values: [...values], types }));
}

/** A text of several statements has a result for each, whatever pg's types say. The last one counts. */
export function lastResult<Row extends object>(results: QueryResult<Row>): { rows: Row[]; rowCount: number } {
  const result = [results].flat().at(-1);
  return { rows: result?.rows ?? [], rowCount: result?.rowCount ?? 0 };
}

/** The `db` that users' code is given, over a function that runs one statement. */
export function userDatabase(query: Query, options: { inTransaction: boolean }): Database {
  return { query, kysely: <Tables>() => kyselyOver<Tables>(query, options) };
}

function kyselyOver<Tables>(
  query: Query,
  { inTransaction, plugins }: { inTransaction: boolean; plugins?: KyselyPlugin[] },
): Kysely<Tables> {
  return new Kysely<Tables>({
    plugins,
    dialect: {
      createAdapter: () => new PostgresAdapter(),
      createIntrospector: (db) => new PostgresIntrospector(db),
      createQueryCompiler: () => new PostgresQueryCompiler(),
      createDriver: () => borrowedDriver(query, inTransaction),
    },
  });
}

/** A write tool is already in the ledger's transaction, so the transactions that it opens become savepoints. */
function borrowedDriver(query: Query, inTransaction: boolean): Driver {
  const connection: DatabaseConnection = {
    async executeQuery<Row>({ sql, parameters }: CompiledQuery) {
      const { rows, rowCount } = await query<Row & object>(sql, parameters);
      return { rows, numAffectedRows: BigInt(rowCount) };
    },
    streamQuery() {
      throw new Error("A tool's database cannot stream rows: page the query instead");
    },
  };
  const savepoint = async (command: string): Promise<void> => {
    if (!inTransaction) throw new Error('Only a tool of kind "write" can open a transaction');
    await query(`${command} kysely`);
  };
  return {
    init: async () => {},
    destroy: async () => {},
    acquireConnection: async () => connection,
    releaseConnection: async () => {},
    beginTransaction: () => savepoint("savepoint"),
    commitTransaction: () => savepoint("release savepoint"),
    rollbackTransaction: () => savepoint("rollback to savepoint"),
  };
}
