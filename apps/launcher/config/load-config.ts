import type { FleetConfig } from "../../../shared/agents/index.ts";
import { SetupError } from "../../../shared/errors.ts";
import { VERSION } from "../../../shared/version.ts";
import { isLangGraphFile } from "./find-config.ts";
import { flattenConfig } from "./flatten-config.ts";
import { hashBuild } from "./hash-build.ts";
import { importProjectFile, projectFiles } from "./import-project.ts";
import { loadLangGraphApp } from "./langgraph-app.ts";

export async function loadConfig(file: string | undefined): Promise<FleetConfig> {
  if (file === undefined)
    return flattenConfig((await import("../../../bundled/index.ts")).bundledConfig, "bundled config", VERSION);

  const config = isLangGraphFile(file) ? await loadLangGraphApp(file) : await importConfig(file);
  return flattenConfig(config, file, await hashBuild(await projectFiles()));
}

async function importConfig(file: string): Promise<unknown> {
  const exported = await importProjectFile(file);
  if ("default" in exported) return exported.default;
  throw new SetupError(`${file} has no default export. End it with: export default defineConfig({ agents: [...] });`);
}
