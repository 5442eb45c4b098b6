import { pruneRegistry, registerConfig, type FleetConfig } from "../../shared/agents/index.ts";
import {
  createUntimedPool,
  migrate,
  queryOn,
  unreachableDatabase,
  userDatabase,
  withMigrationLock,
  type Queryable,
} from "../../shared/db/index.ts";
import { DEFAULT_TENANT } from "../../shared/keys/index.ts";
import { openKnowledge } from "../../shared/knowledge/index.ts";
import { createLog } from "../../shared/log.ts";
import { registerSchedules } from "../../shared/schedules/index.ts";
import { agentsWithOpenTasks, storeRoutines } from "../../shared/tasks/index.ts";
import { registerStandingWebhooks } from "../../shared/webhooks/index.ts";

export interface MigrateOptions {
  sampleData?: boolean;
  /** Not the default, because other configs may serve agents on the same database. */
  prune?: boolean;
  /** The fleet's, for the schedules that name none. Default: UTC. */
  timezone?: string;
}

/** While an index is built, one connection holds the migration lock and another works. */
const CONNECTIONS = 2;

/** What `taskfleet migrate` does: brings the schema up to date, and then records what the config has. */
export async function prepareDatabase(
  databaseUrl: string,
  config: FleetConfig,
  options: MigrateOptions = {},
): Promise<{ applied: string[]; pruned?: string[] }> {
  const pool = createUntimedPool(databaseUrl, createLog("silent"), CONNECTIONS);
  try {
    await pool.query("select").catch((error: unknown) => Promise.reject(unreachableDatabase(error)));
    const applied = await migrate(pool, [storeRoutines, ...config.migrations]);
    // Under the lock, so that processes which start together load the sample data one after the other.
    return await withMigrationLock(pool, {}, async (connection) => {
      await registerConfig(connection, config, { makeDefault: true });
      const pruned = options.prune ? await pruneAgents(connection, config) : undefined;
      await registerStandingWebhooks(connection, config.webhooks, { removeOthers: true });
      if (options.sampleData) await loadSampleData(connection, config);
      const { timezone = "UTC", prune } = options;
      await registerSchedules(connection, config, { timezone, remove: prune ? "all" : "own" });
      return { applied, pruned };
    });
  } finally {
    await pool.end();
  }
}

/** Forgets the agents that the config lacks and that have no open task, and resolves with their names. */
export async function pruneAgents(db: Queryable, config: FleetConfig): Promise<string[]> {
  return pruneRegistry(db, config, await agentsWithOpenTasks(db));
}

async function loadSampleData(connection: Queryable, config: FleetConfig): Promise<void> {
  const db = userDatabase(queryOn(connection), { inTransaction: true });
  const knowledge = openKnowledge({ db, tenant: DEFAULT_TENANT });
  for (const load of config.sampleData) await load(db, { knowledge });
}
