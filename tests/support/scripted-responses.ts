import { randomUUID } from "node:crypto";
import {
  argumentsText,
  dataEvent,
  halves,
  hasUnionAtTop,
  isUsersText,
  scriptedTokens,
  sign,
  textOf,
  type ModelRequest,
  type Rule,
  type ScriptedReply,
  type WireFormat,
} from "./scripted-model.ts";

export const isReasoningModel = (model: string) => /^(o\d|gpt-[56])/.test(model);

const encrypted = (id: string) => `encrypted-${sign(id)}`;
const itemsOf = ({ body }: ModelRequest, wanted: string) => body.input.filter(({ type }) => type === wanted);

function hasOptionalField(schema: unknown): boolean {
  if (typeof schema !== "object" || schema === null) return false;
  const { type, properties = {}, required = [], additionalProperties } = schema;
  const isLoose = additionalProperties !== false || Object.keys(properties).some((name) => !required.includes(name));
  return (type === "object" && isLoose) || Object.values(schema).some(hasOptionalField);
}

function rules(modelOf: (name: string) => string): Rule[] {
  return [
    // github.com/bolna-ai/bolna/pull/1019, and `getOpenAILanguageModelCapabilities` in @ai-sdk/openai, for these two
    ({ body }) =>
      isReasoningModel(modelOf(body.model)) &&
      body.reasoning?.effort !== "none" &&
      "temperature" in body &&
      "Unsupported parameter: 'temperature' is not supported with this model.",
    ({ body }) =>
      modelOf(body.model) === "gpt-6-astra" &&
      body.reasoning?.effort === "none" &&
      "Unsupported value: 'none' is not supported with this model.",
    // The rest are from developers.openai.com/api/reference and its guides to reasoning and structured outputs.
    ({ body }) => ["max_tokens", "stop", "messages"].some((field) => field in body) && "Unknown parameter.",
    ({ body }) =>
      !isReasoningModel(modelOf(body.model)) &&
      body.include?.includes("reasoning.encrypted_content") &&
      "Encrypted content is not supported with this model.",
    (request) =>
      [...itemsOf(request, "item_reference"), ...itemsOf(request, "reasoning")].some(
        (item) => !item.encrypted_content,
      ) && {
        status: 404,
        message: "Item not found. Items are not persisted when `store` is set to false.",
      },
    (request) =>
      itemsOf(request, "reasoning").some(({ id, encrypted_content }) => encrypted_content !== encrypted(id)) && {
        status: 400,
        code: "invalid_encrypted_content",
        message: "The encrypted content could not be verified.",
      },
    ({ body }) =>
      body.input.some(
        ({ type }, place) => type === "reasoning" && (body.input[place + 1]?.role ?? "assistant") !== "assistant",
      ) && "An item of type 'reasoning' was provided without its required following item.",
    (request) => {
      const ids = (type: string) =>
        itemsOf(request, type)
          .map(({ call_id }) => call_id)
          .toSorted()
          .join();
      return ids("function_call") !== ids("function_call_output") && "No tool output found for function call.";
    },
    ({ body }) =>
      body.tools?.some(({ parameters }) => hasUnionAtTop(parameters)) &&
      "Invalid schema for function: schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf' at the top level.",
    ({ body: { text } }) =>
      text?.format?.strict &&
      hasOptionalField(text.format.schema) &&
      "Invalid schema for response_format: 'required' must include every key in properties.",
  ];
}

/** Each output item, with the events between its `added` and its `done`. */
function items({ reasoning, text, calls = [], filtered }: ScriptedReply, { body }: ModelRequest) {
  const all: { added: object; between: object[]; done: object }[] = [];
  if (reasoning !== undefined) {
    const id = `rs_${randomUUID()}`;
    const part = { item_id: id, summary_index: 0 };
    const isWanted = body.include?.includes("reasoning.encrypted_content");
    all.push({
      added: { type: "reasoning", id },
      between: [
        { type: "response.reasoning_summary_part.added", ...part },
        ...halves(reasoning).map((delta) => ({ type: "response.reasoning_summary_text.delta", ...part, delta })),
        { type: "response.reasoning_summary_part.done", ...part },
      ],
      done: { type: "reasoning", id, encrypted_content: isWanted ? encrypted(id) : null },
    });
  }
  if (text) {
    const item = {
      type: "message",
      id: `msg_${randomUUID()}`,
      phase: calls.length > 0 ? "commentary" : "final_answer",
    };
    const type = filtered ? "response.refusal.delta" : "response.output_text.delta";
    all.push({ added: item, between: [text].flat().map((delta) => ({ type, item_id: item.id, delta })), done: item });
  }
  for (const call of calls) {
    const id = `fc_${randomUUID()}`;
    const item = {
      type: "function_call",
      id,
      call_id: call.id ?? `call_${randomUUID().slice(0, 23)}`,
      name: call.name,
    };
    all.push({
      added: { ...item, arguments: "" },
      between: halves(argumentsText(call)).map((delta) => ({
        type: "response.function_call_arguments.delta",
        item_id: id,
        delta,
      })),
      done: { ...item, arguments: argumentsText(call), status: "completed" },
    });
  }
  return all;
}

/** OpenAI's Responses API, as a server that stores nothing. `modelOf` gives the model behind a deployment's name. */
export function responses(modelOf = (name: string) => name): WireFormat {
  return {
    basePath: "/v1",
    rules: rules(modelOf),

    read({ input, tools = [], text }) {
      const lastUser = input.findLastIndex(({ role, content }) => role === "user" && isUsersText(textOf(content)));
      return {
        system: textOf(input.find(({ role }) => role === "system" || role === "developer")?.content),
        user: textOf(input[lastUser]?.content),
        tools: tools.map(({ name }) => name),
        results: input
          .slice(lastUser)
          .flatMap(({ type, output }) => (type === "function_call_output" ? [textOf(output)] : [])),
        schema: text?.format?.schema,
      };
    },

    events(reply, request) {
      const response = { id: `resp_${randomUUID()}`, created_at: 1, model: "scripted" };
      const all = items(reply, request);
      const output = all.flatMap(({ added, between, done }, output_index) => [
        { type: "response.output_item.added", output_index, item: added },
        ...between.map((event) => ({ ...event, output_index })),
        { type: "response.output_item.done", output_index, item: done },
      ]);
      const { cached = 0, cacheWrite, reasoning = 0 } = reply.tokens ?? {};
      const usage = {
        input_tokens: scriptedTokens.input,
        input_tokens_details: { cached_tokens: cached, cache_write_tokens: cacheWrite },
        output_tokens: scriptedTokens.output,
        output_tokens_details: { reasoning_tokens: reasoning },
      };
      const reason = reply.finishReason;
      const end = {
        ...response,
        output: all.map(({ done }) => done),
        usage,
        incomplete_details: reason ? { reason } : null,
      };
      return {
        body: [{ type: "response.created", response }, ...output].map(dataEvent),
        ending: [dataEvent({ type: reason ? "response.incomplete" : "response.completed", response: end })],
        error: dataEvent({
          type: "response.failed",
          sequence_number: 9,
          response: { error: { code: "server_error", message: "Overloaded" } },
        }),
      };
    },
  };
}
