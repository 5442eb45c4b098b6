import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { BaseMessage } from "@langchain/core/messages";
import { GraphRecursionError } from "@langchain/langgraph";
import { z } from "zod";
import type { GraphAgent } from "../../../sdk/agent.ts";
import { TaskError } from "../../../sdk/index.ts";
import type { Log } from "../../../shared/telemetry/log.ts";
import { conversationToKeep } from "../context/conversation.ts";
import type { Frame } from "../context/frame.ts";
import { readFiles } from "../context/read-files.ts";
import { KeptState } from "../langgraph/checkpoints/kept-state.ts";
import { GraphCallbacks } from "../langgraph/graph-callbacks.ts";
import { noteInterrupts, resumeInput } from "../langgraph/graph-interrupts.ts";
import { GraphRun } from "../langgraph/graph-run.ts";
import { resumableOn } from "../langgraph/graph-shape.ts";
import { pauseCaught } from "../langgraph/suspensions.ts";
import { reportUnread } from "../models/prompt/omissions.ts";
import type { Run } from "../run/run.ts";
import { langChainTools } from "./langchain-tools.ts";
import type { Execute } from "./prepare-agent.ts";

const DEFAULT_MAX_STEPS = 100;
const WithMessages = z.object({ messages: z.array(z.unknown()) });

/** Runs a graph that the user wrote, on the fleet's checkpointer. */
export function graphAgent(agent: GraphAgent, model: BaseChatModel, currentFrame: () => Frame, log: Log): Execute {
  const tools = langChainTools(agent, currentFrame);
  const graph: { invoke(input: unknown, config: object): Promise<unknown> } = agent.graph({
    model,
    tools,
    context: () => currentFrame().context,
  });
  const checkResumable = resumableOn(agent.name, graph);
  const recursionLimit = agent.maxSteps ?? DEFAULT_MAX_STEPS;

  const seenTools = new Set(tools.map(({ name }) => name));
  const warnOfLocalTool = (tool: string): void => {
    if (seenTools.has(tool)) return;
    seenTools.add(tool);
    log.warn(
      { agent: agent.name, tool },
      "this tool runs inside the graph, so a crash can repeat it and no approval guards it; declare it with defineTool",
    );
  };

  return async (run) => {
    const everyStep = agent.checkpoints !== "effects";
    const keptState = new KeptState(run, graph);
    const graphRun = new GraphRun(run, model, { keptState, everyStep, checkResumable });
    const { context } = graphRun;
    const input = (await graphRun.begun())
      ? await resumeInput(run)
      : (agent.input?.(context) ?? { messages: await openingMessages(run, keptState) });
    const callbacks = [new GraphCallbacks(run, warnOfLocalTool), run.runtime.playback?.guard ?? []].flat();
    const state = await graphRun
      .invoke((config) => graph.invoke(input, { ...config, callbacks, recursionLimit }))
      .catch((error: unknown) => {
        if (!(error instanceof GraphRecursionError)) throw error;
        throw new TaskError(`The graph had not ended after ${recursionLimit} steps`, { code: "step_limit" });
      });
    if (await noteInterrupts(run, state)) return "paused";
    if (run.waiting) throw pauseCaught();
    const answer = agent.output ? agent.output(state, context) : defaultOutput(agent, state, run);
    await keptState.complete();
    return { answer };
  };
}

/** Files are read before they enter the state. So they are read once, and a model of the graph's own gets them too. */
async function openingMessages(run: Run, keptState: KeptState): Promise<BaseMessage[]> {
  const { messages, unread } = await readFiles(conversationToKeep(run.request, await keptState.unseenTurns()), run);
  reportUnread(run, unread);
  return messages;
}

function defaultOutput(agent: GraphAgent, state: unknown, { journal }: Run): string {
  if (typeof state === "string") return state;
  const last = WithMessages.safeParse(state).data?.messages.at(-1);
  if (BaseMessage.isInstance(last)) return last.text;
  if (journal.answer !== "") return journal.answer;
  const message = `The graph of ${agent.name} ended with no messages in its state: give the agent an "output" function`;
  throw new TaskError(message, { code: "no_output" });
}
