import { z } from "zod";

/** LangChain's node that runs tools, or LangGraph's. */
export interface ToolNode {
  tools: unknown[];
  handleToolErrors: unknown;
}

const Node = z.object({ bound: z.unknown().optional(), subgraphs: z.array(z.unknown()).catch([]) });
const Graph = z.object({ nodes: z.record(z.string(), Node) });
const AnyGraph = z.union([Graph, z.object({ graph: Graph }).transform(({ graph }) => graph)]);

/** Those of a graph and of its subgraphs. A graph that a node or a tool invokes by itself cannot be seen. */
export function toolNodesOf(graph: unknown): ToolNode[] {
  return Object.values(AnyGraph.safeParse(graph).data?.nodes ?? {}).flatMap(({ bound, subgraphs }) =>
    isToolNode(bound) ? [bound] : subgraphs.flatMap(toolNodesOf),
  );
}

function isToolNode(node: unknown): node is ToolNode {
  return (
    typeof node === "object" &&
    node !== null &&
    "handleToolErrors" in node &&
    "tools" in node &&
    Array.isArray(node.tools)
  );
}
