import { randomUUID } from "node:crypto";
import {
  argumentsText,
  halves,
  hasUnionAtTop,
  isUsersText,
  scriptedTokens,
  sign,
  startScriptedModel,
  textOf,
  type ModelRequest,
  type Rule,
  type Script,
  type ScriptedModel,
  type ScriptedReply,
  type WireFormat,
} from "./scripted-model.ts";

/** The start of the signature of every scripted thinking block. */
export const scriptedSignature = "c2lnbmVk";

type Body = ModelRequest["body"];

const event = (type: string, data: object = {}) => `event: ${type}\ndata: ${JSON.stringify({ type, ...data })}\n\n`;
const heading = () => ({ id: `msg_${randomUUID()}`, type: "message", role: "assistant", model: "scripted" });
const stopReason = ({ filtered, finishReason, calls }: ScriptedReply) =>
  filtered ? "refusal" : (finishReason ?? (calls ? "tool_use" : "end_turn"));

const blocksOf = (content) => (typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []));
const isThinking = ({ type }) => type === "thinking" || type === "redacted_thinking";
const isSeries5 = ({ model }: Body) => /^claude-\w+-5/.test(model);

/** The API joins neighbouring messages of one role into one turn. */
function turnsOf(messages: Body["messages"]) {
  const turns = [];
  for (const { role, content } of messages) {
    if (turns.at(-1)?.role === role) turns.at(-1).blocks.push(...blocksOf(content));
    else turns.push({ role, blocks: [...blocksOf(content)] });
  }
  return turns;
}

function allBlocks({ system, messages }: Body) {
  const blocks = [...blocksOf(system), ...messages.flatMap(({ content }) => blocksOf(content))];
  return [...blocks, ...blocks.flatMap(({ content }) => (Array.isArray(content) ? content : []))];
}

/**
 * A signature covers the block's text, all that came before it, and the thinking block before it. Cache marks are no
 * part of that. The oldest thinking blocks may be left out, but not one between two others.
 */
function signatureOf(thinking: string, { system, tools }: Body, before: Body["messages"]): string {
  const blocks = before.flatMap(({ role, content }) => blocksOf(content).map((block) => ({ role, ...block })));
  const prefix = [blocksOf(system), tools, blocks.filter((block) => !isThinking(block))];
  const unmarked = JSON.stringify(prefix, (key, value) => (key === "cache_control" ? undefined : value));
  const previous = blocks.findLast(isThinking)?.signature?.split(".")[1] ?? "first";
  return [scriptedSignature, sign(thinking, unmarked), previous].join(".");
}

const rules: Rule[] = [
  // platform.claude.com/docs/build-with-claude/preserved-thinking
  ({ body }) => {
    for (const [place, { content }] of body.messages.entries()) {
      for (const { thinking, signature = "" } of blocksOf(content).filter(({ type }) => type === "thinking")) {
        const [, prefix, previous] = signatureOf(thinking, body, body.messages.slice(0, place)).split(".");
        const given = signature.split(".");
        if (given[1] === prefix && (previous === "first" || given[2] === previous)) continue;
        return `messages.${place}.content.0: Invalid \`signature\` in \`thinking\` block. The block is bound to a different conversation.`;
      }
    }
    return undefined;
  },
  // platform.claude.com/docs/en/models/sonnet-5-5/whats-new-sonnet-5-5, and `getModelCapabilities` in @ai-sdk/anthropic
  ({ body }) =>
    ["any", "tool"].includes(body.tool_choice?.type) &&
    (/(opus|sonnet)-5-5|fable-5-[12]/.test(body.model) || body.thinking?.type === "enabled") &&
    'tool_choice: type "tool" and "any" are not supported for this model.',
  // `getModelCapabilities` in @ai-sdk/anthropic, for these three
  ({ body }) => isSeries5(body) && (body.temperature ?? 1) !== 1 && "`temperature` is deprecated for this model.",
  ({ body }) =>
    /-5-5|fable/.test(body.model) &&
    body.thinking?.type === "enabled" &&
    '"thinking.type.enabled" is not supported for this model.',
  ({ body }) =>
    !(body.max_tokens <= (body.model.includes("-4-5") ? 64_000 : 128_000)) &&
    `max_tokens: ${Number(body.max_tokens)} is not within the allowed number of output tokens for ${body.model}`,
  // github.com/anthropics/claude-code/issues/62150
  ({ body }) =>
    allBlocks(body).some(({ type, text }) => type === "text" && text.trim() === "") &&
    "messages: text content blocks must be non-empty",
  // @langchain/anthropic's source, which hides such a tool
  ({ body }) =>
    body.tools?.some(({ input_schema }) => hasUnionAtTop(input_schema) || input_schema.type !== "object") &&
    "tools.0.custom.input_schema: input_schema does not support oneOf, allOf, or anyOf at the top level",
  // `CacheControlValidator` in @ai-sdk/anthropic
  ({ body }) =>
    [...allBlocks(body), ...(body.tools ?? [])].filter((block) => block.cache_control).length > 4 &&
    "A maximum of 4 blocks with cache_control may be provided.",
  // The rest are from the Messages API's reference, as @anthropic-ai/sdk's types give it.
  ({ body }) =>
    (body.messages.length === 0 || body.messages.some(({ content }) => blocksOf(content).length === 0)) &&
    "messages: at least one message is required, and all messages must have non-empty content",
  ({ body }) =>
    isSeries5(body) &&
    body.messages.at(-1).role === "assistant" &&
    "This model does not support assistant message prefill. The conversation must end with a user message.",
  ({ body }) =>
    allBlocks(body).some(({ type, id }) => type === "tool_use" && !/^[\w-]+$/.test(id)) &&
    "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'",
  ({ body }) =>
    turnsOf(body.messages).some(({ blocks }, place, turns) => {
      const asked = (turns[place - 1]?.blocks ?? []).filter(({ type }) => type === "tool_use").map(({ id }) => id);
      const results = blocks.filter(({ type }) => type === "tool_result");
      const first = blocks.slice(0, asked.length).map((block) => block.tool_use_id);
      return results.length !== asked.length || asked.some((id) => !first.includes(id));
    }) && "`tool_use` ids were found without `tool_result` blocks immediately after",
];

