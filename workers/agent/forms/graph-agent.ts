import { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import { AIMessage, BaseMessage } from "@langchain/core/messages";
import { GraphRecursionError } from "@langchain/langgraph";
import { z } from "zod";
import type { GraphAgent } from "../../../sdk/agent.ts";
import { TaskError, type AgentContext, type AgentInfo } from "../../../sdk/index.ts";
import type { Log } from "../../../shared/log.ts";
import type { AgentParts } from "../context/agent-context.ts";
import { conversationToKeep } from "../context/conversation.ts";
import { pauseCaught } from "../context/frame.ts";
import { readFiles, reportUnread } from "../context/read-files.ts";
import { GraphCallbacks } from "../langgraph/graph-callbacks.ts";
import { noteInterrupts, resumeInput } from "../langgraph/graph-interrupts.ts";
import { GraphRun } from "../langgraph/graph-run.ts";
import { resumableOn } from "../langgraph/graph-shape.ts";
import type { CheckpointedGraph, GraphCheckpoints } from "../langgraph/stored-checkpoints.ts";
import { Suspensions } from "../langgraph/suspensions.ts";
import type { Answer, Execute } from "../run/run-task.ts";
import type { Run } from "../run/run.ts";
import { langChainTools } from "./langchain-tools.ts";
import { answerWith } from "./typed-data.ts";

const DEFAULT_MAX_STEPS = 100;
const WithMessages = z.object({ messages: z.array(z.unknown()) });
const WithResponse = z.object({ structuredResponse: z.unknown().optional() });

export interface GraphDependencies {
  log: Log;
  openCheckpoints(run: Run, graph: CheckpointedGraph, suspensions: Suspensions): GraphCheckpoints;
  /** Handlers that see each model and tool of a graph start, beside the fleet's own. */
  graphCallbacks: BaseCallbackHandler[];
}

interface BuiltGraph extends CheckpointedGraph {
  compiled: { invoke(input: unknown, config: object): Promise<unknown> };
  toolNames: string[];
}

export function buildGraph(agent: GraphAgent, { model, currentFrame }: AgentParts, typed: AgentInfo[]): BuiltGraph {
  const tools = langChainTools(agent, typed, currentFrame);
  const compiled = agent.graph({ model, tools, context: () => currentFrame().context });
  return {
    compiled,
    toolNames: tools.map(({ name }) => name),
    everyStep: agent.checkpoints !== "effects",
    checkResumable: resumableOn(agent.name, compiled),
  };
}

/** Runs a graph that the user wrote. */
export function graphAgent(
  agent: GraphAgent,
  parts: AgentParts,
  typed: AgentInfo[],
  dependencies: GraphDependencies,
): Execute {
  const graph = buildGraph(agent, parts, typed);
  const recursionLimit = agent.maxSteps ?? DEFAULT_MAX_STEPS;

  const seenTools = new Set(graph.toolNames);
  const warnOfLocalTool = (tool: string): void => {
    if (seenTools.has(tool)) return;
    seenTools.add(tool);
    dependencies.log.warn(
      { agent: agent.name, tool },
      "this tool runs inside the graph, so a crash can repeat it and no approval guards it; declare it with defineTool",
    );
  };

  return async (run) => {
    const suspensions = new Suspensions();
    const checkpoints = dependencies.openCheckpoints(run, graph, suspensions);
    const graphRun = new GraphRun(run, parts, checkpoints, suspensions);
    const { context } = graphRun;
    const input = (await checkpoints.begun())
      ? await resumeInput(run, checkpoints)
      : (agent.input?.(context) ?? { messages: await openingMessages(run, checkpoints) });
    const callbacks = [new GraphCallbacks(run, warnOfLocalTool), ...dependencies.graphCallbacks];
    const state = await graphRun
      .invoke((config) => graph.compiled.invoke(input, { ...config, callbacks, recursionLimit }))
      .catch((error: unknown) => {
        if (!(error instanceof GraphRecursionError)) throw error;
        throw new TaskError(`The graph had not ended after ${recursionLimit} steps`, { code: "step_limit" });
      });
    if (await noteInterrupts(run, state)) return "paused";
    if (run.waiting) throw pauseCaught();
    // First, since later tasks must not start from the state of one that fails here.
    const answer = await answerOf(agent, state, context, run);
    await checkpoints.complete();
    return answer;
  };
}

/** Files are read before they enter the state. So they are read once, and a model of the graph's own gets them too. */
async function openingMessages(run: Run, checkpoints: GraphCheckpoints): Promise<BaseMessage[]> {
  const { messages, unread } = await readFiles(conversationToKeep(run.request, await checkpoints.unseenTurns()), run);
  reportUnread(run, unread);
  return messages;
}

function answerOf(agent: GraphAgent, state: unknown, context: AgentContext, run: Run): Promise<Answer> {
  if (agent.output) {
    const last = WithMessages.safeParse(state).data?.messages.at(-1);
    return answerWith(run, agent.output(state, context), AIMessage.isInstance(last) ? last.text : "");
  }
  if (!agent.returns) return answerWith(run, defaultOutput(agent, state, run));
  const response = WithResponse.safeParse(state).data?.structuredResponse;
  return answerWith(run, response === undefined ? state : response);
}

function defaultOutput(agent: GraphAgent, state: unknown, { journal }: Run): string {
  if (typeof state === "string") return state;
  const last = WithMessages.safeParse(state).data?.messages.at(-1);
  if (BaseMessage.isInstance(last)) return last.text;
  if (journal.answer !== "") return journal.answer;
  const message = `The graph of ${agent.name} ended with no messages in its state: give the agent an "output" function`;
  throw new TaskError(message, { code: "no_output" });
}
