import { randomUUID } from "node:crypto";
import { AIMessage, ToolMessage, type BaseMessage } from "@langchain/core/messages";
import type { StructuredToolInterface } from "@langchain/core/tools";
import {
  InMemoryStore,
  MessagesAnnotation,
  START,
  StateGraph,
  type LangGraphRunnableConfig,
} from "@langchain/langgraph";
import { ToolNode } from "@langchain/langgraph/prebuilt";
import { flattenConfig } from "../../../apps/launcher/config/flatten-config.ts";
import { defineAgent, type Agent, type GraphKit } from "../../../sdk/index.ts";
import { createLog } from "../../../shared/log.ts";
import { replay } from "../../../workers/agent/replay/replay.ts";
import { startTestFleet } from "../../support/fleet.ts";
import { pendingApprovals } from "../../support/notes.ts";

export type Code = (config: LangGraphRunnableConfig, kit: GraphKit) => unknown;

/** A fleet whose agent `node` is a graph of one node, which runs whatever code a test gives it. */
export async function startRig(model: { url: string }, others: Agent[]) {
  const codes = new Map<string, Code>();
  const node = defineAgent({
    name: "node",
    description: "Runs a test's code",
    attempts: 1,
    model: { name: "openai:m", baseUrl: model.url, apiKey: "k" },
    budget: { toolCalls: 20 },
    graph: (kit) =>
      new StateGraph(MessagesAnnotation)
        .addNode(
          "only",
          async ({ messages }, config) => {
            const value = await codes.get(messages[0]!.text)!(config, kit);
            return { messages: [new AIMessage(JSON.stringify(value ?? null))] };
          },
          { retryPolicy: { retryOn: ({ message }) => message === "Again", initialInterval: 1, logWarning: false } },
        )
        .addEdge(START, "only")
        .compile({ store: new InMemoryStore() }),
  });
  const config = { agents: [node, ...others] };
  const fleet = await startTestFleet(config);
  const { client } = fleet;

  function submit(code: Code) {
    const text = randomUUID();
    codes.set(text, code);
    return client.submit({ agent: "node", text });
  }
  return {
    ...fleet,
    submit,
    /** The task once it has ended or waits for a person. */
    run: async (code: Code) => client.wait((await submit(code)).id),
    /** The one approval that a task waits for. */
    async approvalOf(this: void, { id }: { id: string }) {
      await client.wait(id);
      const [approval, ...more] = await pendingApprovals(client, id);
      if (!approval || more.length > 0) throw new Error(`Not one approval: ${JSON.stringify(await client.get(id))}`);
      return approval;
    },
    async valueOf(this: void, { id }: { id: string }) {
      const task = await client.wait(id);
      if (task.state !== "completed") throw new Error(`Not completed: ${JSON.stringify(task)}`);
      return JSON.parse(task.text!);
    },
    replayed: async ({ id }: { id: string }) =>
      replay(await client.trace(id), flattenConfig(config).agents, {
        settings: fleet.settings,
        log: createLog("silent"),
      }),
  };
}

/** Has a ToolNode answer one message with these calls, each a tool and its arguments. */
export async function answersTo(...calls: [StructuredToolInterface, Record<string, unknown>][]) {
  const tool_calls = calls.map(([{ name }, args]) => ({ name, args, id: randomUUID() }));
  const node = new ToolNode(calls.map(([tool]) => tool));
  const messages: BaseMessage[] = await node.invoke([new AIMessage({ content: "", tool_calls })]);
  return messages.map((message, place) => {
    if (!ToolMessage.isInstance(message) || message.tool_call_id !== tool_calls[place]!.id) return "another's answer";
    return message.status === "error" ? `failed: ${message.text}` : message.text;
  });
}
