import type { OtherDatabase } from "../../../sdk/index.ts";
import { givenUrl, type FleetConfig } from "../../../shared/agents/index.ts";
import { createUntimedPool, queryOn, transaction, userDatabase, type Pool } from "../../../shared/db/index.ts";
import { messageOf, SetupError } from "../../../shared/errors.ts";
import { createLog } from "../../../shared/log.ts";

// A stand-in is a database on a local Postgres that takes the place of one that tools name, in a test or a first run.

const nameOf = ({ name }: OtherDatabase): string => `stand_in_${name}`;

export function standInUrl(localUrl: string, database: OtherDatabase): string {
  return new URL(nameOf(database), localUrl).href;
}

/** Those that have no URL here, and say how to make a stand-in. */
export async function lackingUrls({ databases }: FleetConfig): Promise<OtherDatabase[]> {
  const urls = await Promise.all(databases.map(async (each) => each.standIn === undefined || givenUrl(each)));
  return databases.filter((_database, index) => urls[index] === undefined);
}

/** The config, with each of `replaced` pointing at its stand-in. */
export function withStandIns(config: FleetConfig, localUrl: string, replaced: OtherDatabase[]): FleetConfig {
  const databases = config.databases.map((database) =>
    replaced.includes(database) ? { ...database, url: standInUrl(localUrl, database) } : database,
  );
  return { ...config, databases };
}

/** Creates each one that is missing, and runs its `standIn`. */
export async function prepareStandIns(localUrl: string, databases: OtherDatabase[]): Promise<void> {
  for (const database of databases) {
    await withPool(localUrl, async (local) => {
      const { rowCount } = await local.query("select from pg_database where datname = $1", [nameOf(database)]);
      if (rowCount === 0) await local.query(`create database "${nameOf(database)}"`);
    });
    await withPool(standInUrl(localUrl, database), (pool) => fill(pool, database));
  }
}

async function fill(pool: Pool, { name, standIn }: OtherDatabase): Promise<void> {
  try {
    await transaction(pool, { idleTimeoutMs: 0 }, async (connection) => {
      const db = userDatabase(queryOn(connection), { inTransaction: true });
      await (typeof standIn === "string" ? db.query(standIn) : standIn?.(db));
    });
  } catch (cause) {
    const advice = "It runs at each start, so it must be safe to repeat";
    throw new SetupError(`The standIn of the database "${name}" failed: ${messageOf(cause)}. ${advice}.`, { cause });
  }
}

function withPool(url: string, use: (pool: Pool) => Promise<void>): Promise<void> {
  const pool = createUntimedPool(url, createLog("silent"), 1);
  return use(pool).finally(() => pool.end());
}