function usageOf({ tokens: { cached = 0, cacheWrite = 0, reasoning } = {} }: ScriptedReply) {
  return {
    input_tokens: scriptedTokens.input - cached - cacheWrite,
    cache_read_input_tokens: cached,
    cache_creation_input_tokens: cacheWrite,
    output_tokens: scriptedTokens.output,
    output_tokens_details: reasoning && { thinking_tokens: reasoning },
  };
}

const anthropic: WireFormat = {
  basePath: "",
  rules,
  ping: event("ping"),
  error: ({ message, code, type = code ?? "invalid_request_error" }) => ({ type: "error", error: { type, message } }),

  read({ messages, system, tools, output_config }) {
    const said = (content) => blocksOf(content).filter(({ text = "" }) => isUsersText(text));
    const lastUser = messages.findLastIndex(({ role, content }) => role === "user" && said(content).length > 0);
    const later = messages.slice(lastUser).flatMap(({ content }) => blocksOf(content));
    return {
      system: textOf(system),
      user: textOf(said(messages[lastUser]?.content)),
      tools: Array.isArray(tools) ? tools.map((tool) => tool.name) : [],
      results: later.filter(({ type }) => type === "tool_result").map(({ content }) => textOf(content)),
      schema: output_config?.format?.schema,
    };
  },

  whole(reply, request) {
    const content = blocks(reply, request).map(({ whole }) => whole());
    return { ...heading(), content, stop_reason: stopReason(reply), usage: usageOf(reply) };
  },

  events(reply, request) {
    const { output_tokens, output_tokens_details, ...input } = usageOf(reply);
    const message = { ...heading(), content: [], usage: { ...input, output_tokens: 1 } };
    const content = blocks(reply, request).flatMap(({ start, deltas }, index) => [
      event("content_block_start", { index, content_block: start }),
      ...deltas.map((delta) => event("content_block_delta", { index, delta })),
      event("content_block_stop", { index }),
    ]);
    const end = { delta: { stop_reason: stopReason(reply) }, usage: { output_tokens, output_tokens_details } };
    return {
      body: [event("message_start", { message }), ...content],
      ending: [event("message_delta", end), event("message_stop")],
      error: event("error", { error: { type: "overloaded_error", message: "Overloaded" } }),
    };
  },
};

function blocks({ reasoning, text, calls = [] }: ScriptedReply, { body }: ModelRequest) {
  const all: { start: object; deltas: object[]; whole: () => object }[] = [];
  // A model that hides its reasoning still sends a signed block, with no text.
  if (reasoning !== undefined) {
    const signature = signatureOf(reasoning, body, body.messages);
    const pieces = halves(reasoning).map((thinking) => ({ type: "thinking_delta", thinking }));
    all.push({
      start: { type: "thinking", thinking: "" },
      deltas: [...pieces, { type: "signature_delta", signature }],
      whole: () => ({ type: "thinking", thinking: reasoning, signature }),
    });
  }
  if (text) {
    all.push({
      start: { type: "text", text: "" },
      deltas: [text].flat().map((piece) => ({ type: "text_delta", text: piece })),
      whole: () => ({ type: "text", text: [text].flat().join("") }),
    });
  }
  for (const call of calls) {
    const start = { type: "tool_use", id: call.id ?? `toolu_${randomUUID()}`, name: call.name, input: {} };
    all.push({
      start,
      deltas: halves(argumentsText(call)).map((partial_json) => ({ type: "input_json_delta", partial_json })),
      whole: () => ({ ...start, input: JSON.parse(argumentsText(call)) }),
    });
  }
  return all;
}

/** A local server that speaks Anthropic's messages, refuses what Anthropic refuses, and says what its script says. */
export function startScriptedAnthropic(script: Script | (ScriptedReply | string)[] = []): Promise<ScriptedModel> {
  return startScriptedModel(anthropic, script);
}
