import {
  Kysely,
  PostgresAdapter,
  PostgresIntrospector,
  PostgresQueryCompiler,
  type CompiledQuery,
  type DatabaseConnection,
  type Driver,
} from "kysely";
import type { QueryResult } from "pg";
import type { Database } from "../../sdk/index.ts";
import type { Queryable } from "./postgres.ts";

export type Query = Database["query"];

export function queryOn(db: Queryable): Query {
  return async <Row extends object>(text: string, values: readonly unknown[] = []) =>
    lastResult(await db.query<Row>(text, [...values]));
}

/** A text of several statements has a result for each, whatever pg's types say. The last one counts. */
export function lastResult<Row extends object>(results: QueryResult<Row>): { rows: Row[]; rowCount: number } {
  const result = [results].flat().at(-1);
  return { rows: result?.rows ?? [], rowCount: result?.rowCount ?? 0 };
}

/** The `db` that users' code is given, over a function that runs one statement. */
export function userDatabase(query: Query, options: { inTransaction: boolean }): Database {
  return {
    query,
    kysely: <Tables>() =>
      new Kysely<Tables>({
        dialect: {
          createAdapter: () => new PostgresAdapter(),
          createIntrospector: (db) => new PostgresIntrospector(db),
          createQueryCompiler: () => new PostgresQueryCompiler(),
          createDriver: () => borrowedDriver(query, options.inTransaction),
        },
      }),
  };
}

/** Kysely on a connection that is not its own: its transactions become savepoints in the ledger's. */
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
