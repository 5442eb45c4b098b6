import { setTimeout as sleep } from "node:timers/promises";
import { sql } from "kysely";
import { fleetMigrations } from "../../migrations/index.ts";
import type { Migration } from "../../sdk/index.ts";
import { messageOf, SetupError } from "../errors.ts";
import { sqlState } from "./errors.ts";
import { queryBuilder, queryOn, userDatabase } from "./kysely.ts";
import type { Pool, Queryable } from "./postgres.ts";
import { column, table } from "./schema.ts";
import { transaction, type TransactionOptions } from "./transaction.ts";

// Kysely's own Migrator is not used, because it refuses a database that holds a migration it does not know, as any
// does after a rollback to an earlier release.

export interface NamedMigration {
  name: string;
  migration: Migration;
  /** Default: the config. One of the fleet's is given here if its text is made by code. */
  owner?: "fleet" | "config";
}

interface OwnedMigration extends NamedMigration {
  owner: "fleet" | "config";
}

export interface LockLimits {
  /**
   * How long a migration may wait for a table's lock. While it waits, every other statement on that table queues
   * behind it, so it gives up soon and lets them through.
   */
  lockTimeoutMs: number;
  /** How many times it is tried in all, with as long a rest between two tries. */
  tries: number;
}

export const migrations = table("migrations", {
  owner: column.oneOf<OwnedMigration["owner"]>(),
  name: column.text,
  appliedAt: column.withDefault(column.time),
});
const query = queryBuilder<typeof migrations>();

const DEFAULT_LIMITS: LockLimits = { lockTimeoutMs: 2_000, tries: 15 };
const LOCK_POLL_MS = 50;
const UNDEFINED_TABLE = "42P01";
const LOCK_NOT_AVAILABLE = "55P03";

