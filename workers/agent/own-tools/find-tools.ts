import { toJsonSchema } from "@langchain/core/utils/json_schema";
import { isInteropZodSchema } from "@langchain/core/utils/types";
import { z } from "zod";
import type { LangChainTool } from "../../../sdk/adopt-tool.ts";

/** deepagents gives every agent these. By default their files are a part of the graph's state. */
const FILE_TOOLS = ["ls", "read_file", "write_file", "edit_file", "glob", "grep"];
/** It adds these too. `execute` is offered to the model only if the files are in a sandbox. */
const MORE_FILE_TOOLS = ["delete", "execute"];
const HANDOFF = /^transfer_(?:back_)?to_(.+)$/;

const Nodes = z.record(z.string(), z.unknown()).catch({});
const WithProperties = z.object({ properties: z.record(z.string(), z.unknown()) });

export type FoundTool = Pick<LangChainTool, "name" | "schema">;

export interface GraphContents {
  /** Those of its tool nodes and of its subgraphs', with its middleware's. A tool that a node's code calls is not seen. */
  tools: FoundTool[];
  /** The nodes that hold them. */
  toolNodes: object[];
  /** As a handoff's name spells them. */
  nodes: Set<string>;
  /** The names of the tools that deepagents has made for files, and that the app therefore cannot wrap. */
  fileTools: Set<string>;
}

export function contentsOf(graph: unknown): GraphContents {
  const contents: GraphContents = { tools: [], toolNodes: [], nodes: new Set(), fileTools: new Set() };
  const seen = new Set<unknown>();

  function visit(part: unknown): void {
    if (typeof part !== "object" || part === null || seen.has(part)) return;
    seen.add(part);
    const field = (name: string): unknown => Reflect.get(part, name);
    for (const [name, node] of Object.entries(Nodes.parse(field("nodes")))) {
      contents.nodes.add(name.trim().replaceAll(/\s+/g, "_").toLowerCase());
      visit(node);
    }
    // LangChain's `createAgent` keeps its graph in a field. A node, like `withConfig`, keeps its runnable in `bound`.
    for (const inner of [field("graph"), field("bound"), field("subgraphs"), field("steps")].flat()) visit(inner);

    const tools = [field("tools")].flat().filter(isTool);
    contents.tools.push(...tools);
    if (tools.length > 0) contents.toolNodes.push(part);
    if (FILE_TOOLS.every((name) => tools.some((tool) => tool.name === name))) {
      for (const name of [...FILE_TOOLS, ...MORE_FILE_TOOLS]) contents.fileTools.add(name);
    }
  }

  visit(graph);
  return contents;
}

export function isTool(value: unknown): value is FoundTool {
  return typeof value === "object" && value !== null && "schema" in value && "name" in value && "invoke" in value;
}

/**
 * Whether this is a tool of LangChain's own libraries that only steers the graph or changes its state. A name alone does
 * not show that: `transfer_to_savings` may move money.
 */
export function onlyChangesState(tool: FoundTool, { nodes }: GraphContents): boolean {
  const [, target] = HANDOFF.exec(tool.name) ?? [];
  if (target !== undefined) return nodes.has(target) && fieldsOf(tool) === "";
  if (tool.name === "write_todos") return fieldsOf(tool) === "todos";
  return tool.name === "task" && fieldsOf(tool) === "description,subagent_type";
}

function fieldsOf({ schema }: FoundTool): string | undefined {
  try {
    const json = isInteropZodSchema(schema) ? toJsonSchema(schema) : schema;
    return Object.keys(WithProperties.parse(json).properties).toSorted().join();
  } catch {
    return undefined;
  }
}
