import { randomUUID } from "node:crypto";
import {
  argumentsText,
  dataEvent,
  halves,
  hasUnionAtTop,
  isUsersText,
  scriptedTokens,
  startScriptedModel,
  textOf,
  type ModelRequest,
  type Rule,
  type Script,
  type ScriptedModel,
  type ScriptedReply,
  type WireFormat,
} from "./scripted-model.ts";
import { isReasoningModel, responses } from "./scripted-responses.ts";

/** How one service's chat completions differ from the common form. */
export interface ChatDialect extends Partial<Pick<WireFormat, "basePath" | "rules" | "error">> {
  /** The deltas that carry reasoning. Default: `reasoning_content`. */
  reasoning?(text: string): object[];
  /** The fields that replace those of a call's first fragment. */
  call?(place: number, name: string): object;
  usage?(this: void, reply: ScriptedReply): object;
  /** The fields of every chunk, and a chunk that is sent before the reply. */
  heading?: object;
  prelude?: object;
}

/** developers.openai.com/api/reference, chat completions. The other services copy these. */
const commonRules: Rule[] = [
  ({ body }) => body.tools?.length === 0 && "Invalid 'tools': empty array.",
  ({ body }) => body.tool_choice && !body.tools && "When using `tool_choice`, `tools` must be set.",
  ({ body }) =>
    body.messages.some(
      ({ role, content }) =>
        role !== "user" && Array.isArray(content) && content.some(({ type }) => /image|file/.test(type)),
    ) && "Image URLs are only allowed for messages with role 'user'.",
  ({ body }) => {
    let open = [];
    for (const { role, tool_calls = [], tool_call_id } of [...body.messages, { role: "end" }]) {
      if (role === "tool" && !open.includes(tool_call_id))
        return "A message with role 'tool' must answer a preceding message with 'tool_calls'.";
      if (role !== "tool" && open.length > 0)
        return "An assistant message with 'tool_calls' must be followed by tool messages.";
      open = role === "tool" ? open.filter((id) => id !== tool_call_id) : tool_calls.map(({ id }) => id);
    }
    return undefined;
  },
];

/** OpenAI's own rules. `modelOf` gives the model behind a name, which on Azure is a deployment's. */
export function openAiRules(modelOf = (name: string) => name): Rule[] {
  const reasons = ({ body }: ModelRequest) => isReasoningModel(modelOf(body.model));
  return [
    // github.com/BerriAI/litellm/pull/34569 and github.com/onyx-dot-app/onyx/issues/15008
    ({ body }) =>
      /^gpt-(5\.6|6)/.test(modelOf(body.model)) &&
      body.tools &&
      body.reasoning_effort !== "none" &&
      `Function tools with reasoning_effort are not supported for ${modelOf(body.model)} in /v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'.`,
    // github.com/bolna-ai/bolna/pull/1019, for these four
    ({ body }) =>
      modelOf(body.model) === "gpt-6-astra" &&
      body.reasoning_effort === "none" &&
      "Unsupported value: 'reasoning_effort' does not support 'none' with this model.",
    (request) =>
      reasons(request) &&
      "max_tokens" in request.body &&
      "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
    (request) =>
      reasons(request) &&
      (request.body.temperature ?? 1) !== 1 &&
      `Unsupported value: 'temperature' does not support ${Number(request.body.temperature)} with this model.`,
    (request) =>
      reasons(request) && request.body.stop && "Unsupported parameter: 'stop' is not supported with this model.",
    // developers.openai.com/api/reference, for these two
    ({ body }) =>
      body.tools?.some((tool) => hasUnionAtTop(tool.function.parameters)) &&
      "Invalid schema for function: schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf' at the top level.",
    ({ body }) =>
      body.messages.some(({ tool_calls = [] }) => tool_calls.some(({ id }) => id.length > 40)) &&
      "Invalid 'tool_calls[0].id': string too long. Expected a string with maximum length 40.",
  ];
}

function commonUsage({ tokens = {} }: ScriptedReply) {
  const { input, output } = scriptedTokens;
  return {
    prompt_tokens: input,
    completion_tokens: output,
    total_tokens: input + output,
    prompt_tokens_details: { cached_tokens: tokens.cached ?? 0, cache_write_tokens: tokens.cacheWrite },
    completion_tokens_details: { reasoning_tokens: tokens.reasoning ?? 0 },
  };
}

