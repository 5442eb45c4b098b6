import { createHash, randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { sql } from "kysely";
import { anyOf, sqlState, type Queryable } from "../db/index.ts";
import type { Log } from "../log.ts";
import { checkRedis, forFleet, listPresentWorkers } from "../queue/index.ts";
import { query } from "./tables.ts";

// A fleet is one database, and its id keeps it apart from the others that use the same Redis. A stored id would be
// copied with the data, so it also depends on which server and which database this is. A failover changes neither.

const INSUFFICIENT_PRIVILEGE = "42501";
/** After a failover, this is how long the workers have to reach the new primary. */
const PATIENCE_MS = 15_000;
const POLL_MS = 100;

/** The fleet's `redisUrl`, which names its id. Every connection is made from it. */
export async function fleetRedisUrl(db: Queryable, redisUrl: string): Promise<string> {
  return forFleet(redisUrl, (await readIdentity(db)).id);
}

/**
 * The same, for a role that is starting, which it stops if Redis cannot be used. A copy of the server's own files, such
 * as a snapshot, has the id of its original. That shows when workers are connected to Redis under the id, and none of
 * them is heard in this database. The copy then takes a new id for good.
 */
export async function joinFleet(db: Queryable, redisUrl: string, log: Log): Promise<string> {
  const { id, seed } = await readIdentity(db);
  const url = forFleet(redisUrl, id);
  const isTaken = await checkRedis(url, log, async (redis) => {
    for (const giveUpAt = performance.now() + PATIENCE_MS; performance.now() < giveUpAt; await sleep(POLL_MS)) {
      const present = await listPresentWorkers(redis).catch(() => []);
      if (present.length === 0 || (await isAnyHeardHere(db, present))) return false;
    }
    return true;
  });
  if (isTaken) {
    log.warn("another fleet has this one's id in Redis, so this database is a copy of that one's; taking a new id");
    // Of the roles that start together, one changes it.
    await query(db).updateTable("identity").set({ seed: randomUUID() }).where("seed", "=", seed).execute();
  }
  return fleetRedisUrl(db, redisUrl);
}

/** Tells one fleet from another, and unlike the id stays the same when the fleet is restored from a dump. */
export async function readFleetSeed(db: Queryable): Promise<string> {
  return (await query(db).selectFrom("identity").select("seed").executeTakeFirstOrThrow()).seed;
}

async function readIdentity(db: Queryable): Promise<{ id: string; seed: string }> {
  const { seed, database } = await query(db)
    .selectFrom("identity")
    .select([
      "seed",
      sql<string>`(select oid::text from pg_database where datname = current_database())`.as("database"),
    ])
    .executeTakeFirstOrThrow();
  const id = createHash("sha256").update(`${seed}/${await readServerId(db)}/${database}`);
  return { id: id.digest("hex").slice(0, 16), seed };
}

/** What `initdb` chose, and standbys share. Where it is hidden, `joinFleet` still tells a copy from its original. */
async function readServerId(db: Queryable): Promise<string | undefined> {
  try {
    return (await db.query<{ id: string }>("select system_identifier::text as id from pg_control_system()")).rows[0]
      ?.id;
  } catch (error) {
    if (sqlState(error) === INSUFFICIENT_PRIVILEGE) return undefined;
    throw error;
  }
}

/** A heartbeat from before this server started, or was promoted, may have been sent to the original. */
async function isAnyHeardHere(db: Queryable, workerIds: string[]): Promise<boolean> {
  const heard = await query(db)
    .selectFrom("workers")
    .select("id")
    .where("id", "=", anyOf(workerIds))
    .where("heardAt", ">", sql<string>`greatest(pg_postmaster_start_time(), pg_last_xact_replay_timestamp())`)
    .executeTakeFirst();
  return heard !== undefined;
}
