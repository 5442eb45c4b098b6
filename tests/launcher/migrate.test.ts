import { Kysely, Migrator, PostgresDialect, sql } from "kysely";
import pg from "pg";
import { expect, onTestFinished, test } from "vitest";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { prepareDatabase } from "../../apps/launcher/prepare-database.ts";
import { bundledConfig, echo } from "../../bundled/index.ts";
import { createUntimedPool, migrate } from "../../shared/db/index.ts";
import { createLog } from "../../shared/log.ts";
import { createServices, queryOnce } from "../support/services.ts";

async function freshDatabase() {
  const services = await createServices();
  onTestFinished(() => services.stop());
  return services.databaseUrl;
}

test("migrations that start at once all succeed, and each step runs once", async () => {
  const url = await freshDatabase();
  const config = flattenConfig({
    include: [bundledConfig],
    migrations: {
      "1-table": "create table runs (n int); select pg_sleep(0.1)",
      "2-row": { up: (db) => sql`insert into runs values (1)`.execute(db) },
    },
  });
  const results = await Promise.all([1, 2, 3, 4].map(() => prepareDatabase(url, config, { sampleData: true })));

  const applied = results.flatMap((result) => result.applied);
  expect(applied).toEqual([...new Set(applied)]);
  expect(await queryOnce(url, "select n from runs")).toEqual([{ n: 1 }]);
});

test("a failed migration names itself and changes nothing", async () => {
  const url = await freshDatabase();
  const config = flattenConfig({ agents: [echo], migrations: { "1-good": "create table good ()", "2-bad": "crate" } });

  await expect(prepareDatabase(url, config)).rejects.toThrow(/The migration 2-bad failed.*"crate"/);
  expect(await queryOnce(url, "select to_regclass('good') as found")).toEqual([{ found: null }]);
});

test("a database's own customers table and Kysely migrations are untouched", async () => {
  const url = await freshDatabase();
  const db = new Kysely({ dialect: new PostgresDialect({ pool: new pg.Pool({ connectionString: url }) }) });
  onTestFinished(() => db.destroy());
  const migrations = {
    "001-customers": {
      async up(own) {
        await sql`create table customers as select 1 as id, 'Mine' as title`.execute(own);
      },
    },
  };
  const ownMigrator = new Migrator({ db, provider: { getMigrations: async () => migrations } });
  await ownMigrator.migrateToLatest();
  const snapshot = () =>
    queryOnce(
      url,
      `select (select json_agg(customers) from customers) as customers,
              (select json_agg(kysely_migration) from kysely_migration) as migrations,
              array(select relname::text from pg_class where relnamespace = 'public'::regnamespace order by 1) as objects`,
    );
  const before = await snapshot();

  await prepareDatabase(url, flattenConfig(bundledConfig), { sampleData: true });

  expect(before[0].customers).toEqual([{ id: 1, title: "Mine" }]);
  expect(await snapshot()).toEqual(before);
  expect(await ownMigrator.migrateToLatest()).toEqual({ results: [] });
});

/** A migrated database with a table `orders`, and a session whose open transaction has written to it. */
async function busyDatabase() {
  const url = await freshDatabase();
  const pool = createUntimedPool(url, createLog("silent"), 4);
  const writer = new pg.Client(url);
  onTestFinished(() => Promise.all([writer.end(), pool.end()]).then(() => {}));
  await migrate(pool, []);
  await writer.connect();
  await writer.query("create table public.orders (n int)");
  await writer.query("begin; insert into orders values (1)");
  const waiting = (statement: string) =>
    queryOnce(
      url,
      `select from pg_stat_activity where wait_event_type = 'Lock' and query like '${statement}%' and datname = current_database()`,
    );
  return { url, pool, writer, waiting };
}

const indexesOf = (url: string) =>
  queryOnce(
    url,
    "select indexrelid::regclass::text as name, indisvalid as valid from pg_index where indrelid = 'orders'::regclass",
  );

test("a migration that cannot get its lock gives up, and says what to do", async () => {
  const { pool } = await busyDatabase();
  const alter = [{ name: "1-note", migration: "alter table orders add note text" }];
  await expect(migrate(pool, alter, { lockTimeoutMs: 20, tries: 2 })).rejects.toThrow(
    /1-note failed, and nothing was changed: another transaction keeps one of its tables locked/,
  );
});

test("a migration that waits for its lock lets other statements by, and goes through once it is free", async () => {
  const { url, pool, writer, waiting } = await busyDatabase();
  const alter = [{ name: "1-note", migration: "alter table orders add note text" }];
  const migrating = migrate(pool, alter, { lockTimeoutMs: 200, tries: 1_000 });
  await expect.poll(() => waiting("alter table")).toHaveLength(1);

  expect(await queryOnce(url, "insert into orders values (2) returning n")).toEqual([{ n: 2 }]);
  await writer.query("commit");
  expect(await migrating).toEqual(["1-note"]);
});

test("an index is built concurrently, in its place among the migrations, while the table takes writes", async () => {
  const { url, pool, writer, waiting } = await busyDatabase();
  const steps = [
    { name: "1-before", migration: "create table before ()" },
    {
      name: "2-index",
      migration: "\n-- Orders are looked up\n/* by\nnumber. */CREATE INDEX CONCURRENTLY Orders_N ON public.orders(n);",
    },
    { name: "3-after", migration: "comment on index orders_n is 'built'" },
  ];
  const second = createUntimedPool(url, createLog("silent"), 2);
  onTestFinished(() => second.end());
  const migrating = Promise.all([migrate(pool, steps), migrate(second, steps)]);
  await expect.poll(() => waiting("CREATE INDEX")).toHaveLength(1);

  await queryOnce(url, "insert into orders values (2)");
  await writer.query("commit");
  expect((await migrating).flat().toSorted()).toEqual(["1-before", "2-index", "3-after"]);
  expect(await indexesOf(url)).toEqual([{ name: "orders_n", valid: true }]);
});

test("a concurrent build that failed is begun afresh, and one whose record is missing is only recorded", async () => {
  const { url, pool, writer } = await busyDatabase();
  await writer.query("insert into orders values (1); commit");
  const steps = [{ name: "1-index", migration: "create unique index concurrently orders_n on orders (n)" }];
  await expect(migrate(pool, steps)).rejects.toThrow(
    /1-index failed, and those before it stay applied: could not create/,
  );
  expect(await indexesOf(url)).toEqual([{ name: "orders_n", valid: false }]);

  await writer.query("delete from orders");
  expect(await migrate(pool, steps)).toEqual(["1-index"]);
  await writer.query("delete from taskfleet.migrations where name = '1-index'");
  expect(await migrate(pool, steps)).toEqual(["1-index"]);
  expect(await indexesOf(url)).toEqual([{ name: "orders_n", valid: true }]);

  const unnamed = [{ name: "2-index", migration: "create index concurrently on orders (n)" }];
  await expect(migrate(pool, unnamed)).rejects.toThrow("2-index must name its index");
});

test("a migration with its own COMMIT stays applied, and those after it still share a transaction", async () => {
  const { url, pool } = await busyDatabase();
  const steps = [
    { name: "1-own", migration: "begin; create table own (); commit" },
    { name: "2-good", migration: "create table good ()" },
    { name: "3-bad", migration: "crate" },
  ];
  await expect(migrate(pool, steps)).rejects.toThrow("3-bad failed, and nothing after 1-own was changed");
  expect(await queryOnce(url, "select to_regclass('good') as found")).toEqual([{ found: null }]);
  expect(await migrate(pool, steps.slice(0, 2))).toEqual(["2-good"]);
});
