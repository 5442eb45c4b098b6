import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { prepareDatabase } from "../../apps/launcher/prepare-database.ts";
import { startRoles } from "../../apps/launcher/roles.ts";
import { createClient } from "../../sdk/client/index.ts";
import type { Config } from "../../sdk/index.ts";
import { createLog } from "../../shared/log.ts";
import type { Settings } from "../../shared/settings/index.ts";
import { createServices, queryOnce, testSettings, withFleetId } from "./services.ts";

export interface TestFleetOptions {
  settings?: Partial<Settings>;
  /** The worker's. */
  concurrency?: number;
  /** The agents that the worker runs. Default: all. */
  agents?: string[];
  /** SQL to load before the migrations run. */
  dump?: string;
}

export type TestFleet = Awaited<ReturnType<typeof startTestFleet>>;

/** Every role in this process, on a fresh database with the config's sample data. Set TEST_LOG=debug to see logs. */
export async function startTestFleet(config: Config, options: TestFleetOptions = {}) {
  const { concurrency, agents } = options;
  const flat = flattenConfig(config);
  const services = await createServices();
  try {
    const settings = testSettings(services, options.settings);
    if (options.dump) await queryOnce(settings.databaseUrl, options.dump);
    await prepareDatabase(settings.databaseUrl, flat, { sampleData: true });
    const roles = await startRoles({
      settings,
      config: flat,
      log: createLog(process.env.TEST_LOG ?? "silent"),
      roles: { gateway: true, tools: true, worker: { concurrency, agents } },
    });
    const url = roles.gatewayUrl!;
    return {
      url,
      client: createClient({ url }),
      toolsUrl: roles.toolsUrl!,
      workerUrl: roles.workerUrl!,
      settings: await withFleetId(settings),
      services,
      /** Runs one statement on the fleet's database, and gives its rows. */
      query: (text: string, values?: unknown[]) => queryOnce(settings.databaseUrl, text, values),
      /** Leaves Postgres and Redis running, for roles that the test starts. */
      stopRoles: () => roles.stop(),
      stop: () => roles.stop().finally(() => services.stop()),
    };
  } catch (error) {
    await services.stop();
    throw error;
  }
}
