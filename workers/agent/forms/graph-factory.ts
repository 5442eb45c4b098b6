import type { Graph, GraphAgent, GraphFactory } from "../../../sdk/agent.ts";
import { functionFrame, type AgentParts } from "../context/agent-context.ts";
import { declarationsOf } from "../langgraph/graph-declarations.ts";
import { runValuesOf, type RunValues } from "../langgraph/run-values.ts";
import type { Run } from "../run/run.ts";

/**
 * Calls a factory for one run, as LangGraph's server does, so its graph may differ by user. Only a graph can say which
 * keys of the metadata are meant for it, so the factory is called again if the request turns out to have some.
 */
export async function graphFrom(factory: GraphFactory, agent: GraphAgent, run: Run, parts: AgentParts): Promise<Graph> {
  const request = functionFrame(run, parts).context;
  // With no schemas there is no fault. The run checks the values against the graph that it gets.
  async function valuesWith(contextKeys: string[]): Promise<RunValues> {
    const values = await runValuesOf(agent, { ...declarationsOf(undefined), contextKeys }, request);
    return "fault" in values ? { configurable: {}, context: {} } : values;
  }
  const build = async ({ configurable, context }: RunValues): Promise<Graph> =>
    factory(
      { configurable: { ...configurable, thread_id: run.request.contextId }, context, signal: run.signal },
      { accessContext: "threads.create_run", executionRuntime: { context } },
    );

  const undeclared = await valuesWith([]);
  const graph = await build(undeclared);
  const declared = await valuesWith(declarationsOf(graph).contextKeys);
  return countKeys(declared) > countKeys(undeclared) ? build(declared) : graph;
}

function countKeys({ configurable, context }: RunValues): number {
  return Object.keys(configurable).length + Object.keys(context).length;
}