const COMMENTS = /^(\s|--.*|\/\*[^]*?\*\/)+/;
const CONCURRENT_INDEX = /^create\s+(?:unique\s+)?index\s+concurrently\s+(?:if\s+not\s+exists\s+)?/i;
const INDEX_AND_TABLE = /^("[^"]+"|\S+)\s+on\s+(?:only\s+)?((?:"[^"]+"|[^\s("])+)/i;

/**
 * Applies the fleet's migrations and then the config's, as far as the database lacks them, and resolves with their
 * names. They share one transaction, except that one which is a `create index concurrently` runs alone, between two.
 */
export async function migrate(pool: Pool, ofConfig: NamedMigration[], limits = DEFAULT_LIMITS): Promise<string[]> {
  const applied: string[] = [];
  for (;;) {
    const { names, index, done } = await retryingLocks(limits, () => applyUpToIndex(pool, ofConfig, limits, applied));
    applied.push(...names);
    if (done) return applied;
    if (index && (await buildIndex(pool, index))) applied.push(index.name);
  }
}

/** Stops a role from starting on a database that it cannot reach, or that lacks one of its migrations. */
export async function checkSchema(db: Queryable, ofConfig: NamedMigration[]): Promise<void> {
  const [missing] = await missingMigrations(db, ofConfig).catch((error: unknown) => {
    if (sqlState(error) === UNDEFINED_TABLE) return allMigrations(ofConfig);
    throw unreachableDatabase(error);
  });
  if (missing) throw new SetupError(`The database lacks the migration ${missing.name}: run "taskfleet migrate"`);
}

/** Runs `work` in a transaction, once no other process is migrating. */
export function withMigrationLock<Result>(
  pool: Pool,
  options: Pick<TransactionOptions, "lockTimeoutMs">,
  work: (connection: Queryable) => Promise<Result>,
): Promise<Result> {
  return transaction(pool, { ...options, idleTimeoutMs: 0 }, async (connection) => {
    // A statement that waited for the lock would hold a snapshot, and the index build of the lock's holder waits for
    // every older snapshot to end: a deadlock. So this asks again and again instead.
    const tryLock = "select where pg_try_advisory_xact_lock(hashtextextended('taskfleet.migrate', 0))";
    while (!(await connection.query(tryLock)).rowCount) await sleep(LOCK_POLL_MS);
    return work(connection);
  });
}

export function unreachableDatabase(cause: unknown): SetupError {
  return new SetupError(
    `Cannot use Postgres (${messageOf(cause)}): check DATABASE_URL, and that the server is running`,
    { cause },
  );
}

function applyUpToIndex(
  pool: Pool,
  ofConfig: NamedMigration[],
  { lockTimeoutMs }: LockLimits,
  earlier: string[],
): Promise<{ names: string[]; index?: ConcurrentIndex; done?: true }> {
  return withMigrationLock(pool, { lockTimeoutMs }, async (connection) => {
    await createMigrationTable(connection);
    const db = userDatabase(queryOn(connection), { inTransaction: true }).kysely<unknown>();
    const names: string[] = [];
    for (const missing of await missingMigrations(connection, ofConfig)) {
      const { name, migration } = missing;
      const index = concurrentIndexOf(missing);
      if (index) return { names, index };
      // First, so that a migration which has a COMMIT of its own commits its record too.
      await record(connection, missing);
      const began = await transactionId(connection);
      try {
        await (typeof migration === "string" ? sql.raw(migration).execute(db) : migration.up(db));
      } catch (cause) {
        const undone = earlier.length > 0 ? `nothing after ${earlier.at(-1)} was changed` : "nothing was changed";
        throw new SetupError(`The migration ${name} failed, and ${undone}: ${reasonOf(cause)}`, { cause });
      }
      names.push(name);
      // Such a COMMIT has also let go of the lock, so the rest need a new transaction.
      if ((await transactionId(connection)) !== began) return { names };
    }
    return { names, done: true };
  });
}

async function transactionId(connection: Queryable): Promise<string | undefined> {
  return (await connection.query<{ id: string }>("select pg_current_xact_id()::text as id")).rows[0]?.id;
}

async function retryingLocks<Result>(limits: LockLimits, attempt: () => Promise<Result>): Promise<Result> {
  for (let tried = 1; ; tried++) {
    try {
      return await attempt();
    } catch (error) {
      const wasLocked = error instanceof SetupError && sqlState(error.cause) === LOCK_NOT_AVAILABLE;
      if (!wasLocked || tried >= limits.tries) throw error;
      await sleep(limits.lockTimeoutMs);
    }
  }
}

function reasonOf(error: unknown): string {
  if (sqlState(error) !== LOCK_NOT_AVAILABLE) return messageOf(error);
  return "another transaction keeps one of its tables locked. Find that in pg_stat_activity, end it, and migrate again";
}

interface ConcurrentIndex extends OwnedMigration {
  statement: string;
  index: string;
  table: string;
}

function concurrentIndexOf(owned: OwnedMigration): ConcurrentIndex | undefined {
  const statement = typeof owned.migration === "string" ? owned.migration.replace(COMMENTS, "") : "";
  if (!CONCURRENT_INDEX.test(statement)) return undefined;
  const [, index, table] = INDEX_AND_TABLE.exec(statement.replace(CONCURRENT_INDEX, "")) ?? [];
  if (index && table) return { ...owned, statement, index, table };
  throw new SetupError(
    `The migration ${owned.name} must name its index, so that a build that was cut off can be found`,
  );
}

/**
 * Postgres builds an index concurrently only outside a transaction, so one connection holds the migration lock while
 * another builds. Resolves with false if another process has built it meanwhile.
 */
function buildIndex(pool: Pool, wanted: ConcurrentIndex): Promise<boolean> {
  return withMigrationLock(pool, {}, async (lockHolder) => {
    const recorded = query(pool).selectFrom("migrations").select("name");
    if (await recorded.where("owner", "=", wanted.owner).where("name", "=", wanted.name).executeTakeFirst())
      return false;
    try {
      // A build that was cut off leaves an invalid index behind, or a whole one if only the record is missing.
      const { rows } = await pool.query<{ name: string; valid: boolean }>(
        `select indexrelid::regclass::text as name, indisvalid as valid from pg_index join pg_class on oid = indexrelid
         where relname = (parse_ident($1))[1] and indrelid = to_regclass($2)`,
        [wanted.index, wanted.table],
      );
      const [left] = rows;
      if (left && !left.valid) await pool.query(`drop index concurrently ${left.name}`);
      if (!left?.valid) await pool.query(wanted.statement);
    } catch (cause) {
      const message = `The migration ${wanted.name} failed, and those before it stay applied: ${messageOf(cause)}`;
      throw new SetupError(message, { cause });
    }
    await record(lockHolder, wanted);
    return true;
  });
}

function allMigrations(ofConfig: NamedMigration[]): OwnedMigration[] {
  return [
    ...Object.entries(fleetMigrations).map(([name, migration]) => ({ owner: "fleet" as const, name, migration })),
    ...ofConfig.map((migration) => ({ owner: "config" as const, ...migration })),
  ];
}

async function missingMigrations(db: Queryable, ofConfig: NamedMigration[]): Promise<OwnedMigration[]> {
  const applied = await query(db).selectFrom("migrations").select(["owner", "name"]).execute();
  return allMigrations(ofConfig).filter(
    ({ owner, name }) => !applied.some((row) => row.owner === owner && row.name === name),
  );
}

async function record(db: Queryable, { owner, name }: OwnedMigration): Promise<void> {
  await query(db).insertInto("migrations").values({ owner, name }).execute();
}

async function createMigrationTable(client: Queryable): Promise<void> {
  // CREATE SCHEMA IF NOT EXISTS needs a right on the database even when an administrator has made the schema.
  const { rowCount } = await client.query("select from pg_namespace where nspname = 'taskfleet'");
  if (!rowCount) await client.query("create schema taskfleet");
  await client.query(`create table if not exists taskfleet.migrations (
    owner text not null, name text not null, applied_at timestamptz not null default now(), primary key (owner, name))`);
}
