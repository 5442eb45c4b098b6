import { AIMessage, type ToolCall } from "@langchain/core/messages";
import { DynamicStructuredTool, type StructuredToolInterface, type ToolRunnableConfig } from "@langchain/core/tools";
import { z } from "zod";
import type { Agent, AgentInfo } from "../../../sdk/index.ts";
import { NODE_INPUT, SCRATCHPAD_KEY } from "../../../shared/checkpoints/index.ts";
import { fingerprint } from "../../../shared/db/index.ts";
import { outputOf } from "../context/call-tool.ts";
import type { Frame } from "../context/frame.ts";
import { resultMessage } from "../context/result-message.ts";
import { modelTools, type CallPlace } from "./model-tools.ts";

const NodeInput = z.object({
  [SCRATCHPAD_KEY]: z.object({
    [NODE_INPUT]: z.union([
      z.array(z.unknown()),
      z.object({ messages: z.array(z.unknown()) }).transform(({ messages }) => messages),
    ]),
  }),
});

/** The agent's tools as LangChain tools, each of which calls the tool service. */
export function langChainTools(agent: Agent, typed: AgentInfo[], currentFrame: () => Frame): StructuredToolInterface[] {
  return modelTools(agent, typed).map(
    (tool) =>
      new DynamicStructuredTool({
        name: tool.name,
        description: tool.description,
        schema: shownButNotChecked(tool.parameters),
        async func(given: unknown, _callbacks, config?: ToolRunnableConfig) {
          const frame = currentFrame();
          const call = config?.toolCall;
          const outcome = await tool.perform(frame, given, call && placeInMessage(frame, call, config));
          return call?.id ? resultMessage(call, outcome) : outputOf(outcome);
        },
      }),
  );
}

/** The tool service checks arguments. Checked here too, approved ones that no longer fit would reach the model. */
function shownButNotChecked(parameters: Record<string, unknown>): z.ZodType {
  return z
    .record(z.string(), z.unknown())
    .meta({ propertyNames: undefined, additionalProperties: undefined, ...parameters });
}

/** Found by the call's content, since a message may come from any model, whose ids cannot be relied on. */
function placeInMessage(frame: Frame, call: ToolCall, config: ToolRunnableConfig): CallPlace | undefined {
  const messages = NodeInput.safeParse(config.configurable).data?.[SCRATCHPAD_KEY][NODE_INPUT] ?? [];
  const calls = messages.findLast((message) => AIMessage.isInstance(message))?.tool_calls ?? [];
  const print = fingerprint([call.name, call.args]);
  const equal = calls.filter(({ name, args }) => fingerprint([name, args]) === print);
  const { uses } = frame.flow.place();
  const earlier = uses.get(print) ?? 0;
  uses.set(print, earlier + 1);
  // Equal calls take their places in turn. If each has a graph task of its own, only their ids tell them apart.
  const own = equal[earlier];
  return own && { index: calls.indexOf(own), isRepeat: earlier > 0 || equal.findIndex(({ id }) => id === call.id) > 0 };
}
