import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import {
  AIMessage,
  HumanMessage,
  SystemMessage,
  type AIMessageChunk,
  type BaseMessage,
  type ToolMessage,
} from "@langchain/core/messages";
import { Annotation, END, START, StateGraph } from "@langchain/langgraph";
import type { InstructedAgent } from "../../../sdk/agent.ts";
import { TaskError, ToolError } from "../../../sdk/index.ts";
import { listedAgents } from "../actions/other-agents.ts";
import { EMPTY_REPLY_NUDGE, fleetTools } from "../fleet-tools.ts";
import type { Frame } from "../frame.ts";
import { failureIn } from "../tool-failure.ts";
import { CALL_LIMIT, callBudget, checkArgumentRetries, REPEATED, settledCalls } from "./call-limits.ts";
import { GraphRun } from "./graph-run.ts";
import { askTool, modelTools, refused, resultMessage, type ModelTool } from "./model-tools.ts";
import type { Execute } from "./prepare-agent.ts";

const DEFAULT_MAX_STEPS = 12;
const EMPTY_REPLIES_ALLOWED = 2;

/** Only this task's own messages. The conversation before them is in the transcript. */
const Loop = Annotation.Root({
  messages: Annotation<BaseMessage[]>({ reducer: (all, more) => [...all, ...more], default: () => [] }),
});

/** A graph of two nodes: the model, and the calls that it asked for. */
export function instructedAgent(agent: InstructedAgent, model: BaseChatModel, currentFrame: () => Frame): Execute {
  const tools = [...modelTools(agent), askTool()];
  const definitions = tools.map(({ name, description, parameters }) => ({
    type: "function",
    function: { name, description, parameters },
  }));
  const boundModel = model.bindTools?.(definitions) ?? model;
  const maxSteps = agent.maxSteps ?? DEFAULT_MAX_STEPS;

  async function think({ messages }: typeof Loop.State): Promise<typeof Loop.Update> {
    const frame = currentFrame();
    checkArgumentRetries(agent, messages);
    if (messages.filter(({ type }) => type === "ai").length >= maxSteps) {
      throw new TaskError(`The model had no answer after ${maxSteps} steps`, { code: "step_limit" });
    }
    const prompt = [await instructions(agent, frame), ...frame.context.messages, ...messages];
    for (let empty = 0; empty <= EMPTY_REPLIES_ALLOWED; empty++) {
      const nudge = empty > 0 ? [new HumanMessage(EMPTY_REPLY_NUDGE)] : [];
      const reply = await streamReply(frame, await boundModel.stream([...prompt, ...nudge]));
      if (callsOf(reply).length > 0 || reply.text.trim() !== "") return { messages: [reply] };
    }
    throw new TaskError("The model's replies were empty", { code: "empty_reply" });
  }

  const graph = new StateGraph(Loop)
    .addNode("model", think)
    .addNode("tools", async ({ messages }) => ({ messages: await act(currentFrame(), agent, tools, messages) }))
    .addEdge(START, "model")
    .addConditionalEdges("model", ({ messages }) => (callsOf(messages.at(-1)).length > 0 ? "tools" : END))
    .addEdge("tools", "model")
    .compile();

  return async (run) => {
    const graphRun = new GraphRun(run, model, { everyStep: false });
    const input = (await graphRun.begun()) ? null : { messages: [] };
    const state = await graphRun.invoke((config) =>
      graph.invoke(input, { ...config, recursionLimit: 2 * maxSteps + 2 }),
    );
    return "__interrupt__" in state ? "paused" : { answer: state.messages.at(-1)?.text };
  };
}

async function instructions(agent: InstructedAgent, { run }: Frame): Promise<SystemMessage> {
  const own = typeof agent.instructions === "string" ? agent.instructions : agent.instructions(run.request);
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
    if (isSettled(tool.name, call.args)) {
      const message = "This same call was made before, so it was not made again. Its earlier result stands";
      return resultMessage(call, refused(REPEATED, message));
    }
    if (!hasRoomFor(tool.name)) {
      const message = `A request may make ${agent.maxToolCalls} tool calls, so this one was not made. Answer with what you have`;
      return resultMessage(call, refused(CALL_LIMIT, message));
    }
    return resultMessage(call, await tool.perform(frame, call.args, String(calls.indexOf(call))));
  };
  const handoffs = calls.filter(({ name }) => name === fleetTools.handoff.name);
  const results = await Promise.all(calls.filter((call) => !handoffs.includes(call)).map(answer));
  for (const call of handoffs) results.push(await answer(call));
  // Before the results are stored, so that a retry of a task that this ends makes the calls again.
  for (const failure of results.map(failureIn)) {
    if (failure) agent.onToolError?.(new ToolError(failure.message, { code: failure.code }));
  }
  return results;
}
