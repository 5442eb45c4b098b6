import { existsSync, statSync } from "node:fs";
import { resolve } from "node:path";
import { SetupError } from "../../../shared/errors.ts";

export const CONFIG_NAMES = [
  "taskfleet.config.ts",
  "taskfleet.config.mts",
  "taskfleet.config.js",
  "taskfleet.config.mjs",
];
export const LANGGRAPH_FILE = "langgraph.json";

/** The file that was named, else the one in this folder. Undefined means the bundled config. */
export function findConfigFile(named: string | undefined): string | undefined {
  if (named === undefined) return [...CONFIG_NAMES, LANGGRAPH_FILE].find((name) => existsSync(name));
  if (isFile(named)) return named;
  throw new SetupError(`There is no config file at ${resolve(named)}. Correct TASKFLEET_CONFIG, or unset it.`);
}

/** LangGraph's command lets the file have any name. */
export function isLangGraphFile(configFile: string): boolean {
  return /\.json$/i.test(configFile);
}

export function isFile(path: string): boolean {
  try {
    return statSync(path).isFile();
  } catch {
    return false;
  }
}
