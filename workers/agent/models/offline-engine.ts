import { AIMessage, AIMessageChunk, ToolMessage, type BaseMessage } from "@langchain/core/messages";
import { z } from "zod";
import { Artifact, Failure, finalStates, Message } from "../../../sdk/client/schemas.ts";
import type { Agent, OfflineMove, OfflineResult, OfflineTurn } from "../../../sdk/index.ts";
import { EMPTY_REPLY_NUDGE, fleetTools, RESULT_NUDGE } from "../tools/fleet-tools.ts";
import { failureIn } from "../tools/tool-failure.ts";
import type { ModelHost, Prompt } from "./provider.ts";
import { assembleCalls } from "./tool-calls.ts";

const { ask, delegate, handoff } = fleetTools;
const CHINESE = /\p{Script=Han}/u;
const EXAMPLES_SHOWN = 5;

const Output = z.object({ output: z.unknown() });
const ChildResult = z.object({
  taskId: z.string(),
  agent: z.string(),
  state: z.enum(finalStates),
  text: z.string(),
  data: z.unknown().optional(),
  artifacts: z.array(Artifact),
  error: Failure.nullable(),
});

/** Replies in a model's place, with the move that the agent's `offline` rules choose. */
export async function offlineReply(agent: Agent, prompt: Prompt, host: ModelHost): Promise<AIMessageChunk> {
  const offered = prompt.tools.map((tool) => tool.function.name);
  const chosen = await agent.offline?.(await offlineTurn(prompt.messages, offered, host));
  const move = chosen ?? { answer: notUnderstood(agent, host.request.text) };
  const response_metadata = { model_name: "offline" };

  if ("answer" in move) return new AIMessageChunk({ content: move.answer, response_metadata });
  if ("ask" in move && !offered.includes(ask.name)) return new AIMessageChunk({ content: move.ask, response_metadata });
  const fragments = callsOf(move).map((call, index) => ({
    index,
    name: call.tool,
    args: JSON.stringify(call.arguments),
  }));
  return new AIMessageChunk({ content: "", tool_call_chunks: assembleCalls(fragments, [], false), response_metadata });
}

function callsOf(move: Exclude<OfflineMove, { answer: string }>): { tool: string; arguments: object }[] {
  if ("ask" in move) return [{ tool: ask.name, arguments: { question: move.ask } }];
  if ("delegate" in move) return move.delegate.map((child) => ({ tool: delegate.name, arguments: child }));
  if ("handoff" in move) return [{ tool: handoff.name, arguments: { agent: move.handoff, note: move.note ?? "" } }];
  return move.calls;
}

async function offlineTurn(messages: BaseMessage[], offered: string[], host: ModelHost): Promise<OfflineTurn> {
  const answers = [...(host.request.handedOver?.answers ?? [])];
  const turn: OfflineTurn = {
    ...host.request,
    agents: await host.agents(),
    prompt: messages,
    offered,
    answers,
    results: [],
    children: [],
  };
  for (const result of resultsOf(messages)) {
    if (result.ok && result.tool === ask.name) {
      answers.push({ question: String(result.arguments.question), answer: Message.parse(result.output) });
    } else if (result.ok && result.tool === delegate.name) turn.children.push(ChildResult.parse(result.output));
    else turn.results.push(result);
  }
  return turn;
}

/** Only those since the last request, because a graph's state also holds the calls of earlier tasks. */
function resultsOf(messages: BaseMessage[]): OfflineResult[] {
  const nudges = [EMPTY_REPLY_NUDGE, RESULT_NUDGE];
  const request = messages.findLastIndex(({ type, text }) => type === "human" && !nudges.includes(text));
  const recent = messages.slice(request + 1);
  const replies = recent.filter((message) => ToolMessage.isInstance(message));
  const calls = recent.flatMap((message) => (AIMessage.isInstance(message) ? (message.tool_calls ?? []) : []));
  return calls.flatMap(({ id, name, args }): OfflineResult[] => {
    const reply = replies.find((each) => each.tool_call_id === id);
    if (!reply) return [];
    const call = { tool: name, arguments: args };
    // A tool of the user's own graph has no artifact.
    if (reply.status === "error") {
      const { code, message, correction } = failureIn(reply) ?? { code: "tool_error", message: reply.text };
      return [{ ...call, ok: false, error: message, code, ...(correction && { correction }) }];
    }
    return [{ ...call, ok: true, output: Output.safeParse(reply.artifact).data?.output ?? reply.text }];
  });
}

function notUnderstood({ name, description, examples = [] }: Agent, request: string): string {
  const chinese = CHINESE.test(request);
  const inLanguage = examples.filter((example) => CHINESE.test(example) === chinese);
  const shown = (inLanguage.length > 0 ? inLanguage : examples).slice(0, EXAMPLES_SHOWN);
  const lines = chinese
    ? [
        `我是 ${name}，目前由离线引擎按简单规则作答，没能理解这个请求。设置 TASKFLEET_MODEL 即可改用语言模型。`,
        "可以这样问：",
      ]
    : [
        `I am ${name}, running on the offline engine, which follows simple rules and did not understand this request. Set TASKFLEET_MODEL to use a language model.`,
        "You can ask, for example:",
      ];
  if (shown.length === 0) return `${lines[0]}\n${description}`;
  return [...lines, ...shown.map((example) => `- ${example}`)].join("\n");
}
