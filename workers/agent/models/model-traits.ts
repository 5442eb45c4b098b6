import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { ModelProfile } from "@langchain/core/language_models/profile";
import { z } from "zod";
import type { ModelChoice } from "../../../sdk/index.ts";
import { knownContextTokens } from "./prices.ts";
import { PROMPT_SHARE } from "./prompt/draft.ts";

/** What LangChain's middleware asks of a model to tell what it is. They are those of the model that is tried first. */
export interface ModelTraits {
  /** Of LangChain's own class for the provider. */
  className: string | undefined;
  model: string | undefined;
  profile(): ModelProfile;
}

const CLASS_NAMES: Record<string, string> = {
  openai: "ChatOpenAI",
  anthropic: "ChatAnthropic",
  google: "ChatGoogleGenerativeAI",
};

/** The offline engine has no window, but middleware that counts in fractions of one must still run on it. */
const OFFLINE_WINDOW = 1_000_000;

/** What `initChatModel` gives. LangChain's middleware reads the same field. */
const Configurable = z.object({ _defaultConfig: z.object({ modelProvider: z.string(), model: z.string() }) });

/** It needs no key, so that a replay's middleware sees the same model as a worker's. */
export function traitsOf(choice: ModelChoice | undefined, defaultName: string): ModelTraits {
  if (typeof choice === "object" && "invoke" in choice) return traitsOfInstance(choice);
  const { name = defaultName, baseUrl, contextTokens } = typeof choice === "string" ? { name: choice } : (choice ?? {});
  const [, kind = "", model] = /^(\w+):(.+)$/.exec(name) ?? [];
  // At an address that the price list does not know, a model's name is still the best guess at its window.
  const listed = (): number | undefined =>
    model ? (knownContextTokens({ kind, model, baseUrl }) ?? knownContextTokens({ kind, model })) : OFFLINE_WINDOW;
  let profile: ModelProfile | undefined;
  return {
    className: CLASS_NAMES[kind],
    model,
    // With no `structuredOutput`, a bare `responseFormat` becomes a tool, which works beside other tools on any server.
    profile: () => (profile ??= { maxInputTokens: roomIn(contextTokens ?? listed()), toolCalling: true }),
  };
}

/** The fleet cuts a longer prompt, so middleware must take this for the whole if it is to sum up before anything is lost. */
function roomIn(window: number | undefined): number | undefined {
  return window && Math.floor(window * PROMPT_SHARE);
}

function traitsOfInstance(instance: BaseChatModel): ModelTraits {
  const configured = Configurable.safeParse(instance).data?._defaultConfig;
  return {
    className: configured ? CLASS_NAMES[configured.modelProvider] : instance.getName(),
    model: "model" in instance && typeof instance.model === "string" ? instance.model : configured?.model,
    profile: () => ({
      ...instance.profile,
      maxInputTokens: roomIn(instance.profile.maxInputTokens),
      structuredOutput: undefined,
    }),
  };
}
