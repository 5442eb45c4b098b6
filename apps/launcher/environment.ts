// What the command needs before it knows its job. It loads no server code, so that client commands start quickly.
import { resolve } from "node:path";
import { loadEnvFile, readConfigSetting, type Environment } from "../../shared/settings/index.ts";
import { findConfigFile, isFile, isLangGraphFile } from "./config/find-config.ts";
import { envFileOf, loadAppEnv } from "./config/langgraph-file.ts";

export { loadEnvFile, readClientSettings, type Environment } from "../../shared/settings/index.ts";
export { SetupError } from "../../shared/errors.ts";

/** What is already set wins, then the `env` of a langgraph.json that serves as the config, and then `.env`. */
export function loadEnvironment(environment: Environment): void {
  const appFile = findAppFile(environment);
  if (appFile !== undefined) loadAppEnv(appFile, environment);
  loadEnvFile(".env", environment);
}

/** The files that `loadEnvironment` reads, whether or not they exist. */
export function environmentFiles(environment: Environment): string[] {
  const appFile = findAppFile(environment);
  return [".env", appFile, appFile && envFileOf(appFile)].flatMap((file) => (file ? resolve(file) : []));
}

function findAppFile(environment: Environment): string | undefined {
  const withDotEnv = { ...environment };
  loadEnvFile(".env", withDotEnv);
  // A name that is wrong is for the commands that need the config to report.
  const file = readConfigSetting(withDotEnv) ?? findConfigFile(undefined);
  return file !== undefined && isLangGraphFile(file) && isFile(file) ? file : undefined;
}
