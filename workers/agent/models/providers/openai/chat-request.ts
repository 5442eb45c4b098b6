import { AIMessage, ToolMessage, type BaseMessage } from "@langchain/core/messages";
import type { Concession, Endpoint, ModelRequest, ReplyFormat } from "../../provider.ts";
import { partsOf, unsendable, withToolMediaMoved, type Part } from "../content-parts.ts";
import { callFields } from "../own-fields.ts";
import { isStrict, portableSchema } from "../portable-schema.ts";

interface ChatMessage {
  role: "system" | "user" | "assistant" | "tool";
  content: string | object[] | null;
  tool_calls?: object[];
  [field: string]: unknown;
}

/** The fields of a reply that go back with it, each under the name that it came by. */
const OWN_FIELDS = ["reasoning_content", "reasoning", "reasoning_details", "extra_content"];
/** Gemini refuses a call without a signature, and documents this one for a call that it did not write. */
const PLACEHOLDER_SIGNATURE = { extra_content: { google: { thought_signature: "skip_thought_signature_validator" } } };
const AUDIO_FORMATS: Record<string, string> = { "audio/wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3" };

/** The body of a chat completion. It has only what was asked for, since some servers refuse a field that is new to them. */
export function chatRequest(request: ModelRequest, { model, temperature, maxTokens, reasoning }: Endpoint): object {
  const { tools, toolChoice, stop, schema, settings, concessions } = request;
  const messages = withToolMediaMoved(request.messages).map((message) => toWire(message, concessions));
  const shown = tools.map(({ type, function: tool }) => ({
    type,
    function: { ...tool, parameters: portableSchema(tool.parameters) },
  }));
  return {
    model,
    messages: concessions.has("alternating_roles") ? alternating(messages) : messages,
    tools: shown.length > 0 ? shown : undefined,
    tool_choice: choiceOf(toolChoice),
    parallel_tool_calls: shown.length > 0 ? settings?.parallelCalls : undefined,
    response_format: schema && formatOf(schema),
    stop: concessions.has("no_stop") ? undefined : stop,
    temperature: concessions.has("no_temperature") ? undefined : temperature,
    [concessions.has("max_completion_tokens") ? "max_completion_tokens" : "max_tokens"]: maxTokens,
    reasoning_effort: concessions.has("no_reasoning") && shown.length > 0 ? "none" : reasoning,
    stream: true,
    stream_options: concessions.has("no_stream_options") ? undefined : { include_usage: true },
  };
}

function formatOf({ name, parameters: schema, strict }: ReplyFormat): object {
  return { type: "json_schema", json_schema: { name, schema, strict: (strict && isStrict(schema)) || undefined } };
}

function choiceOf(choice: string | undefined): string | object | undefined {
  if (choice === undefined || choice === "auto" || choice === "none") return choice;
  return choice === "any" ? "required" : { type: "function", function: { name: choice } };
}

function toWire(message: BaseMessage, concessions: ReadonlySet<Concession>): ChatMessage {
  if (AIMessage.isInstance(message)) return replyToWire(message, concessions);
  const { type, name } = message;
  if (type === "system") return { role: "system", content: message.text };
  const parts = partsOf(message);
  const content = parts.every((part) => part.type === "text")
    ? parts.map(({ text }) => text).join("\n\n")
    : parts.map(partToWire);
  if (ToolMessage.isInstance(message)) return { role: "tool", content, name, tool_call_id: message.tool_call_id };
  // Mistral refuses a name here, and turns that are joined could keep only one.
  return { role: "user", content, name: concessions.has("alternating_roles") ? undefined : name };
}

function replyToWire(reply: AIMessage, concessions: ReadonlySet<Concession>): ChatMessage {
  const { text, tool_calls = [], additional_kwargs: kept } = reply;
  const calls = tool_calls.map(({ id, name, args }, place) => ({
    id,
    type: "function",
    function: { name, arguments: JSON.stringify(args) },
    ...(place === 0 && concessions.has("placeholder_signatures") && PLACEHOLDER_SIGNATURE),
    ...callFields(reply, id),
  }));
  // Mistral's reasoning is a part of the content.
  const thinking = typeof kept.thinking === "string" && {
    type: "thinking",
    thinking: [{ type: "text", text: kept.thinking }],
  };
  return {
    role: "assistant",
    content: thinking ? [thinking, ...(text ? [{ type: "text", text }] : [])] : text,
    tool_calls: calls.length > 0 ? calls : undefined,
    ...(concessions.has("blank_reasoning") && { reasoning_content: "" }),
    ...Object.fromEntries(OWN_FIELDS.filter((field) => field in kept).map((field) => [field, kept[field]])),
  };
}

function partToWire(part: Part): object {
  if (part.type === "text") return part;
  const { data, mediaType, filename = "document.pdf" } = part;
  const url = typeof data === "string" ? `data:${mediaType};base64,${data}` : data.href;
  const format = AUDIO_FORMATS[mediaType];
  if (mediaType.startsWith("image/"))
    return { type: "image_url", image_url: { url, detail: part.providerOptions?.openai?.imageDetail } };
  if (mediaType.startsWith("video/")) return { type: "video_url", video_url: { url } };
  if (typeof data !== "string") throw unsendable(`a file of the type ${mediaType} by its address`);
  return format
    ? { type: "input_audio", input_audio: { data, format } }
    : { type: "file", file: { filename, file_data: url } };
}

/**
 * Mistral, and many models' chat templates, take one system message and then strict turns, in which the user never
 * speaks straight after a tool.
 */
function alternating(messages: ChatMessage[]): ChatMessage[] {
  const turns: ChatMessage[] = [];
  for (const given of messages) {
    const last = turns.at(-1);
    const isLate = given.role === "system" && last !== undefined && last.role !== "system";
    const message: ChatMessage = isLate ? { ...given, role: "user" } : given;
    if (message.role === last?.role && message.role !== "tool") {
      turns[turns.length - 1] = { ...message, content: joined(last.content, message.content) };
      continue;
    }
    if (message.role === "user" && last?.role === "tool")
      turns.push({ role: "assistant", content: "I have the results." });
    if (message.role === "assistant" && (!last || last.role === "system"))
      turns.push({ role: "user", content: "[The conversation begins.]" });
    turns.push(message);
  }
  return turns;
}

function joined(...contents: ChatMessage["content"][]): ChatMessage["content"] {
  const said = contents.filter((content) => content !== null && content !== "");
  if (said.every((content) => typeof content === "string")) return said.join("\n\n");
  return said.flatMap((content) => (typeof content === "string" ? [{ type: "text", text: content }] : (content ?? [])));
}
