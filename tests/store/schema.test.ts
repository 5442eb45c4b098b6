import { afterAll, beforeAll, expect, it } from "vitest";
import { BY_INDEX, columnName } from "../../shared/db/index.ts";
import { readTask, submitTask } from "../../shared/tasks/index.ts";
import { query } from "../../shared/tasks/model/tables.ts";
import { answerWait, settleWait } from "../../shared/tasks/model/writes.ts";
import { openDatabase, submit, type TestDatabase } from "./stores.ts";

let database: TestDatabase;
beforeAll(async () => void (database = await openDatabase()));
afterAll(() => database.close());

const sources = import.meta.glob("../../shared/**/*.ts", { query: "?raw", import: "default", eager: true });

/** Every table that a file of shared/ describes. */
async function describedTables() {
  const files = Object.keys(sources).filter((file) => String(sources[file]).includes(' = table("'));
  const modules = await Promise.all(files.map((file) => import(file)));
  return modules.flatMap((module) => Object.values(module)).filter((exported) => exported.name && exported.columns);
}

it("describes each table once, with exactly the columns that the migrations make", async () => {
  const described = (await describedTables()).flatMap(({ name, columns }) =>
    Object.entries(columns).map(([field, { sqlType, nullable, hasDefault }]) =>
      [name, columnName(field), sqlType, nullable, hasDefault].join(" "),
    ),
  );
  const migrated = await database.rows(`
    select relname, attname, replace(format_type(atttypid, null), 'timestamp with time zone', 'timestamptz') as type,
      not attnotnull as nullable, atthasdef or attidentity <> '' as has_default
    from pg_class join pg_attribute on attrelid = pg_class.oid
    where relnamespace = 'taskfleet'::regnamespace and relkind = 'r' and attnum > 0 and not attisdropped`);

  expect(described.toSorted((a, b) => a.localeCompare(b))).toEqual(
    migrated.map((column) => Object.values(column).join(" ")).toSorted((a, b) => a.localeCompare(b)),
  );
});

it.for(["UTC", "Asia/Kolkata", "America/St_Johns"])("reads a time as the batch path does, in %s", async (zone) => {
  const { id } = await submit(database.openStore());
  const connection = await database.db.connect();
  await connection.query(`set timezone = '${zone}'`);
  const built = await query(connection).selectFrom("tasks").select("createdAt").where("id", "=", id).execute();
  const plain = await connection.query('select to_json(created_at) as "createdAt" from taskfleet.tasks where id = $1', [
    id,
  ]);
  connection.release(true);
  expect(built).toEqual(plain.rows);
});

it.for([answerWait.statement, settleWait.statement])("plans $name by id while there are no waits", async ({ text }) => {
  const connection = await database.db.connect();
  await connection.query(`${BY_INDEX.map((setting) => `set ${setting};`).join("")} prepare settle(json) as ${text}`);
  const { rows } = await connection.query("explain execute settle('[]')");
  connection.release(true);
  expect(JSON.stringify(rows)).toMatch(/waits_pkey.*Index Cond: \(id = /);
});

it("leaves the keys inside stored JSON as they were written", async () => {
  const metadata = { order_id: 1, lines: [{ unit_price: 2 }] };
  const submission = { tenant: "t", agent: "a", input: { text: "go", data: [metadata] }, metadata };
  const { task } = await submitTask(database.openStore(), submission);
  expect(await readTask(database.db, "t", task.id)).toMatchObject({ metadata, input: submission.input });
});
