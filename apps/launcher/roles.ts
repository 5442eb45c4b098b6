import type { Agent } from "../../sdk/index.ts";
import { allVersions, codeOf, joinFleet, registerConfig, type FleetConfig } from "../../shared/agents/index.ts";
import { createCommons, openBackend, type Commons } from "../../shared/backend.ts";
import { checkSchema, createPool, transaction } from "../../shared/db/index.ts";
import { httpUrl } from "../../shared/http/index.ts";
import { readOriginalSecret, readToolsToken } from "../../shared/keys/index.ts";
import type { Log } from "../../shared/log.ts";
import { openTelemetry, type Telemetry } from "../../shared/observability/index.ts";
import { registerSchedules } from "../../shared/schedules/index.ts";
import type { Settings } from "../../shared/settings/index.ts";
import { storeRoutines } from "../../shared/tasks/index.ts";
import type { LocalExchange } from "../../shared/tools/index.ts";
import { isOriginalSecretInUse, registerStandingWebhooks } from "../../shared/webhooks/index.ts";
import type { ToolService } from "../tools/server/tool-service.ts";
import { pruneAgents } from "./prepare-database.ts";

export interface RoleOptions {
  settings: Settings;
  config: FleetConfig;
  log: Log;
  roles: { gateway?: boolean; tools?: boolean; worker?: WorkerChoice };
}

interface WorkerChoice {
  /** Default: all of the config's. */
  agents?: string[];
  concurrency?: number;
  /** Whether to forget the agents that the config no longer has. */
  prunes?: boolean;
}

interface Stoppable {
  stop(): Promise<void>;
}

interface Role extends Stoppable {
  url: string;
}

// Each role is imported only if it is wanted, since LangGraph alone takes a while.
const importGateway = () => import("../gateway/gateway.ts");
const importTools = () => import("../tools/server/tool-service.ts");
const importWorker = () =>
  Promise.all([
    import("../../workers/agent/process/worker.ts"),
    import("../../workers/maintenance/maintenance.ts"),
    import("../../workers/webhooks/sender.ts"),
    import("../../workers/agent/process/listener.ts"),
  ]);

export async function importRoles({ gateway, tools, worker }: RoleOptions["roles"]): Promise<void> {
  await Promise.all([gateway && importGateway(), tools && importTools(), worker && importWorker()]);
}

/** The one place where roles are wired. */
export async function startRoles(
  given: RoleOptions,
): Promise<Stoppable & { gatewayUrl?: string; toolsUrl?: string; workerUrl?: string }> {
  const options = { ...given, settings: await checkServices(given) };
  const { settings, config, log, roles } = options;
  const names = (["gateway", "worker", "tools"] as const).filter((role) => roles[role]);
  const telemetry = await openTelemetry(settings, log, {
    service: names.length === 1 ? `taskfleet-${names[0]}` : "taskfleet",
    hasGateway: roles.gateway === true,
    agents: roles.worker ? chosen(config.agents, roles.worker.agents).map(({ name }) => name) : [],
  });
  const commons = createCommons();
  const started: { gateway?: Role; tools?: ToolService; worker?: Role } = {};
  let stopping: Promise<void> | undefined;

  // The worker goes first: its last runs need the tool service, and their callers the gateway.
  async function stopAll(): Promise<void> {
    await started.worker?.stop();
    await Promise.all([started.gateway?.stop(), started.tools?.stop()]);
    await telemetry.stop();
  }

  try {
    if (roles.gateway)
      started.gateway = await (await importGateway()).startGateway(settings, log, { telemetry, commons });
    if (roles.tools) {
      started.tools = await (await importTools()).startToolService(settings, config, log, telemetry);
    }
    const toolService =
      settings.toolsUrl ?? started.tools?.exchange ?? `${httpUrl("127.0.0.1", settings.toolsPort)}/mcp`;
    if (roles.worker) started.worker = await startWorker(options, roles.worker, toolService, { telemetry, commons });
  } catch (error) {
    await stopAll();
    throw error;
  }
  return {
    gatewayUrl: started.gateway?.url,
    toolsUrl: started.tools?.url,
    workerUrl: started.worker?.url,
    stop: () => (stopping ??= stopAll()),
  };
}

