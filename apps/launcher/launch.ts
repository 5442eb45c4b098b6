import type { FleetConfig } from "../../shared/agents/index.ts";
import { checkSchema, createPool, type Pool } from "../../shared/db/index.ts";
import { SetupError } from "../../shared/errors.ts";
import { createLog } from "../../shared/log.ts";
import { readSettings, type Environment, type GivenSettings, type Settings } from "../../shared/settings/index.ts";
import { findConfigFile, isFile, isLangGraphFile } from "./config/find-config.ts";
import { readLangGraphFile } from "./config/langgraph-file.ts";
import { readPlan, type Plan } from "./plan.ts";
import { prepareDatabase, type MigrateOptions } from "./prepare-database.ts";
import { importRoles, startRoles, startStdioTools } from "./roles.ts";
import {
  joinLocalServices,
  joinOrStartLocalServices,
  startLocalServices,
  type LocalServices,
  type ServiceAddresses,
} from "./services/local-services.ts";
import { lackingUrls, prepareStandIns, withStandIns } from "./services/stand-ins.ts";

export type { MigrateOptions };

type Roles = Parameters<typeof startRoles>[0]["roles"];
export type RunningRoles = Awaited<ReturnType<typeof startRoles>>;

/** A gateway knows the agents from the database alone, and runs none of the project's code. */
const noConfig: FleetConfig = {
  agents: [],
  olderVersions: [],
  build: "",
  tools: [],
  databases: [],
  migrations: [],
  sampleData: [],
  webhooks: [],
  schedules: [],
};

const everyRole: Roles = { gateway: true, tools: true, worker: {} };

/** The plan of a process that will run these roles. */
export async function planRoles(environment: Environment, roles: Roles = everyRole): Promise<Plan> {
  // A bad setting is reported at once.
  readSettings(environment);
  // Loading a config installs module hooks, which double the time of every later import.
  await importRoles(roles);
  return readPlan(environment, roles.worker ? roles.worker.agents : []);
}

function planGateway(environment: Environment): Omit<Plan, "models"> {
  const given = readSettings(environment);
  const file = given.configFile ?? findConfigFile(undefined);
  // The gateway is what an app's `auth` should guard, so it is refused here too.
  if (file !== undefined && isLangGraphFile(file) && isFile(file)) readLangGraphFile(file);
  return { given, config: noConfig };
}

/** Starts the servers whose URLs were not given. Undefined if both were. */
export async function startMissingServices(given: GivenSettings): Promise<LocalServices | undefined> {
  return given.databaseUrl && given.redisUrl ? undefined : startLocalServices({ ...given, detached: true });
}

/** Migrates a local Postgres, and loads the sample data. A database that was given is left to `taskfleet migrate`. */
export async function prepareLocalDatabase({ given, config }: Plan, local: ServiceAddresses | undefined) {
  if (!local || given.databaseUrl) return;
  await prepareDatabase(local.databaseUrl, config, { sampleData: true, timezone: given.timezone });
  await prepareStandIns(local.databaseUrl, await lackingUrls(config));
}

/** The config for a tool service. On a local Postgres, a stand-in takes the place of each database that lacks its URL. */
async function servedConfig({ given, config }: Omit<Plan, "models">, local: ServiceAddresses | undefined) {
  if (!local || given.databaseUrl) return config;
  const lacking = await lackingUrls(config);
  const log = createLog(given.logLevel);
  for (const { name } of lacking) log.warn(`the database "${name}" has no url, so a local stand-in takes its place`);
  return withStandIns(config, local.databaseUrl, lacking);
}

export async function startEveryRole(plan: Plan, local: ServiceAddresses | undefined): Promise<RunningRoles> {
  const { given } = plan;
  const config = await servedConfig(plan, local);
  // A local database is this project's alone.
  const roles = { ...everyRole, worker: { prunes: !given.databaseUrl } };
  return startRoles({ settings: withServices(given, local), config, log: createLog(given.logLevel), roles });
}