const finishReason = ({ filtered, finishReason: given, calls }: ScriptedReply) =>
  filtered ? "content_filter" : (given ?? (calls ? "tool_calls" : "stop"));

export function chatFormat(dialect: ChatDialect): WireFormat {
  const { basePath = "/v1", rules = [], error, usage = commonUsage } = dialect;
  return {
    basePath,
    rules: [...commonRules, ...rules],
    error,

    read({ messages, tools, response_format }) {
      // A service that wants strict turns gets the fleet's words joined to the user's.
      const said = (content) => textOf(content).replace(/\n\n\[Reply .*/s, "");
      const lastUser = messages.findLastIndex(({ role, content }) => role === "user" && isUsersText(said(content)));
      return {
        system: textOf(messages.find(({ role }) => role === "system" || role === "developer")?.content),
        user: said(messages[lastUser]?.content),
        tools: Array.isArray(tools) ? tools.map((tool) => tool.function.name) : [],
        results: messages.slice(lastUser).flatMap(({ role, content }) => (role === "tool" ? [textOf(content)] : [])),
        schema: response_format?.json_schema?.schema,
      };
    },

    whole(reply) {
      const message = {
        role: "assistant",
        content: [reply.text ?? ""].flat().join(""),
        reasoning_content: reply.reasoning,
        tool_calls: reply.calls?.map((call) => ({
          id: call.id ?? newCallId(),
          type: "function",
          function: { name: call.name, arguments: argumentsText(call) },
        })),
      };
      const choices = [{ index: 0, message, finish_reason: finishReason(reply) }];
      return {
        id: `chatcmpl-${randomUUID()}`,
        object: "chat.completion",
        model: "scripted",
        choices,
        usage: usage(reply),
      };
    },

    events(reply) {
      const heading = {
        id: `chatcmpl-${randomUUID()}`,
        object: "chat.completion.chunk",
        model: "scripted",
        ...dialect.heading,
      };
      const chunk = (delta: object, finish_reason: string | null = null) =>
        dataEvent({ ...heading, choices: [{ index: 0, delta, finish_reason }] });
      const prelude = dialect.prelude ? [dataEvent(dialect.prelude)] : [];
      return {
        body: [...prelude, ...(reply.deltas ?? deltas(reply, dialect)).map((delta) => chunk(delta))],
        ending: [
          chunk({}, finishReason(reply)),
          dataEvent({ ...heading, choices: [], usage: usage(reply) }),
          "data: [DONE]\n\n",
        ],
        error: dataEvent({ error: { message: "Overloaded", type: "server_error" } }),
      };
    },
  };
}

const newCallId = () => `call_${randomUUID().slice(0, 23)}`;

function deltas({ text = [], reasoning, calls = [] }: ScriptedReply, dialect: ChatDialect): object[] {
  const thoughts = (all: string) =>
    dialect.reasoning?.(all) ?? halves(all).map((piece) => ({ reasoning_content: piece }));
  return [
    { role: "assistant", content: "" },
    ...(reasoning ? thoughts(reasoning) : []),
    ...[text].flat().map((content) => ({ content })),
    ...calls.flatMap((call, index) => {
      const { id = newCallId(), name } = call;
      const heading = {
        index,
        id,
        type: "function",
        function: { name, arguments: "" },
        ...dialect.call?.(index, name),
      };
      const pieces = halves(argumentsText(call)).map((piece) => ({ index, function: { arguments: piece } }));
      return [heading, ...pieces].map((fragment) => ({ tool_calls: [fragment] }));
    }),
  ];
}

/**
 * A local server that speaks OpenAI's chat completions and its Responses API, refuses what OpenAI refuses of the model
 * that is named, and says what its script says.
 *
 * @example
 * const model = await startScriptedOpenAi([{ calls: [{ name: "add_note", arguments: { text: "Milk" } }] }, "Saved."]);
 * const agent = defineAgent({ ...notes, model: { name: "openai:scripted", baseUrl: model.url } });
 */
export function startScriptedOpenAi(script: Script | (ScriptedReply | string)[] = []): Promise<ScriptedModel> {
  const [chat, newer] = [chatFormat({ rules: openAiRules() }), responses()];
  return startScriptedModel((path) => (path.includes("/responses") ? newer : chat), script);
}
