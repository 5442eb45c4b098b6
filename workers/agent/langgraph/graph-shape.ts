import { TASKS, type CheckpointTuple } from "@langchain/langgraph-checkpoint";
import { z } from "zod";
import type { Failure } from "../../../sdk/index.ts";
import { SetupError } from "../../../shared/settings/setup-error.ts";
import { missingNode } from "../history/divergence.ts";

/** The parts of a compiled graph that say which nodes it has. */
interface Shape {
  nodes: Record<string, { subgraphs?: Shape[] | undefined }>;
  interruptBefore?: string | string[] | undefined;
  interruptAfter?: string | string[] | undefined;
}

const Compiled: z.ZodType<Shape> = z.object({
  nodes: z.record(z.string(), z.object({ subgraphs: z.lazy(() => z.array(Compiled).optional().catch(undefined)) })),
  interruptBefore: z.union([z.string(), z.array(z.string())]).optional(),
  interruptAfter: z.union([z.string(), z.array(z.string())]).optional(),
});
/** LangChain's `createAgent` keeps its graph in a field. */
const AnyGraph = z.union([Compiled, z.object({ graph: Compiled }).transform(({ graph }) => graph)]);
const Sends = z.array(z.object({ node: z.string() })).catch([]);
const TRIGGER = "branch:to:";

/** Checks what `graph` returned, and gives the way to find why a stored checkpoint cannot be resumed on it. */
export function resumableOn(agent: string, graph: unknown): (tuple: CheckpointTuple) => Failure | undefined {
  const shape = AnyGraph.safeParse(graph).data;
  if (!shape)
    throw new SetupError(`The graph of the agent ${agent} is not a compiled LangGraph graph: return graph.compile()`);
  if (hasBreakpoints(shape)) {
    throw new SetupError(
      `The graph of the agent ${agent} sets interruptBefore or interruptAfter, which a crash could skip: call interrupt() in the node, or give its tool an approval`,
    );
  }

  return ({ config, checkpoint }) => {
    const path = String(config.configurable?.checkpoint_ns).split("|").filter(Boolean);
    const owner = path.reduce<Shape | undefined>(
      (outer, part) => outer?.nodes[part.split(":")[0] ?? ""]?.subgraphs?.[0],
      shape,
    );
    const pending = [
      ...Object.keys(checkpoint.channel_values).flatMap((channel) =>
        channel.startsWith(TRIGGER) ? channel.slice(TRIGGER.length) : [],
      ),
      ...sendsIn(checkpoint.channel_values[TASKS]),
    ];
    const gone = owner && pending.find((node) => !(node in owner.nodes));
    return gone ? missingNode(agent, gone) : undefined;
  };
}

function sendsIn(stored: unknown): string[] {
  return Sends.parse(Array.isArray(stored) ? stored.flat() : []).map(({ node }) => node);
}

function hasBreakpoints({ nodes, interruptBefore, interruptAfter }: Shape): boolean {
  if (interruptBefore?.length || interruptAfter?.length) return true;
  return Object.values(nodes).some(({ subgraphs = [] }) => subgraphs.some(hasBreakpoints));
}
