import { bundledConfig } from "../../bundled/index.ts";
import type { Config } from "../../sdk/index.ts";
import { startTestFleet, type TestFleetOptions } from "../support/fleet.ts";
import type { ModelRequest, ScriptedModel, ScriptedReply } from "../support/scripted-model.ts";

/** The bundled agents, on the offline engine or on a scripted OpenAI-compatible server. */
export async function startBundledFleet({
  model,
  config = bundledConfig,
  ...options
}: TestFleetOptions & { model?: ScriptedModel; config?: Config } = {}) {
  const none = { apiKey: undefined, baseUrl: undefined };
  const openai = { apiKey: "test-key", baseUrl: model?.url };
  const scripted = { name: "openai:scripted", temperature: undefined, timeoutMs: 30_000, openai, anthropic: none };
  const settings = { ...options.settings, ...(model && { model: scripted }) };
  const fleet = await startTestFleet(config, { ...options, settings });
  const { client } = fleet;

  async function events({ id }) {
    const all = [];
    for await (const event of client.stream(id)) all.push(event);
    return all;
  }
  return {
    ...fleet,
    events,
    ask: (text: string, details = {}) => client.submit({ ...details, text, wait: true }),
    answer: ({ id }, text: string) => client.answer(id, { text, wait: true }),
    /** The delegations, handoffs and tool calls of an ended task's tree, in order. */
    steps: async (task) => {
      return (await events(task)).flatMap(({ type, data }) => {
        if (type === "tool_start") return `${data.agent} calls ${data.tool}`;
        if (type === "delegate") return `${data.agent} delegates to ${data.to}`;
        return type === "handoff" ? `${data.agent} hands to ${data.to}` : [];
      });
    },
    /** Calls a tool as an MCP client would, and gives its result or `{error}`. */
    callTool: async (name: string, given: object) => {
      const response = await fetch(new URL("/tools/call", fleet.toolsUrl), {
        method: "POST",
        headers: { "content-type": "application/json", authorization: `Bearer ${fleet.settings.toolsToken}` },
        body: JSON.stringify({ name, arguments: given }),
      });
      const { result, error } = await response.json();
      return result ?? { error };
    },
  };
}

export const scenarioOf = (task) => task.artifacts.find(({ name }) => name === "routing")?.data.scenario;
export const inDays = (days: number) => new Date(Date.now() + days * 86_400_000).toISOString().slice(0, 10);
export const call = (name: string, given: object): ScriptedReply => ({ calls: [{ name, arguments: given }] });
export const route = (...steps: object[]) => call("route", { steps });
export const routeTo = (agent: string) => route({ agent, request: "Do it" });
/** The last tool result that the model was sent. */
export const lastResult = ({ results }: ModelRequest) => JSON.parse(results.at(-1));

/** A script that gives these replies in turn. A function makes its reply from the request. */
export function inTurn(...replies: (ScriptedReply | string | ((request: ModelRequest) => ScriptedReply | string))[]) {
  return (request: ModelRequest) => {
    const next = replies.shift() ?? { error: { status: 400, message: "The script has no reply left" } };
    return typeof next === "function" ? next(request) : next;
  };
}
