import type { ToolDefinition } from "@langchain/core/language_models/base";
import {
  AIMessage,
  HumanMessage,
  mapStoredMessageToChatMessage,
  SystemMessage,
  type AIMessageChunk,
  type BaseMessage,
  type StoredMessage,
  type ToolMessage,
} from "@langchain/core/messages";
import { z } from "zod";
import type { InstructedAgent } from "../../../sdk/agent.ts";
import { TaskError, ToolError, type AgentInfo } from "../../../sdk/index.ts";
import { asStored, fingerprint } from "../../../shared/db/index.ts";
import { functionFrame, type AgentParts } from "../context/agent-context.ts";
import { frames, type Action, type Frame } from "../context/frame.ts";
import { listedAgents } from "../context/other-agents.ts";
import { perform } from "../context/perform.ts";
import { resultMessage } from "../context/result-message.ts";
import { checkSize, LIMITS } from "../limits.ts";
import { FaultyReplies, MAX_FAULTY_REPLIES } from "../models/faulty-reply.ts";
import type { Answer, Execute } from "../run/run-task.ts";
import type { Run } from "../run/run.ts";
import { EMPTY_REPLY_NUDGE, fleetTools, RESULT_NUDGE, RESULT_TOOL } from "../tools/fleet-tools.ts";
import { failureIn } from "../tools/tool-failure.ts";
import { CALL_LIMIT, callBudget, checkArgumentRetries, REPEATED, settledCalls } from "./call-limits.ts";
import type { LoopSoFar } from "./checkpointed-loop.ts";
import { askTool, modelTools, refused, type ModelTool } from "./model-tools.ts";
import { resultNudge, resultTool } from "./result-tool.ts";
import { answerWith } from "./typed-data.ts";

const DEFAULT_MAX_STEPS = 12;
const EMPTY_REPLIES_ALLOWED = 2;

const StoredMessages = z.array(z.custom<StoredMessage>());

/**
 * The model and the calls that it asks for, in turn. Each reply and each round of results is stored once, under its
 * number. So a replay costs no model call, and holds whatever a deploy does to the instructions or the tools.
 */
export function instructedAgent(
  agent: InstructedAgent,
  parts: AgentParts,
  typed: AgentInfo[],
  readLoopSoFar: (run: Run) => Promise<LoopSoFar>,
): Execute {
  const result = agent.returns && resultTool(agent.name, agent.returns);
  const tools = [...modelTools(agent, typed), askTool(), ...(result ? [result] : [])];
  const definitions = tools.map(({ name, description, parameters }): ToolDefinition => ({
    type: "function",
    function: { name, description, parameters },
  }));
  const maxSteps = agent.maxSteps ?? DEFAULT_MAX_STEPS;

  /** The model cannot ask again once a faulty reply's text has gone out. The loop can, since it replaces that text. */
  async function soundReply(frame: Frame, messages: BaseMessage[]): Promise<AIMessage> {
    // Any tool will do, since the words that it tried may have been a question.
    const toolChoice = messages.at(-1)?.content === RESULT_NUDGE ? "any" : undefined;
    for (let faults = 0; ;) {
      try {
        return await streamReply(frame, parts.askModel({ messages, tools: definitions, toolChoice }, undefined));
      } catch (error) {
        if (!(error instanceof FaultyReplies)) throw error;
        faults += error.count;
        if (faults >= MAX_FAULTY_REPLIES) throw error;
      }
    }
  }

  async function think(frame: Frame, messages: BaseMessage[]): Promise<BaseMessage[]> {
    checkArgumentRetries(agent, messages);
    if (repliesIn(messages) >= maxSteps) {
      throw new TaskError(`The model had no answer after ${maxSteps} steps`, { code: "step_limit" });
    }
    const prompt = [await instructions(agent, frame), ...frame.context.messages, ...messages];
    for (let empty = 0; empty <= EMPTY_REPLIES_ALLOWED; empty++) {
      const nudge = empty > 0 ? [new HumanMessage(EMPTY_REPLY_NUDGE)] : [];
      const reply = await soundReply(frame, [...prompt, ...nudge]);
      if (callsOf(reply).length > 0 || reply.text.trim() !== "") return [reply];
    }
    throw new TaskError("The model's replies were empty", { code: "empty_reply" });
  }

  async function loop(frame: Frame): Promise<Answer> {
    // Only this task's own. The conversation before them is in the transcript.
    const { messages, openRound } = await readLoopSoFar(frame.run);
    for (let name = openRound; ; name = undefined) {
      const given = await result?.resultIn(messages);
      if (given) return answerWith(frame.run, given.value);
      const last = messages.at(-1);
      const number = repliesIn(messages);
      if (!AIMessage.isInstance(last)) {
        const live = (inside: Frame): Promise<BaseMessage[]> => think(inside, messages);
        messages.push(...(await storedMessages(frame, { key: `reply/${number + 1}`, kind: "model" }, live)));
      } else if (callsOf(last).length > 0) {
        const round = { key: `round/${number}`, kind: "round" as const, name: name ?? `round-${number}` };
        messages.push(...(await storedMessages(frame, round, (inside) => act(inside, agent, tools, messages))));
      } else if (result) messages.push(resultNudge());
      else return { answer: last.text };
    }
  }

  return (run) => {
    const frame = functionFrame(run, parts);
    return frames.run(frame, loop, frame);
  };
}

