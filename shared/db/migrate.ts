import { sql, type Kysely } from "kysely";
import pg from "pg";
import { fleetMigrations } from "../../migrations/index.ts";
import type { Migration } from "../../sdk/index.ts";
import type { FleetConfig } from "../agents/fleet-config.ts";
import { pruneRegistry, registerConfig } from "../agents/registry.ts";
import { messageOf } from "../describe-error.ts";
import { openKnowledge } from "../knowledge/knowledge.ts";
import { SetupError } from "../settings/setup-error.ts";
import { DEFAULT_TENANT } from "../tasks/rows.ts";
import { registerStandingWebhooks } from "../webhooks/webhooks.ts";
import { commit, sqlState, type Queryable } from "./postgres.ts";
import { queryOn, userDatabase } from "./user-database.ts";

interface NamedMigration {
  owner: "fleet" | "config";
  name: string;
  migration: Migration;
}

export interface MigrateOptions {
  sampleData?: boolean;
  /** Not the default, because other configs may serve agents on the same database. */
  prune?: boolean;
}

const UNDEFINED_TABLE = "42P01";

/**
 * Brings the database up to date and registers the config's agents, in one transaction. Kysely's own Migrator is not
 * used, because it refuses a database that holds a migration it does not know, as any does after a rollback.
 */
export async function migrate(
  databaseUrl: string,
  config: FleetConfig,
  options: MigrateOptions = {},
): Promise<{ applied: string[]; pruned?: string[] }> {
  const client = new pg.Client({ connectionString: databaseUrl, connectionTimeoutMillis: 5_000 });
  await client.connect().catch((error: unknown) => Promise.reject(unreachableDatabase(error)));
  try {
    await client.query("begin; select pg_advisory_xact_lock(hashtextextended('taskfleet.migrate', 0))");
    await createMigrationTable(client);
    const db = userDatabase(queryOn(client), { inTransaction: true });
    const missing = await missingMigrations(client, config);
    for (const migration of missing) await apply(db.kysely(), migration);
    await registerConfig(client, config, { makeDefault: true });
    const pruned = options.prune ? await pruneRegistry(client, config) : undefined;
    await registerStandingWebhooks(client, config.webhooks, { removeOthers: true });
    const knowledge = openKnowledge({ db, tenant: DEFAULT_TENANT });
    if (options.sampleData) for (const load of config.sampleData) await load(db, { knowledge });
    await commit(client);
    return { applied: missing.map(({ name }) => name), pruned };
  } finally {
    await client.end();
  }
}

/** Stops a role from starting on a database that it cannot reach, or that lacks one of its migrations. */
export async function checkSchema(db: Queryable, config: FleetConfig): Promise<void> {
  const missing = await missingMigrations(db, config).catch((error: unknown) => {
    if (sqlState(error) === UNDEFINED_TABLE) return allMigrations(config);
    throw unreachableDatabase(error);
  });
  if (missing[0]) throw new SetupError(`The database lacks the migration ${missing[0].name}: run "taskfleet migrate"`);
}

function allMigrations(config: FleetConfig): NamedMigration[] {
  return [
    ...Object.entries(fleetMigrations).map(([name, migration]) => ({ owner: "fleet" as const, name, migration })),
    ...config.migrations.map((migration) => ({ owner: "config" as const, ...migration })),
  ];
}

async function missingMigrations(db: Queryable, config: FleetConfig): Promise<NamedMigration[]> {
  const { rows } = await db.query<{ owner: string; name: string }>("select owner, name from taskfleet.migrations");
  return allMigrations(config).filter(
    ({ owner, name }) => !rows.some((row) => row.owner === owner && row.name === name),
  );
}

async function createMigrationTable(client: Queryable): Promise<void> {
  // CREATE SCHEMA IF NOT EXISTS needs a right on the database even when an administrator has made the schema.
  const { rowCount } = await client.query("select from pg_namespace where nspname = 'taskfleet'");
  if (!rowCount) await client.query("create schema taskfleet");
  await client.query(`create table if not exists taskfleet.migrations (
    owner text not null, name text not null, applied_at timestamptz not null default now(), primary key (owner, name))`);
}

async function apply(db: Kysely<unknown>, { owner, name, migration }: NamedMigration): Promise<void> {
  try {
    await (typeof migration === "string" ? sql.raw(migration).execute(db) : migration.up(db));
  } catch (error) {
    throw new SetupError(`The migration ${name} failed, and nothing was changed: ${messageOf(error)}`, {
      cause: error,
    });
  }
  await sql`insert into taskfleet.migrations (owner, name) values (${owner}, ${name})`.execute(db);
}

function unreachableDatabase(cause: unknown): SetupError {
  return new SetupError(
    `Cannot use Postgres (${messageOf(cause)}): check DATABASE_URL, and that the server is running`,
    { cause },
  );
}
