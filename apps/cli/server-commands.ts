import { Console } from "node:console";
import {
  launchFleet,
  launchRole,
  launchStdioTools,
  migrateDatabase,
  planRoles,
  type MigrateOptions,
} from "../launcher/launch.ts";
import type { Plan } from "../launcher/plan.ts";
import type { Ready } from "../launcher/role-process.ts";
import { printJson, shellWord, type Output } from "./client/print.ts";
import { serve } from "./serve.ts";

export function startCommand({ json }: Output): Promise<never> {
  return serve(async () => {
    const plan = await planRoles(process.env);
    const fleet = await launchFleet(plan);
    console.log(json ? addresses(fleet) : banner(plan, fleet));
    return fleet;
  });
}

export function gatewayCommand({ json }: Output): Promise<never> {
  return serve(async () => {
    const gateway = await launchRole(process.env, { gateway: true });
    console.log(json ? addresses(gateway) : `The gateway is ready at ${gateway.gatewayUrl}`);
    return gateway;
  }, "holding");
}

export function workerCommand({
  json,
  ...options
}: Output & { agents?: string[]; concurrency?: number }): Promise<never> {
  return serve(async () => {
    const worker = await launchRole(process.env, { worker: options });
    const agents = options.agents?.join(", ") ?? "every agent in the config";
    const inWords = `The worker is ready to run ${agents}\nIts health is at ${worker.workerUrl}/health`;
    console.log(json ? addresses(worker) : inWords);
    return worker;
  });
}

export function toolsCommand({ json }: Output): Promise<never> {
  return serve(async () => {
    const tools = await launchRole(process.env, { tools: true });
    console.log(json ? addresses(tools) : `The tool service is ready at ${tools.toolsUrl}`);
    return tools;
  });
}

export function stdioToolsCommand(): Promise<never> {
  // Stdout carries MCP, which a console.log in the project's code would corrupt.
  globalThis.console = new Console(process.stderr);
  return serve(() => launchStdioTools(process.env));
}

export async function migrateCommand({ json, ...options }: Output & MigrateOptions): Promise<never> {
  const { applied, pruned } = await migrateDatabase(process.env, options);
  const forgotten = (pruned ?? []).map((name) => `Forgot the agent ${name}`);
  const upToDate = `The database is up to date${options.sampleData ? ", with sample data" : ""}.`;
  if (json) printJson({ applied, pruned });
  else console.log([...applied.map((name) => `Applied ${name}`), ...forgotten, upToDate].join("\n"));
  // The project's own code may have left a timer or a connection open.
  process.exit(0);
}

function addresses({ gatewayUrl, toolsUrl, workerUrl }: Ready): string {
  return JSON.stringify({ gatewayUrl, toolsUrl, workerUrl });
}

/** The end of `start`'s output: the addresses, the model in use and a request to try. */
export function banner({ given, config, models }: Plan, { gatewayUrl, toolsUrl }: Ready): string {
  const [first, ...others] = config.agents;
  const onlyOffline = models.length === 1 && models[0] === "offline";
  const rows = {
    Gateway: gatewayUrl,
    Console: gatewayUrl && `${gatewayUrl}/`,
    "API docs": `${gatewayUrl}/docs`,
    Queues: `${gatewayUrl}/queues`,
    "MCP tools": toolsUrl,
    Data: given.databaseUrl && given.redisUrl ? undefined : given.dataDir,
    Agents: first && [`${first.name} (default)`, ...others.map(({ name }) => name)].join(", "),
    Model: onlyOffline ? "offline (simple rules; set TASKFLEET_MODEL to use a language model)" : models.join(", "),
  };
  const table = Object.entries(rows).flatMap(([name, value]) => (value ? [`  ${name.padEnd(11)}${value}`] : []));

  const body = JSON.stringify({ text: first?.examples?.[0] ?? "Hello", wait: true });
  const hasKeys = given.auth === "keys";
  const curl = hasKeys ? 'curl -s -H "authorization: Bearer $TASKFLEET_API_KEY"' : "curl -s";
  const makeKey = hasKeys
    ? ["  export TASKFLEET_API_KEY=$(npx taskfleet keys create --scopes tasks,approve,admin,deployment)"]
    : [];
  const request = first
    ? `${curl} ${shellWord(`${gatewayUrl}/api/tasks`)} -H 'content-type: application/json' -d ${shellWord(body)}`
    : `${curl} ${shellWord(new URL("/tools/list", toolsUrl).href)}`;
  return ["", "Taskfleet is ready.", "", ...table, "", "Try it:", "", ...makeKey, `  ${request}`, ""].join("\n");
}
