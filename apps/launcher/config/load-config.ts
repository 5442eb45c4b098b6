import { existsSync, realpathSync, statSync } from "node:fs";
import { register } from "node:module";
import { extname, relative, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { MessageChannel, receiveMessageOnPort } from "node:worker_threads";
import type { FleetConfig } from "../../../shared/agents/index.ts";
import { SetupError } from "../../../shared/errors.ts";
import { VERSION } from "../../../shared/version.ts";
import { flattenConfig } from "./flatten-config.ts";
import { hashBuild } from "./hash-build.ts";

export const CONFIG_NAMES = [
  "taskfleet.config.ts",
  "taskfleet.config.mts",
  "taskfleet.config.js",
  "taskfleet.config.mjs",
];

/** The file that was named, else the one in this folder. Undefined means the bundled config. */
export function findConfigFile(named: string | undefined): string | undefined {
  if (named === undefined) return CONFIG_NAMES.find((name) => existsSync(name));
  if (statSync(named, { throwIfNoEntry: false })?.isFile()) return named;
  throw new SetupError(`There is no config file at ${resolve(named)}. Correct TASKFLEET_CONFIG, or unset it.`);
}

export async function loadConfig(file: string | undefined): Promise<FleetConfig> {
  if (file === undefined)
    return flattenConfig((await import("../../../bundled/index.ts")).bundledConfig, "bundled config", VERSION);

  const { exported, files } = await importTypeScript(file);
  if (typeof exported === "object" && exported !== null && "default" in exported)
    return flattenConfig(exported.default, file, await hashBuild(file, files));
  throw new SetupError(`${file} has no default export. End it with: export default defineConfig({ agents: [...] });`);
}

/** Also gives the project's files that the import loaded. */
async function importTypeScript(file: string): Promise<{ exported: unknown; files: string[] }> {
  const configUrl = pathToFileURL(realpathSync(file)).href;
  const { port1: reports, port2: port } = new MessageChannel();
  // Ours goes first, so that tsx takes a file's format from it.
  register(`./resolve-hook${extname(import.meta.url)}`, import.meta.url, {
    data: { configUrl, port },
    transferList: [port],
  });
  (await import("tsx/esm/api")).register();
  try {
    const exported: unknown = await import(configUrl);
    const urls = new Set([configUrl]);
    for (let report; (report = receiveMessageOnPort(reports));) urls.add(String(report.message));
    return { exported, files: Array.from(urls, (url) => fileURLToPath(url)) };
  } catch (cause) {
    throw new SetupError(explain(cause, file), { cause });
  } finally {
    reports.close();
  }
}

/** Gives `file:line:column: problem`, at the place in the project's own code that is nearest to the failure. */
function explain(error: unknown, configFile: string): string {
  if (!(error instanceof Error)) return `${configFile} threw ${String(error)}`;
  const syntax = /^(.+?)(:\d+:\d+): ERROR: (.+)$/m.exec(error.message);
  if (syntax) return `${relative(".", syntax[1] ?? "")}${syntax[2]}: ${syntax[3]}`;

  const frames = [...(error.stack ?? "").matchAll(/(?:^|\(|at (?:async )?)((?:file:\/\/)?\/.+?)((?::\d+){1,2})\)?$/gm)];
  const own = frames.find(([, path = ""]) => !path.includes("/node_modules/") && !path.includes("/dist/"));
  const [, path = configFile, position = ""] = own ?? [];
  const hint = error.message.startsWith("Cannot find package") ? ". Install it with npm." : "";
  return `${relative(".", path.startsWith("file:") ? fileURLToPath(path) : path)}${position}: ${error.message}${hint}`;
}
