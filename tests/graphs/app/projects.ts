/** The source of an uncompiled graph that answers with the value of an expression, in which `config` is the node's. */
export function builderSaying(expression: string): string {
  return `new StateGraph(MessagesAnnotation)
    .addNode("say", async (state, config) => ({ messages: [{ role: "assistant", content: String(${expression}) }] }))
    .addEdge("__start__", "say")`;
}

export const IMPORTS = 'import { MessagesAnnotation, StateGraph } from "@langchain/langgraph";';

/** A module whose export `graph` answers with the value of an expression. */
export function graphSaying(expression: string, preamble = ""): string {
  return `${preamble}\n${IMPORTS}\nexport const graph = ${builderSaying(expression)}.compile();`;
}

export function appFile(more: object = {}): string {
  return JSON.stringify({ graphs: { agent: "./graph.ts:graph" }, ...more }, null, 2);
}
