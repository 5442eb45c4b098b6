import { randomBytes } from "node:crypto";
import type { ModelOptions } from "../../sdk/agent.ts";
import { startScriptedAnthropic } from "./scripted-anthropic.ts";
import { checkSignatures, geminiError, geminiSignature, startScriptedGemini } from "./scripted-gemini.ts";
import {
  halves,
  isUsersText,
  scriptedTokens,
  sign,
  startScriptedModel,
  textOf,
  type ModelRequest,
  type Rule,
  type ScriptedModel,
} from "./scripted-model.ts";
import { chatFormat, openAiRules, startScriptedOpenAi, type ChatDialect } from "./scripted-openai.ts";
import { responses } from "./scripted-responses.ts";

const { input, output } = scriptedTokens;
const replies = ({ body }: ModelRequest) => body.messages.filter(({ role }) => role === "assistant");
const isForced = ({ body }: ModelRequest) => ![undefined, "auto", "none"].includes(body.tool_choice);

/** The replies with calls since the user last spoke. */
function openSteps({ body: { messages } }: ModelRequest) {
  const lastUser = messages.findLastIndex(({ role, content }) => role === "user" && isUsersText(textOf(content)));
  return messages.slice(lastUser).filter(({ tool_calls }) => tool_calls);
}

const deepSeek: ChatDialect = {
  rules: [
    // github.com/deepseek-ai/DeepSeek-V3/issues/1376
    (request) => isForced(request) && "Thinking mode does not support this tool_choice",
    // api-docs.deepseek.com/guides/thinking_mode
    (request) =>
      request.body.tools &&
      replies(request).some((reply) => typeof reply.reasoning_content !== "string") &&
      "The `reasoning_content` in the thinking mode must be passed back to the API.",
    // api-docs.deepseek.com/guides/json_mode, which has only `json_object`
    ({ schema }) => schema && "This response_format type is unavailable now",
  ],
  usage: ({ tokens = {} }) => ({
    prompt_tokens: input,
    completion_tokens: output,
    prompt_cache_hit_tokens: tokens.cached ?? 0,
    completion_tokens_details: { reasoning_tokens: tokens.reasoning ?? 0 },
  }),
};

const qwen: ChatDialect = {
  basePath: "/compatible-mode/v1",
  rules: [
    // github.com/QwenLM/qwen-code/issues/7659
    (request) =>
      isForced(request) &&
      request.body.enable_thinking !== false &&
      "The tool_choice parameter does not support being set to required or object in thinking mode",
  ],
};

const openRouter: ChatDialect = {
  basePath: "/api/v1",
  reasoning: (text) => {
    const detail = { type: "reasoning.text", format: "anthropic-claude-v1", index: 0 };
    const pieces = halves(text).map((piece) => ({ reasoning: piece, reasoning_details: [{ ...detail, text: piece }] }));
    return [...pieces, { reasoning_details: [{ ...detail, signature: sign(text) }] }];
  },
  rules: [
    // github.com/RooCodeInc/Roo-Code/pull/9506
    (request) =>
      replies(request).some(
        ({ reasoning, reasoning_details: details = [] }) =>
          (reasoning && details.length === 0) || details.some(({ text, signature }) => signature !== sign(text)),
      ) && "Reasoning details must be preserved in each request.",
  ],
  error: ({ status, message }) => ({
    error: { code: status, message: "Provider returned error", metadata: { raw: message } },
  }),
};

/** ai.google.dev/gemini-api/docs/thought-signatures, and github.com/spring-projects/spring-ai/issues/7019 */
const geminiCompatible: ChatDialect = {
  basePath: "/v1beta/openai",
  call: (place, name) =>
    place === 0 ? { extra_content: { google: { thought_signature: geminiSignature(name) } } } : {},
  rules: [
    (request) =>
      checkSignatures(
        openSteps(request).map(({ tool_calls: [call] }) => ({
          name: call.function.name,
          signature: call.extra_content?.google?.thought_signature,
        })),
      ),
  ],
  usage: ({ tokens = {} }) => ({
    prompt_tokens: input,
    completion_tokens: output - (tokens.reasoning ?? 0),
    total_tokens: input + output,
    prompt_tokens_details: { cached_tokens: tokens.cached },
  }),
  error: (error) => [geminiError(error)],
};

// github.com/charmbracelet/crush/issues/279. Calls and their results are no turns.
const strictTurns: Rule = ({ body: { messages } }) => {
  const turns = messages.filter(
    ({ role, tool_calls }, place) => role !== "tool" && !tool_calls && !(role === "system" && place === 0),
  );
  return (
    turns.some(({ role }, place) => role !== (place % 2 === 0 ? "user" : "assistant")) &&
    "After the optional system message, conversation roles must alternate user and assistant roles except for tool calls and results."
  );
};

