import { Console } from "node:console";
import { launchFleet, launchRole, launchStdioTools, migrateDatabase } from "../launcher/launch.ts";
import { readPlan } from "../launcher/plan.ts";
import { banner } from "./banner.ts";
import { serve } from "./serve.ts";

export function startCommand(): Promise<never> {
  return serve(async () => {
    const plan = await readPlan(process.env);
    const fleet = await launchFleet(plan);
    console.log(banner(plan, fleet));
    return fleet;
  });
}

export function gatewayCommand(): Promise<never> {
  return serve(async () => {
    const gateway = await launchRole(process.env, { gateway: true });
    console.log(`The gateway is ready at ${gateway.gatewayUrl}`);
    return gateway;
  });
}

export function workerCommand(options: { agents?: string[]; concurrency?: number }): Promise<never> {
  return serve(async () => {
    const worker = await launchRole(process.env, { worker: options });
    console.log(`The worker is ready to run ${options.agents?.join(", ") ?? "every agent in the config"}`);
    console.log(`Its health is at ${worker.workerUrl}/health`);
    return worker;
  });
}

export function toolsCommand(): Promise<never> {
  return serve(async () => {
    const tools = await launchRole(process.env, { tools: true });
    console.log(`The tool service is ready at ${tools.toolsUrl}`);
    return tools;
  });
}

export function stdioToolsCommand(): Promise<never> {
  // Stdout carries MCP, which a console.log in the project's code would corrupt.
  globalThis.console = new Console(process.stderr);
  return serve(() => launchStdioTools(process.env));
}

export async function migrateCommand(options: { sampleData?: boolean }): Promise<never> {
  const { applied } = await migrateDatabase(process.env, options);
  for (const name of applied) console.log(`Applied ${name}`);
  console.log(`The database is up to date${options.sampleData ? ", with sample data" : ""}.`);
  // The project's own code may have left a timer or a connection open.
  process.exit(0);
}
