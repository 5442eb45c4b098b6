import { randomUUID } from "node:crypto";
import { Annotation, START, StateGraph, type BaseStore } from "@langchain/langgraph";
import { expect } from "vitest";
import type { Client } from "../../../sdk/client/index.ts";
import { defineAgent, type AgentContext } from "../../../sdk/index.ts";
import { note } from "../../support/notes.ts";

export type Code<Result = unknown> = (store: BaseStore, ctx: AgentContext) => Promise<Result>;

export const Text = Annotation.Root({ text: Annotation<string>() });
const codes = new Map<string, Code>();
const results = new Map<string, unknown>();

/** A graph of one node, which runs the code that the request names. */
export function coded(name: string, nodeOptions = {}) {
  return defineAgent({
    name,
    description: name,
    tools: [note],
    graph: ({ context }) =>
      new StateGraph(Text)
        .addNode(
          "node",
          async ({ text }, { store }) => {
            const result = await codes.get(text)!(store!, context());
            results.set(text, result);
            return { text: typeof result === "string" ? result : "done" };
          },
          nodeOptions,
        )
        .addEdge(START, "node")
        .compile(),
    input: ({ text }) => ({ text }),
    output: ({ text }) => text,
  });
}

export function requestFor(code: Code): string {
  const text = randomUUID();
  codes.set(text, code);
  return text;
}

/** Runs code in a node of a task that must complete, and gives its result. */
export async function inNode<Result>(client: Client, code: Code<Result>, agent = "coded"): Promise<Result> {
  const text = requestFor(code);
  expect(await client.submit({ agent, text, wait: true })).toMatchObject({ state: "completed", error: null });
  return results.get(text) as Result;
}

export async function valuesIn(client: Client, ...namespace: string[]): Promise<unknown[]> {
  return (await client.storeItems(namespace)).items.map(({ value }) => value);
}
