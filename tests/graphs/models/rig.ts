import { ChatAnthropic } from "@langchain/anthropic";
import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ChatOpenAI } from "@langchain/openai";
import { afterAll, beforeEach, expect } from "vitest";
import type { Task } from "../../../sdk/client/index.ts";
import { defineAgent, type Agent, type Config } from "../../../sdk/index.ts";
import { createLog } from "../../../shared/log.ts";
import { replay } from "../../../workers/agent/replay/replay.ts";
import { startTestFleet } from "../../support/fleet.ts";
import { ended } from "../../support/notes.ts";
import { startScriptedAnthropic } from "../../support/scripted-anthropic.ts";
import { startScriptedGemini } from "../../support/scripted-gemini.ts";
import { startScriptedOpenAi } from "../../support/scripted-openai.ts";

export const KEY = "a-secret-of-the-project";

export async function startProviders() {
  const servers = {
    openAi: await startScriptedOpenAi(),
    claude: await startScriptedAnthropic(),
    gemini: await startScriptedGemini(),
  };
  const all = Object.values(servers);
  beforeEach(() => all.forEach((server) => server.script([])));
  afterAll(() => Promise.all(all.map((server) => server.stop())));
  const common = { apiKey: KEY, maxRetries: 0, metadata: { price: { input: 4_000, output: 8_000 } } };
  const openAiOptions = { ...common, configuration: { baseURL: servers.openAi.url } };
  const claudeOptions = { ...common, anthropicApiUrl: servers.claude.url };
  return {
    ...servers,
    requestCount: () => all.reduce((sum, { requests }) => sum + requests.length, 0),
    openAiOptions,
    claudeOptions,
    /** A scripted reply of either costs 0.1 dollars. */
    ownOpenAi: (fields: object = {}) => new ChatOpenAI({ ...openAiOptions, model: "own-gpt", ...fields }),
    ownClaude: (fields: object = {}) => new ChatAnthropic({ ...claudeOptions, model: "claude-haiku-4-5", ...fields }),
  };
}

export const agent = (name: string, fields: object) => defineAgent({ name, description: name, ...fields } as Agent);

/** A graph of one node, whose result is the answer. */
export const oneNode = (node: (parts) => Promise<string>) => ({
  graph: (parts) =>
    new StateGraph(MessagesAnnotation)
      .addNode("only", async () => ({ messages: [{ role: "ai", content: await node(parts) }] }))
      .addEdge(START, "only")
      .compile(),
});

export async function startModelFleet(config: Config & { agents: Agent[] }, requestCount: () => number) {
  const fleet = await startTestFleet(config);
  afterAll(() => fleet.stop());
  const { client } = fleet;
  const spansOf = async ({ id }: Task, wanted: string) =>
    (await client.trace(id)).spans.filter(({ kind }) => kind === wanted);
  return {
    ...fleet,
    spansOf,
    run: async (name: string, text = "Go", contextId?: string) =>
      ended(client, (await client.submit({ agent: name, text, contextId })).id),
    runEnds: async (task: Task) => (await spansOf(task, "run")).map(({ outcome }) => outcome),
    /** The trace goes through JSON, as a file does. */
    async expectReplay(this: void, { id }: Task) {
      const before = requestCount();
      const trace = JSON.parse(JSON.stringify(await client.trace(id)));
      const report = await replay(trace, config.agents, { settings: fleet.settings, log: createLog("silent") });
      expect(report).toMatchObject({ differences: [], notes: [] });
      expect(requestCount()).toBe(before);
    },
  };
}