/** Every role in this process, on local services where a URL is missing. */
export async function launchFleet(plan: Plan): Promise<RunningRoles> {
  const local = await startMissingServices(plan.given);
  try {
    await prepareLocalDatabase(plan, local);
    const roles = await startEveryRole(plan, local);
    await local?.publish(roles.toolsUrl);
    return { ...roles, stop: () => roles.stop().finally(() => local?.stop()) };
  } catch (error) {
    await local?.stop();
    throw error;
  }
}

/** One role. Where a URL is missing, it joins the `start` that is running on the data folder. */
export async function launchRole(environment: Environment, roles: Roles): Promise<RunningRoles> {
  const plan = roles.gateway ? planGateway(environment) : await planRoles(environment, roles);
  const { given } = plan;
  const local = given.databaseUrl && given.redisUrl ? undefined : await joinLocalServices(given.dataDir);
  const config = roles.tools ? await servedConfig(plan, local) : plan.config;
  return startRoles({ settings: withServices(given, local), config, log: createLog(given.logLevel), roles });
}

/** The tools on stdin and stdout. Where a URL is missing, it joins the local services, or else starts them. */
export async function launchStdioTools(environment: Environment) {
  const plan = await readPlan(environment, []);
  const { given } = plan;
  const local =
    given.databaseUrl && given.redisUrl ? undefined : await joinOrStartLocalServices({ ...given, detached: true });
  const own = local?.own;
  try {
    await prepareLocalDatabase(plan, own);
    await own?.publish(undefined);
    const settings = withServices(given, local);
    const config = await servedConfig(plan, local);
    const tools = await startStdioTools({ settings, config, log: createLog(given.logLevel) });
    return { ...tools, stop: () => tools.stop().finally(() => own?.stop()) };
  } catch (error) {
    await own?.stop();
    throw error;
  }
}

/** Migrates the given database, else that of the running `start`, else the data folder's. */
export async function migrateDatabase(environment: Environment, flags: MigrateOptions) {
  const { given, config } = await readPlan(environment, []);
  const options = { ...flags, timezone: given.timezone };
  if (given.databaseUrl) return prepareDatabase(given.databaseUrl, config, options);
  const { databaseUrl, own } = await joinOrStartLocalServices(given);
  return prepareDatabase(databaseUrl, config, options).finally(() => own?.stop());
}

/** Runs `use` on the given database, else that of the running `start`, else the data folder's, which it migrates. */
export async function withDatabase<Result>(environment: Environment, use: (db: Pool) => Promise<Result>) {
  const given = readSettings(environment);
  async function useAt(url: string): Promise<Result> {
    const db = createPool(url, createLog(given.logLevel), 1);
    return checkSchema(db, [])
      .then(() => use(db))
      .finally(() => db.end());
  }
  if (given.databaseUrl) return useAt(given.databaseUrl);
  const { databaseUrl, own } = await joinOrStartLocalServices(given);
  try {
    if (own) await prepareLocalDatabase(await readPlan(environment, []), own);
    return await useAt(databaseUrl);
  } finally {
    await own?.stop();
  }
}

function withServices(given: GivenSettings, local: ServiceAddresses | undefined): Settings {
  const databaseUrl = given.databaseUrl ?? local?.databaseUrl;
  const redisUrl = given.redisUrl ?? local?.redisUrl;
  if (!databaseUrl || !redisUrl) {
    const missing = [!databaseUrl && "DATABASE_URL", !redisUrl && "REDIS_URL"].filter(Boolean).join(" and ");
    throw new SetupError(`Nothing is running on ${given.dataDir} to join. Run "taskfleet start", or set ${missing}.`);
  }
  const toolsToken = given.toolsToken ?? local?.toolsToken;
  return { ...given, databaseUrl, redisUrl, toolsToken, toolsUrl: given.toolsUrl ?? local?.toolsUrl };
}
