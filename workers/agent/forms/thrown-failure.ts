import type { ToolMessage } from "@langchain/core/messages";
import type { ToolRunnableConfig } from "@langchain/core/tools";
import { z } from "zod";
import { ToolError } from "../../../sdk/index.ts";
import { BUBBLE_UP_MARK, ERROR_BRAND, TOLD_TO_MODEL_BRAND } from "../../../shared/checkpoints/index.ts";
import type { GraphContents } from "../own-tools/find-tools.ts";

// LangChain's middleware learns of a tool's failure only by an exception. But an agent that has any `wrapToolCall` ends
// at an exception that comes through it, where the failure of a fleet's tool must reach the model. The one exception
// that it tells the model of is a `ToolInvocationError`. So a failure passes for one, unless a middleware that handles
// errors has looked at it and thrown it on, as `toolRetryMiddleware` does with `onFailure: "error"`.

const NodeConfig = z.object({
  toolCallId: z.string(),
  signal: z.instanceof(AbortSignal),
  config: z.object({ signal: z.unknown().optional() }),
});

const messages = new WeakMap<object, ToolMessage>();
const adapted = new WeakSet<object>();

/** Whether the tools' node of `createAgent` makes this call. Unlike LangGraph's own, it gives each a signal of its own. */
export function isCalledByAgent(config: ToolRunnableConfig): boolean {
  const node = NodeConfig.safeParse(config).data;
  return node !== undefined && node.toolCallId === config.toolCall?.id && node.signal !== node.config.signal;
}

/** `forModel` is what the model is told if no middleware handles it. */
export function thrownFailure({ code, message }: { code: string; message: string }, forModel: ToolMessage): ToolError {
  const error = new ToolError(message, { code });
  let wasLookedAt = false;
  messages.set(error, forModel);
  return Object.defineProperties(error, {
    // Whoever handles errors first asks whether this one is a pause.
    [BUBBLE_UP_MARK]: { get: () => ((wasLookedAt = true), false) },
    [ERROR_BRAND]: {
      get() {
        if (wasLookedAt) return undefined;
        error.message = forModel.text;
        return TOLD_TO_MODEL_BRAND;
      },
    },
  });
}

/** LangChain makes its message of an error's text alone. Where its node can be reached, the failure's code is kept too. */
export function keepFailureMessages({ toolNodes }: GraphContents): void {
  for (const node of toolNodes) {
    if (!("handleToolErrors" in node)) continue;
    const handle = node.handleToolErrors;
    if (!isHandler(handle) || adapted.has(node)) continue;
    adapted.add(node);
    node.handleToolErrors = (error: object, call: unknown): unknown => messages.get(error) ?? handle(error, call);
  }
}

function isHandler(option: unknown): option is (error: unknown, call: unknown) => unknown {
  return typeof option === "function";
}
