import type { Agent } from "../../sdk/index.ts";
import { allVersions, type FleetConfig } from "../../shared/agents/index.ts";
import { SetupError } from "../../shared/errors.ts";
import { readSettings, type Environment, type GivenSettings, type ModelSettings } from "../../shared/settings/index.ts";
import { chooseProvider } from "../../workers/agent/models/providers/choose-provider.ts";
import { findConfigFile, isLangGraphFile } from "./config/find-config.ts";
import { loadConfig } from "./config/load-config.ts";

export { readSettings };

/** Everything that can be checked before a server is touched. */
export interface Plan {
  given: GivenSettings;
  config: FleetConfig;
  /** The models of the agents that this process will run. */
  models: string[];
}

/** `agents` names those that this process will run, so that it needs no other agent's model key. Default: all. */
export async function readPlan(environment: Environment, agents?: string[]): Promise<Plan> {
  const given = readSettings(environment);
  const file = findConfigFile(given.configFile);
  const config = await loadConfig(file);
  const names = config.agents.map(({ name }) => name);
  const unknown = agents?.find((name) => !names.includes(name));
  if (unknown !== undefined) {
    throw new SetupError(`--agents names the unknown agent "${unknown}". The agents are ${names.join(", ")}.`);
  }
  const running = allVersions(config).filter(({ name }) => agents?.includes(name) ?? true);
  // The graphs of a LangGraph app build their own models.
  return { given, config, models: file && isLangGraphFile(file) ? [] : checkModels(running, given.model) };
}

/** The names of the models that these agents use. An unknown model or a missing key is a SetupError. */
export function checkModels(agents: Agent[], settings: ModelSettings): string[] {
  const names = agents.map(({ name, model = settings.name, fallbackModel }) => {
    if (fallbackModel) chooseProvider(name, fallbackModel, settings);
    const provider = chooseProvider(name, model, settings);
    return provider === "offline" ? provider : provider.name;
  });
  return [...new Set(names)];
}
