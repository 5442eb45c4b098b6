import { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import { GraphRecursionError, INTERRUPT, isGraphInterrupt } from "@langchain/langgraph";
import type { GraphAgent } from "../../../sdk/agent.ts";
import { TaskError, type AgentInfo } from "../../../sdk/index.ts";
import type { AgentParts } from "../context/agent-context.ts";
import { pauseCaught } from "../context/frame.ts";
import { Speech } from "../langgraph/answer/speech.ts";
import { declarationsOf } from "../langgraph/graph-declarations.ts";
import { noteInterrupts, resumeInput } from "../langgraph/graph-interrupts.ts";
import { GraphRun } from "../langgraph/graph-run.ts";
import { resumableOn, stepLimitOf } from "../langgraph/graph-shape.ts";
import { watchInvocations } from "../langgraph/invocations/invocations.ts";
import { OutageWatch } from "../langgraph/outage-watch.ts";
import { runValuesOf } from "../langgraph/run-values.ts";
import { Reviews } from "../langgraph/reviews/reviews.ts";
import { FleetStore } from "../langgraph/store/fleet-store.ts";
import type { Items } from "../langgraph/store/stored-items.ts";
import type { CheckpointedGraph, GraphCheckpoints } from "../langgraph/stored-checkpoints.ts";
import { Suspensions } from "../langgraph/suspensions.ts";
import { contentsOf, type GraphContents } from "../own-tools/find-tools.ts";
import { ToolSchemas } from "../own-tools/tool-schemas.ts";
import { watchTools, type NoticeTools } from "../own-tools/unadopted-tools.ts";
import type { Execute } from "../run/run-task.ts";
import type { Run } from "../run/run.ts";
import { graphFrom } from "./graph-factory.ts";
import { answerOf, checkInput, inputOf } from "./graph-io.ts";
import { langChainTools } from "./langchain-tools.ts";
import { refuseRequest } from "./typed-data.ts";
import { keepFailureMessages } from "./thrown-failure.ts";

const DEFAULT_MAX_STEPS = 100;

export interface GraphDependencies {
  noticeTools: NoticeTools;
  openCheckpoints(run: Run, graph: CheckpointedGraph, suspensions: Suspensions): GraphCheckpoints;
  openItems(this: void, run: Run): Items;
  /** Handlers that see each model and tool of a graph start, beside the fleet's own. */
  graphCallbacks: BaseCallbackHandler[];
}

interface BuiltGraph extends CheckpointedGraph {
  compiled: { invoke(input: unknown, config: object): Promise<unknown> };
  contents: GraphContents;
  recursionLimit: number;
  watchToolsOf(run: Run): void;
}

/** A graph is built and checked once, unless the agent gives a factory of graphs. */
export function buildGraph(
  agent: GraphAgent,
  parts: AgentParts,
  typed: AgentInfo[],
  noticeTools: NoticeTools = () => {},
): { graphFor: (run: Run) => Promise<BuiltGraph> } {
  const { model, currentFrame } = parts;
  const tools = langChainTools(agent, typed, currentFrame);
  const toolNames = tools.map(({ name }) => name);
  const checked = (compiled: BuiltGraph["compiled"]): BuiltGraph => {
    const contents = contentsOf(compiled);
    keepFailureMessages(contents);
    return {
      compiled,
      contents,
      recursionLimit: agent.maxSteps ?? stepLimitOf(compiled) ?? DEFAULT_MAX_STEPS,
      everyStep: agent.checkpoints !== "effects",
      checkResumable: resumableOn(agent.name, compiled),
      watchToolsOf: watchTools(agent.name, { contents, toolNames }, noticeTools),
    };
  };
  const given = agent.graph({ model, tools, context: () => currentFrame().context });
  if (typeof given === "function") {
    return { graphFor: async (run) => checked(await graphFrom(given, agent, run, parts)) };
  }
  const graph = checked(given);
  return { graphFor: async () => graph };
}

/** Runs a graph that the user wrote. */
export function graphAgent(
  agent: GraphAgent,
  parts: AgentParts,
  typed: AgentInfo[],
  dependencies: GraphDependencies,
): Execute {
  const { graphFor } = buildGraph(agent, parts, typed, dependencies.noticeTools);
  const store = new FleetStore(parts.currentFrame, dependencies.openItems);

  return async (run) => {
    const graph = await graphFor(run);
    watchInvocations(graph.compiled);
    graph.watchToolsOf(run);
    const { recursionLimit } = graph;
    const suspensions = new Suspensions();
    const checkpoints = dependencies.openCheckpoints(run, graph, suspensions);
    const graphRun = new GraphRun(run, parts, checkpoints, suspensions);
    const task = { agent, declared: declarationsOf(graph.compiled), run, context: graphRun.frame.context };
    const values = await runValuesOf(agent, task.declared, task.context);
    if ("fault" in values) return refuseRequest(run, { code: "invalid_context", message: values.fault });
    const schemas = new ToolSchemas(graph.contents);
    const reviews = new Reviews(run, schemas);
    const hasBegun = await checkpoints.begun();
    const input = hasBegun ? await resumeInput(run, checkpoints, reviews) : await inputOf(task, checkpoints);
    if (!hasBegun) await checkInput(task, graph.compiled, input);
    const speech = new Speech(graphRun.frame, agent, task.declared);
    const callbacks = [speech, schemas, reviews, new OutageWatch(run), ...dependencies.graphCallbacks];
    const state = await graphRun
      .invoke(values, (config) => graph.compiled.invoke(input, { ...config, callbacks, store, recursionLimit }))
      .catch((error: unknown) => {
        // The graph has not begun, since the question at its breakpoint is open.
        if (isGraphInterrupt(error)) return { [INTERRUPT]: [] };
        if (suspensions.wasCaught && suspensions.allInTools) return run.pauseWhenQuiet();
        if (!(error instanceof GraphRecursionError)) return reviews.askAgainOrThrow(error);
        throw new TaskError(`The graph had not ended after ${recursionLimit} steps`, { code: "step_limit" });
      });
    if (await noteInterrupts(run, state, reviews)) return "paused";
    if (run.waiting) throw pauseCaught();
    // First, since later tasks must not start from the state of one that fails here.
    const answer = await answerOf(task, state, speech.lastReply);
    await checkpoints.complete();
    return answer;
  };
}