const mistral: ChatDialect = {
  call: () => ({ id: randomBytes(5).toString("hex").slice(1) }),
  reasoning: (text) =>
    halves(text).map((piece) => ({ content: [{ type: "thinking", thinking: [{ type: "text", text: piece }] }] })),
  rules: [
    // github.com/karthink/gptel/issues/1203
    (request) => {
      const wrong = replies(request)
        .flatMap(({ tool_calls = [] }) => tool_calls)
        .find(({ id }) => !/^[a-zA-Z\d]{9}$/.test(id));
      return wrong && `Tool call id was ${wrong.id} but must be a-z, A-Z, 0-9, with a length of 9.`;
    },
    // github.com/datapizza-labs/datapizza-ai/issues/98
    ({ body: { messages } }) =>
      messages.some(({ role }, place) => role === "user" && messages[place - 1]?.role === "tool") &&
      "Unexpected role 'user' after role 'tool'",
    // github.com/BerriAI/litellm/issues/6323
    ({ body }) =>
      body.messages.at(-1).role === "assistant" && "Expected last role User or Tool for serving but got assistant",
    // It refuses any field that it does not list: github.com/editor-code-assistant/eca/issues/231
    ({ body }) =>
      (["max_completion_tokens", "store"].some((field) => field in body) ||
        body.messages.some(
          (message) => "reasoning_content" in message || (message.role === "user" && "name" in message),
        )) && {
        status: 422,
        message: "Extra inputs are not permitted",
      },
  ],
  error: ({ message, code }) => ({ object: "error", message, type: "invalid_request_error", code }),
};

/** With a model whose chat template wants strict turns. docs.vllm.ai/en/latest/features/tool_calling */
const vllm: ChatDialect = {
  reasoning: (text) => halves(text).map((piece) => ({ reasoning: piece })),
  rules: [strictTurns],
};

/** With a model that reasons in its text, and a window of 4,096 tokens. docs/context-length.mdx in ollama/ollama */
const ollama: ChatDialect = {
  heading: { system_fingerprint: "fp_ollama" },
  reasoning: (text) => ["<th", "ink>\n", ...halves(text), "\n</thi", "nk>\n\n"].map((content) => ({ content })),
  usage: () => ({ prompt_tokens: 4096, completion_tokens: output }),
};

/**
 * Azure's v1 API, where a request names a deployment, so that no name tells the model. Every deployment here is of
 * gpt-6-astra. learn.microsoft.com/azure/foundry/openai/api-version-lifecycle
 */
function startAzure(): Promise<ScriptedModel> {
  const modelOf = () => "gpt-6-astra";
  const prelude = { id: "", choices: [], prompt_filter_results: [{ prompt_index: 0, content_filter_results: {} }] };
  const [chat, newer] = [
    chatFormat({ basePath: "/openai/v1", rules: openAiRules(modelOf), prelude }),
    responses(modelOf),
  ];
  return startScriptedModel((path) => (path.includes("/responses") ? newer : chat), []);
}

const chatWith = (dialect: ChatDialect) => () => startScriptedModel(chatFormat(dialect), []);

const SERVICES = {
  "OpenAI's Responses API": [startScriptedOpenAi, { name: "openai:gpt-6-astra", api: "responses" }],
  "OpenAI's chat completions": [startScriptedOpenAi, { name: "openai:gpt-5.6", api: "chat" }],
  "Azure OpenAI": [startAzure, { name: "openai:production" }],
  Anthropic: [startScriptedAnthropic, { name: "anthropic:claude-sonnet-5-5" }],
  Gemini: [startScriptedGemini, { name: "google:gemini-3.8-flash" }],
  "Gemini's compatible address": [chatWith(geminiCompatible), { name: "openai:gemini-3.8-flash" }],
  DeepSeek: [chatWith(deepSeek), { name: "openai:deepseek-reasoner" }],
  Qwen: [chatWith(qwen), { name: "openai:qwen-plus" }],
  OpenRouter: [chatWith(openRouter), { name: "openai:anthropic/claude-haiku-4.5" }],
  Mistral: [chatWith(mistral), { name: "openai:magistral-medium-latest" }],
  vLLM: [chatWith(vllm), { name: "openai:served" }],
  Ollama: [chatWith(ollama), { name: "openai:qwen3:8b" }],
} satisfies Record<string, [() => Promise<ScriptedModel>, ModelOptions]>;

export type ServiceName = keyof typeof SERVICES;
export const serviceNames = Object.keys(SERVICES) as ServiceName[];

/** A strict stand-in for each service, with the options of an agent's `model` that reach it. */
export async function startScriptedServices() {
  const started = serviceNames.map(async (name) => {
    const [start, options] = SERVICES[name];
    const server = await start();
    return [name, { ...server, model: { ...options, baseUrl: server.url } }];
  });
  const services: Record<ServiceName, ScriptedModel & { model: ModelOptions }> = Object.fromEntries(
    await Promise.all(started),
  );
  return { services, stop: () => Promise.all(Object.values(services).map((each) => each.stop())) };
}
