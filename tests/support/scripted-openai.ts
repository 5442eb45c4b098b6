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

const { input, output } = scriptedTokens;
const usage = { prompt_tokens: input, completion_tokens: output, total_tokens: input + output };
const event = (data: object) => `data: ${JSON.stringify(data)}\n\n`;
const finishReason = (reply: ScriptedReply) => reply.finishReason ?? (reply.calls ? "tool_calls" : "stop");

const openAi: WireFormat = {
  basePath: "/v1",
  rules: [],

  read({ messages, tools }) {
    const lastUser = messages.findLastIndex(({ role }) => role === "user");
    return {
      system: textOf(messages.find(({ role }) => role === "system" || role === "developer")?.content),
      user: textOf(messages[lastUser]?.content),
      tools: Array.isArray(tools) ? tools.map((tool) => tool.function.name) : [],
      results: messages.slice(lastUser).flatMap(({ role, content }) => (role === "tool" ? [textOf(content)] : [])),
    };
  },

  whole(reply) {
    const message = {
      role: "assistant",
      content: [reply.text ?? ""].flat().join(""),
      reasoning_content: reply.reasoning,
      tool_calls: reply.calls?.map((call) => ({
        id: call.id ?? `call_${randomUUID()}`,
        type: "function",
        function: { name: call.name, arguments: argumentsText(call) },
      })),
    };
    const choices = [{ index: 0, message, finish_reason: finishReason(reply) }];
    return { id: `chatcmpl-${randomUUID()}`, object: "chat.completion", model: "scripted", choices, usage };
  },

  events(reply) {
    const heading = { id: `chatcmpl-${randomUUID()}`, object: "chat.completion.chunk", model: "scripted" };
    const chunk = (delta: object, finish_reason: string | null = null) =>
      event({ ...heading, choices: [{ index: 0, delta, finish_reason }] });
    return {
      body: (reply.deltas ?? deltas(reply)).map((delta) => chunk(delta)),
      ending: [chunk({}, finishReason(reply)), event({ ...heading, choices: [], usage }), "data: [DONE]\n\n"],
      error: event({ error: { message: "Overloaded", type: "server_error" } }),
    };
  },
};

function deltas({ text = [], reasoning, calls = [] }: ScriptedReply): object[] {
  return [
    { role: "assistant", content: "" },
    ...(reasoning ? halves(reasoning) : []).map((piece) => ({ reasoning_content: piece })),
    ...[text].flat().map((content) => ({ content })),
    ...calls.flatMap((call, index) => {
      const id = call.id ?? `call_${randomUUID()}`;
      const heading = { index, id, type: "function", function: { name: call.name, arguments: "" } };
      const pieces = halves(argumentsText(call)).map((piece) => ({ index, function: { arguments: piece } }));
      return [heading, ...pieces].map((fragment) => ({ tool_calls: [fragment] }));
    }),
  ];
}

/**
 * A local server that speaks OpenAI's chat completions, streamed or not, and says what its script says.
 *
 * @example
 * const model = await startScriptedOpenAi([{ calls: [{ name: "add_note", arguments: { text: "Milk" } }] }, "Saved."]);
 * const agent = defineAgent({ ...notes, model: { name: "openai:scripted", baseUrl: model.url } });
 */
export function startScriptedOpenAi(script: Script | (ScriptedReply | string)[] = []): Promise<ScriptedModel> {
  return startScriptedModel(openAi, script);
}
