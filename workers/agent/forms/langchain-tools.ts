import { AIMessage, type ToolCall } from "@langchain/core/messages";
import { DynamicStructuredTool, type StructuredToolInterface, type ToolRunnableConfig } from "@langchain/core/tools";
import { z } from "zod";
import type { Agent, AgentInfo } from "../../../sdk/index.ts";
import { NODE_INPUT, SCRATCHPAD_KEY } from "../../../shared/checkpoints/index.ts";
import { fingerprint } from "../../../shared/db/index.ts";
import type { CallOutcome } from "../../../shared/tools/index.ts";
import { outputOf, reviewsOf } from "../context/call-tool.ts";
import type { Frame, Place } from "../context/frame.ts";
import { resultMessage } from "../context/result-message.ts";
import { REPEATED } from "./call-limits.ts";
import { modelTools, wasMade, type CallPlace, type ModelTool } from "./model-tools.ts";
import { isCalledByAgent, thrownFailure } from "./thrown-failure.ts";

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
          const byAgent = call && isCalledByAgent(config);
          const outcome = await (byAgent
            ? performUnderMiddleware(frame, tool, given, call, config)
            : tool.perform(frame, given, call && placeInMessage(frame, call, config)));
          if (!call?.id) return outputOf(outcome);
          const comment = outcome.comment ?? reviewsOf(frame.run, tool.name, given).at(-1)?.result.comment;
          const message = resultMessage(call, { ...outcome, comment });
          if (byAgent && outcome.status === "error" && isWorthTrying(outcome)) throw thrownFailure(outcome, message);
          return message;
        },
      }),
  );
}

/** A refusal, a call that may have taken effect and the model's own mistake are for the model, and not for middleware. */
function isWorthTrying({ code, done }: Extract<CallOutcome, { status: "error" }>): boolean {
  return !done && !["rejected", "invalid_arguments", REPEATED].includes(code);
}

/** The last try of each call, for each execution of a node. */
const lastTries = new WeakMap<Place, Map<string, { place: CallPlace | undefined; outcome: CallOutcome }>>();

/** Middleware may make one call of the model many times. Each try has a key of its own, unless the call has had its effect. */
async function performUnderMiddleware(
  frame: Frame,
  tool: ModelTool,
  given: unknown,
  call: ToolCall,
  config: ToolRunnableConfig,
): Promise<CallOutcome> {
  const node = frame.flow.place();
  const tries = lastTries.get(node) ?? new Map<string, never>();
  lastTries.set(node, tries);
  const identity = fingerprint([call.id, call.name, call.args]);
  // A node's retry policy clears its uses, and the node then makes its calls from the first.
  const last = node.uses.has(identity) ? tries.get(identity) : undefined;
  const isRead = frame.run.agent.tools?.some(({ name, kind }) => name === tool.name && kind === "read");
  if (last && (last.outcome.status === "ok" ? !isRead : !isWorthTrying(last.outcome))) return last.outcome;

  const place = last ? last.place : (placeOfChanged(frame, call, config) ?? placeInMessage(frame, call, config));
  const name = place?.index ?? tool.name;
  const number = countUse(node, `try/${name}`);
  const isAgain = number > 1 && (last ?? place) !== undefined && !place?.isRepeat;
  const outcome = await tool.perform(frame, given, isAgain ? { index: `${name}/${number}`, isRepeat: false } : place);
  if (!place?.isRepeat) {
    countUse(node, identity);
    tries.set(identity, { place, outcome });
  }
  return outcome;
}

function countUse({ uses }: Place, name: string): number {
  const count = (uses.get(name) ?? 0) + 1;
  uses.set(name, count);
  return count;
}

/** The tool service checks arguments. Checked here too, approved ones that no longer fit would reach the model. */
function shownButNotChecked(parameters: Record<string, unknown>): z.ZodType {
  return z
    .record(z.string(), z.unknown())
    .meta({ propertyNames: undefined, additionalProperties: undefined, ...parameters });
}

function callsInMessage(config: ToolRunnableConfig): ToolCall[] {
  const messages = NodeInput.safeParse(config.configurable).data?.[SCRATCHPAD_KEY][NODE_INPUT] ?? [];
  return messages.findLast((message) => AIMessage.isInstance(message))?.tool_calls ?? [];
}

/** For a call whose arguments a person or a middleware has changed on its way from the message, so that only its id is left. */
function placeOfChanged(frame: Frame, call: ToolCall, config: ToolRunnableConfig): CallPlace | undefined {
  const calls = callsInMessage(config);
  const [own, another] = calls.filter(({ id }) => id === call.id);
  if (!own || another || fingerprint([own.name, own.args]) === fingerprint([call.name, call.args])) return undefined;
  // 0.1.0 named such a call after its tool.
  return wasMade(frame, `call/${call.name}`) ? undefined : { index: calls.indexOf(own), isRepeat: false };
}

/** Found by the call's content, since a message may come from any model, whose ids cannot be relied on. */
function placeInMessage(frame: Frame, call: ToolCall, config: ToolRunnableConfig): CallPlace | undefined {
  const calls = callsInMessage(config);
  const print = fingerprint([call.name, call.args]);
  const equal = calls.filter(({ name, args }) => fingerprint([name, args]) === print);
  const earlier = countUse(frame.flow.place(), print) - 1;
  // Equal calls take their places in turn. If each has a graph task of its own, only their ids tell them apart.
  const own = equal[earlier];
  const isRepeat = earlier > 0 || equal.findIndex(({ id }) => id === call.id) > 0;
  // Under a review, a person has decided each of them.
  return (
    own && { index: calls.indexOf(own), isRepeat: isRepeat && reviewsOf(frame.run, call.name, call.args).length === 0 }
  );
}
