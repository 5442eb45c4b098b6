import { Kysely, Migrator, PostgresDialect, sql } from "kysely";
import pg from "pg";
import { expect, onTestFinished, test } from "vitest";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { bundledConfig, echo } from "../../bundled/index.ts";
import { migrate } from "../../shared/db/migrate.ts";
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
  const results = await Promise.all([1, 2, 3, 4].map(() => migrate(url, config, { sampleData: true })));

  expect(results.filter(({ applied }) => applied.length > 0)).toHaveLength(1);
  expect(await queryOnce(url, "select n from runs")).toEqual([{ n: 1 }]);
});

test("a failed migration names itself and changes nothing", async () => {
  const url = await freshDatabase();
  const config = flattenConfig({ agents: [echo], migrations: { "1-good": "create table good ()", "2-bad": "crate" } });

  await expect(migrate(url, config)).rejects.toThrow(/The migration 2-bad failed.*"crate"/);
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

  await migrate(url, flattenConfig(bundledConfig), { sampleData: true });

  expect(before[0].customers).toEqual([{ id: 1, title: "Mine" }]);
  expect(await snapshot()).toEqual(before);
  expect(await ownMigrator.migrateToLatest()).toEqual({ results: [] });
});