export async function startStdioTools(options: Omit<RoleOptions, "roles">) {
  const settings = await checkServices(options);
  return (await import("../tools/server/stdio-service.ts")).startStdioService(settings, options.config, options.log);
}

/** Resolves with the settings, completed by what the database holds. */
async function checkServices({ settings, config, log }: Omit<RoleOptions, "roles">): Promise<Settings> {
  const db = createPool(settings.databaseUrl, log, 1);
  try {
    await checkSchema(db, [storeRoutines, ...config.migrations]);
    const redisUrl = await joinFleet(db, settings.redisUrl, log);
    return { ...settings, redisUrl, toolsToken: settings.toolsToken ?? (await readToolsToken(db)) };
  } finally {
    await db.end();
  }
}

async function startWorker(
  { settings, config, log, roles }: RoleOptions,
  choice: WorkerChoice,
  toolService: string | LocalExchange,
  { telemetry, commons }: { telemetry: Telemetry; commons: Commons },
): Promise<Role> {
  const agents = chosen(config.agents, choice.agents);
  const versions = chosen(allVersions(config), choice.agents);
  const build = settings.buildId ?? config.build;
  const [{ startAgentWorker }, { startMaintenance }, { startWebhookSender }, { startWorkerListener }] =
    await importWorker();
  // A worker waits for Postgres however long it is away: giving up would only lose what its runs have done.
  const backend = await openBackend(settings, log, { outageTimeoutMs: Infinity, telemetry, commons });
  const listener = await startWorkerListener(settings, backend, telemetry).catch(async (error: unknown) => {
    await backend.close();
    throw error;
  });
  try {
    const tools = config.tools.filter((tool) => versions.some((agent) => agent.tools?.includes(tool)));
    // A worker beside a gateway is a `start`, whose config is the whole fleet's.
    const isWholeFleet = roles.gateway === true;
    await registerConfig(backend.db, { agents, tools }, { makeDefault: isWholeFleet && !choice.agents });
    if (choice.prunes) await pruneAgents(backend.db, config);
    await registerStandingWebhooks(backend.db, config.webhooks, { removeOthers: isWholeFleet });
    const schedules = config.schedules.filter(({ agent }) => choice.agents?.includes(agent) ?? true);
    const remove = choice.prunes ? "all" : isWholeFleet && !choice.agents ? "own" : "none";
    await transaction(backend.db, {}, (connection) =>
      registerSchedules(connection, { ...config, schedules }, { timezone: settings.timezone, remove }),
    );
    const webhookSecret = await readOriginalSecret(backend.db, settings.webhookSecret);
    if (settings.webhookSecret !== undefined && !(await isOriginalSecretInUse(backend.db))) {
      log.warn(
        'TASKFLEET_WEBHOOK_SECRET is no longer any tenant\'s secret: "taskfleet webhook-secret show" gives yours',
      );
    }
    const worker = await startAgentWorker(settings, log, backend, {
      agents: versions,
      build,
      concurrency: choice.concurrency,
      toolService,
      storeOptions: config.store,
    });
    const maintenance = startMaintenance(
      settings,
      log,
      backend,
      versions.map((agent) => codeOf(agent, build)),
    );
    const sender = startWebhookSender(settings, log, webhookSecret, telemetry);
    return {
      url: listener.url,
      async stop() {
        listener.beginDrain();
        const maintained = maintenance.stop();
        await worker.stop();
        // A pass that is waiting for Postgres ends only when the store refuses it.
        await Promise.all([backend.close(), maintained, sender.stop(), listener.stop()]);
      },
    };
  } catch (error) {
    await Promise.all([backend.close(), listener.stop()]);
    throw error;
  }
}

function chosen(agents: Agent[], names: string[] | undefined): Agent[] {
  return agents.filter(({ name }) => names?.includes(name) ?? true);
}