function repliesIn(messages: BaseMessage[]): number {
  return messages.filter(({ type }) => type === "ai").length;
}

async function storedMessages(
  frame: Frame,
  action: Omit<Action, "live">,
  make: (inside: Frame) => Promise<BaseMessage[]>,
): Promise<BaseMessage[]> {
  const live = async (inside: Frame): Promise<unknown> => {
    const stored = (await make(inside)).map((each) => each.toDict());
    checkSize(LIMITS.round, stored);
    return asStored(stored);
  };
  return StoredMessages.parse(await perform(frame, { ...action, live })).map(mapStoredMessageToChatMessage);
}

async function instructions(agent: InstructedAgent, { run }: Frame): Promise<SystemMessage> {
  const own = typeof agent.instructions === "string" ? agent.instructions : agent.instructions(run.accepted);
  const others = await listedAgents(run, "delegates", "handoffs");
  const directory = others.map(({ name, description }) => `- ${name}: ${description}`);
  return new SystemMessage(others.length > 0 ? [own, "", "Other agents:", ...directory].join("\n") : own);
}

async function streamReply({ run: { journal } }: Frame, chunks: AsyncIterable<AIMessageChunk>): Promise<AIMessage> {
  let whole: AIMessageChunk | undefined;
  journal.restartAnswer();
  for await (const chunk of chunks) {
    journal.append(chunk.text);
    whole = whole?.concat(chunk) ?? chunk;
  }
  const { content = "", tool_calls, invalid_tool_calls, additional_kwargs, response_metadata } = whole ?? {};
  return new AIMessage({ content, tool_calls, invalid_tool_calls, additional_kwargs, response_metadata });
}

function callsOf(message: BaseMessage | undefined): { id?: string; name?: string; args?: unknown }[] {
  if (!AIMessage.isInstance(message)) return [];
  return [...(message.tool_calls ?? []), ...(message.invalid_tool_calls ?? [])];
}

/** Makes the calls in parallel. A handoff comes last, because nothing runs after it. */
async function act(
  frame: Frame,
  agent: InstructedAgent,
  tools: ModelTool[],
  messages: BaseMessage[],
): Promise<ToolMessage[]> {
  const calls = callsOf(messages.at(-1));
  const prints = calls.map(({ name, args }) => fingerprint([name, args]));
  const hasRoomFor = callBudget(agent, messages);
  const isSettled = settledCalls(agent, messages);
  const answer = async (call: (typeof calls)[number]): Promise<ToolMessage> => {
    const tool = tools.find(({ name }) => name === call.name);
    if (!tool) {
      const known = tools.map(({ name }) => name).join(", ");
      return resultMessage(call, refused("unknown_tool", `There is no tool "${call.name}". The tools are: ${known}`));
    }
    if (typeof call.args !== "object") {
      return resultMessage(
        call,
        refused("invalid_arguments", "The arguments were not a whole JSON object, or the reply was cut off"),
      );
    }
    if (agent.returns && tool.name === RESULT_TOOL && calls.length > 1) {
      return resultMessage(
        call,
        refused("not_alone", "Give the result by itself, once you have seen those of your other calls"),
      );
    }
    if (isSettled(tool.name, call.args)) {
      const message = "This same call was made before, so it was not made again. Its earlier result stands";
      return resultMessage(call, refused(REPEATED, message));
    }
    if (!hasRoomFor(tool.name)) {
      const message = `A request may make ${agent.maxToolCalls} tool calls, so this one was not made. Answer with what you have`;
      return resultMessage(call, refused(CALL_LIMIT, message));
    }
    const index = calls.indexOf(call);
    const isRepeat = prints.findIndex((print) => print === prints[index]) < index;
    return resultMessage(call, await tool.perform(frame, call.args, { index, isRepeat }));
  };
  const handoffs = calls.filter(({ name }) => name === fleetTools.handoff.name);
  const results = await Promise.all(calls.filter((call) => !handoffs.includes(call)).map(answer));
  for (const call of handoffs) results.push(await answer(call));
  // Before the results are stored, so that a retry of a task that this ends makes the calls again.
  for (const failure of results.map(failureIn)) {
    if (failure && !failure.correction) agent.onToolError?.(new ToolError(failure.message, { code: failure.code }));
  }
  return results;
}
