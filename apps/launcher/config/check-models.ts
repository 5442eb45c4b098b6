import type { Agent } from "../../../sdk/index.ts";
import type { ModelSettings } from "../../../shared/settings/settings.ts";
import { chooseProvider } from "../../../workers/agent/models/providers/choose-provider.ts";

/** The names of the models that these agents use. An unknown model or a missing key is a SetupError. */
export function checkModels(agents: Agent[], settings: ModelSettings): string[] {
  const names = agents.map(({ name, model = settings.name, fallbackModel }) => {
    if (fallbackModel) chooseProvider(name, fallbackModel, settings);
    const provider = chooseProvider(name, model, settings);
    return provider === "offline" ? provider : provider.name;
  });
  return [...new Set(names)];
}
