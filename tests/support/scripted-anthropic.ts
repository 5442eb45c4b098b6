import { randomUUID } from "node:crypto";
import {
  argumentsText,
  halves,
  scriptedTokens,
  startScriptedModel,
  textOf,
  type Script,
  type ScriptedModel,
  type ScriptedReply,
  type WireFormat,
} from "./scripted-model.ts";

/** On every scripted thinking block. */
export const scriptedSignature = "c2lnbmVk";

const event = (type: string, data: object = {}) => `event: ${type}\ndata: ${JSON.stringify({ type, ...data })}\n\n`;
const stopReason = (reply: ScriptedReply) => reply.finishReason ?? (reply.calls ? "tool_use" : "end_turn");
const heading = () => ({ id: `msg_${randomUUID()}`, type: "message", role: "assistant", model: "scripted" });

const anthropic: WireFormat = {
  basePath: "",

  read({ messages, system, tools }) {
    const lastUser = messages.findLastIndex(({ role, content }) => role === "user" && textOf(content) !== "");
    const later = messages.slice(lastUser).flatMap(({ content }) => (Array.isArray(content) ? content : []));
    return {
      system: textOf(system),
      user: textOf(messages[lastUser]?.content),
      tools: Array.isArray(tools) ? tools.map((tool) => tool.name) : [],
      results: later.filter(({ type }) => type === "tool_result").map(({ content }) => textOf(content)),
    };
  },

  whole(reply) {
    const usage = { input_tokens: scriptedTokens.input, output_tokens: scriptedTokens.output };
    return { ...heading(), content: blocks(reply).map(({ whole }) => whole()), stop_reason: stopReason(reply), usage };
  },

  events(reply) {
    const message = { ...heading(), content: [], usage: { input_tokens: scriptedTokens.input, output_tokens: 1 } };
    const content = blocks(reply).flatMap(({ start, deltas }, index) => [
      event("content_block_start", { index, content_block: start }),
      ...deltas.map((delta) => event("content_block_delta", { index, delta })),
      event("content_block_stop", { index }),
    ]);
    const end = { delta: { stop_reason: stopReason(reply) }, usage: { output_tokens: scriptedTokens.output } };
    return {
      body: [event("message_start", { message }), ...content],
      ending: [event("message_delta", end), event("message_stop")],
      error: event("error", { error: { type: "overloaded_error", message: "Overloaded" } }),
    };
  },
};

function blocks({ reasoning, text, calls = [] }: ScriptedReply) {
  const all: { start: object; deltas: object[]; whole: () => object }[] = [];
  if (reasoning) {
    const pieces = halves(reasoning).map((thinking) => ({ type: "thinking_delta", thinking }));
    all.push({
      start: { type: "thinking", thinking: "" },
      deltas: [...pieces, { type: "signature_delta", signature: scriptedSignature }],
      whole: () => ({ type: "thinking", thinking: reasoning, signature: scriptedSignature }),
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

/** A local server that speaks Anthropic's messages, streamed or not, and says what its script says. */
export function startScriptedAnthropic(script: Script | (ScriptedReply | string)[] = []): Promise<ScriptedModel> {
  return startScriptedModel(anthropic, script);
}
