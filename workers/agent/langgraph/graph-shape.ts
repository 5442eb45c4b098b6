import { TASKS, type CheckpointTuple } from "@langchain/langgraph-checkpoint";
import type { BaseChannel } from "@langchain/langgraph/channels";
import { z } from "zod";
import type { Failure } from "../../../sdk/index.ts";
import { CHANNEL_MARK, nodesIn, TRIGGER_PREFIX } from "../../../shared/checkpoints/index.ts";
import { SetupError } from "../../../shared/errors.ts";
import { missingNode } from "../history/divergence.ts";

const Fields = z.record(z.string(), z.unknown());
/** The parts of a compiled graph that say what it has, and what `withConfig` has given it. */
const Shape = z.object({
  nodes: z.record(z.string(), z.object({ subgraphs: z.array(z.unknown()).catch([]) })),
  channels: Fields.optional(),
  config: z
    .object({ recursionLimit: z.number(), configurable: Fields, context: Fields.optional().catch(undefined) })
    .partial()
    .catch({}),
  builder: z.custom<object>((builder) => typeof builder === "object" && builder !== null).optional(),
});
/** LangChain's `createAgent` keeps its graph in a field. */
const AnyGraph = z.union([Shape, z.object({ graph: Shape }).transform(({ graph }) => graph)]);
const Sends = z.array(z.object({ node: z.string() })).catch([]);

type Shape = z.infer<typeof Shape>;
export type Channels = Record<string, BaseChannel>;

export function shapeOf(graph: unknown): Shape | undefined {
  return AnyGraph.safeParse(graph).data;
}

/** Checks what `graph` returned, and gives the way to find why a stored checkpoint cannot be resumed on it. */
export function resumableOn(agent: string, graph: unknown): (tuple: CheckpointTuple) => Failure | undefined {
  const shape = shapeOf(graph);
  if (!shape)
    throw new SetupError(`The graph of the agent ${agent} is not a compiled LangGraph graph: return graph.compile()`);

  return ({ config, checkpoint }) => {
    const owner = nodesIn(String(config.configurable?.checkpoint_ns)).reduce<Shape | undefined>(
      (outer, node) => shapeOf(outer?.nodes[node]?.subgraphs[0]),
      shape,
    );
    const pending = [
      ...Object.keys(checkpoint.channel_values).flatMap((channel) =>
        channel.startsWith(TRIGGER_PREFIX) ? channel.slice(TRIGGER_PREFIX.length) : [],
      ),
      ...sendsIn(checkpoint.channel_values[TASKS]),
    ];
    const gone = owner && pending.find((node) => !(node in owner.nodes));
    return gone ? missingNode(agent, gone) : undefined;
  };
}

export function sendsIn(stored: unknown): string[] {
  return Sends.parse(Array.isArray(stored) ? stored.flat() : []).map(({ node }) => node);
}

/** The `recursionLimit` that the graph was given by `withConfig`. */
export function stepLimitOf(graph: unknown): number | undefined {
  return shapeOf(graph)?.config.recursionLimit;
}

/** Undefined for a subgraph that a node invokes without naming it in its `subgraphs`. */
export function channelsOf(graph: unknown, namespace: string): Channels | undefined {
  let owner = shapeOf(graph);
  for (const node of nodesIn(namespace)) {
    const [only, another] = owner?.nodes[node]?.subgraphs ?? [];
    owner = another ? undefined : shapeOf(only);
  }
  const isChannel = (entry: [string, unknown]): entry is [string, BaseChannel] =>
    typeof entry[1] === "object" && entry[1] !== null && CHANNEL_MARK in entry[1];
  return owner?.channels && Object.fromEntries(Object.entries(owner.channels).filter(isChannel));
}
