import type { BaseLanguageModelInput } from "@langchain/core/language_models/base";
import type { AIMessageChunk } from "@langchain/core/messages";
import type { Runnable } from "@langchain/core/runnables";
import { tool } from "@langchain/core/tools";
import { z } from "zod";
import type { Agent, AgentRequest } from "../../sdk/index.ts";
import type { ModelSettings } from "../../shared/settings/index.ts";
import { createAgentModel } from "../../workers/agent/models/agent-model.ts";

export const modelSettings: ModelSettings = {
  name: "offline",
  temperature: undefined,
  timeoutMs: 20_000,
  openai: { apiKey: undefined, baseUrl: undefined },
  anthropic: { apiKey: undefined, baseUrl: undefined },
  google: { apiKey: undefined, baseUrl: undefined },
};

export const double = tool(({ n }) => String(n * 2), {
  name: "double",
  description: "Doubles a number",
  schema: z.object({ n: z.number() }),
});

type ModelFields = Partial<Pick<Agent, "model" | "fallbackModel" | "offline" | "examples">>;

/** An agent's model with no fleet around it. What would stop the run is thrown as `{ stopped }`. */
export function hostedModel(fields: ModelFields, { settings = modelSettings, text = "Hello" } = {}) {
  const request: AgentRequest = {
    text,
    taskId: "task",
    contextId: "context",
    tenant: "default",
    metadata: {},
    history: [],
    profile: {},
    handedOver: null,
    timezone: "Asia/Shanghai",
    today: "2025-07-30",
  };
  const cancel = new AbortController();
  const thoughts: string[] = [];
  const replies: object[] = [];
  const paid: string[] = [];
  const model = createAgentModel(
    { name: "maths", description: "Does sums", instructions: "", ...fields },
    settings,
    () => ({
      request,
      signal: cancel.signal,
      agents: async () => [],
      think: (thought) => thoughts.push(thought),
      pay: async ({ name }) => (paid.push(name), () => {}),
      replied: (tokens) => replies.push(tokens),
      waitOut: (stopped) => Promise.reject(Object.assign(new Error("stopped"), { stopped })),
    }),
  );
  return { model, withTools: model.bindTools!([double]), thoughts, replies, paid, cancel };
}

/** Streams a reply and joins it, as the tool loop does. */
export async function streamed(model: Runnable<BaseLanguageModelInput, AIMessageChunk>, input: BaseLanguageModelInput) {
  const chunks = [];
  for await (const chunk of await model.stream(input)) chunks.push(chunk);
  return {
    pieces: chunks.map(({ text }) => text).filter(Boolean),
    reply: chunks.reduce((all, next) => all.concat(next)),
  };
}
