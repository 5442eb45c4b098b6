import {
  AGENT_HOOK_NODE,
  AGENT_MODEL_NODE,
  POST_MODEL_NODE,
  STRUCTURED_RESPONSE,
} from "../../../../shared/checkpoints/index.ts";
import type { Declarations } from "../graph-declarations.ts";

// A guard is any code that gets a model's reply before the caller does, and so may take something out of it. What a
// middleware will do cannot be known before it runs, so each is taken for a guard unless it is known to be none.

/** The middleware of LangChain and of deepagents that sees a reply, and leaves its words as they are. */
const LEAVES_WORDS = new Set([
  "BedrockPromptCachingMiddleware",
  "ContextEditingMiddleware",
  "DynamicSystemPromptMiddleware",
  "HumanInTheLoopMiddleware",
  "LLMToolSelector",
  "ModelCallLimitMiddleware",
  "modelFallbackMiddleware",
  "modelRetryMiddleware",
  "ModelRouterMiddleware",
  "OpenAIModelRouterMiddleware",
  "PromptCachingMiddleware",
  "ProviderToolSearch",
  "todoListMiddleware",
  "ToolCallLimitMiddleware",
  "ToolEmulatorMiddleware",

  "_ToolExclusionMiddleware",
  "AgentMemoryMiddleware",
  "asyncSubAgentMiddleware",
  "CacheBreakpointMiddleware",
  "FilesystemMiddleware",
  "forkTaskToolMiddleware",
  "MemoryMiddleware",
  "patchToolCallsMiddleware",
  "SkillsMiddleware",
  "subAgentMiddleware",
  "SummarizationMiddleware",
]);

/** Whether this graph itself has a guard. The graphs inside it answer for themselves. */
export function hasGuard({ nodes, channels, middleware }: Declarations): boolean {
  if (nodes.includes(POST_MODEL_NODE)) return true;
  if (middleware) return middleware.some(({ name, seesReplies }) => seesReplies && isGuard(name));
  // Only the agent's graph is at hand. A hook that wraps the model has no node there, and shows only by this channel.
  if (nodes.includes(AGENT_MODEL_NODE) && channels.includes(STRUCTURED_RESPONSE)) return true;
  return hasGuardNode(nodes, "after");
}

/** Whether the graph has middleware that may refuse or edit a request before the model sees it. */
export function hasRequestGuard({ nodes }: Declarations): boolean {
  return hasGuardNode(nodes, "before");
}

function hasGuardNode(nodes: string[], wanted: "before" | "after"): boolean {
  return nodes.some((node) => {
    const [, name = "", when] = AGENT_HOOK_NODE.exec(node) ?? [];
    return when === wanted && isGuard(name);
  });
}

/** A middleware that can be used several times has its subject in brackets after its name. */
function isGuard(name: string): boolean {
  return !LEAVES_WORDS.has(name.replace(/\[.*\]$/, ""));
}
