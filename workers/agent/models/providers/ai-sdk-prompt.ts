import type {
  JSONValue,
  LanguageModelV3CallOptions,
  LanguageModelV3Message,
  LanguageModelV3ToolChoice,
  LanguageModelV3ToolResultOutput,
} from "@ai-sdk/provider";
import { AIMessage, ToolMessage, type BaseMessage } from "@langchain/core/messages";
import { z } from "zod";
import type { Endpoint, ModelRequest } from "../provider.ts";
import { partsOf, type Part } from "./content-parts.ts";
import { callFields } from "./own-fields.ts";
import { portableSchema } from "./portable-schema.ts";

type ReplyParts = Extract<LanguageModelV3Message, { role: "assistant" }>["content"];

const ProviderOptions = z.record(z.string(), z.record(z.string(), z.custom<JSONValue | undefined>()));

/**
 * The order of a reply's parts, with the provider's own fields on each. Text and calls are only placed here, since the
 * message holds them already.
 */
const KeptPart = z.object({
  type: z.enum(["reasoning", "text", "call"]),
  text: z.string().optional(),
  length: z.number().optional(),
  options: ProviderOptions.optional(),
});
export type KeptPart = z.infer<typeof KeptPart>;

/** A request in the form that each of the AI SDK's providers writes its own format from. */
export function callOptions(request: ModelRequest, { temperature, maxTokens }: Endpoint): LanguageModelV3CallOptions {
  const { messages, tools, toolChoice, stop, schema, concessions } = request;
  const calls = messages.flatMap((message) => (AIMessage.isInstance(message) ? (message.tool_calls ?? []) : []));
  const toolNames = new Map(calls.map(({ id, name }) => [id, name]));
  const firstSaid = messages.findIndex(({ type }) => type !== "system");
  return {
    prompt: messages.flatMap((message, place) => toMessages(message, firstSaid < 0 || place < firstSaid, toolNames)),
    tools: tools.map(({ function: { name, description, parameters } }) => ({
      type: "function",
      name,
      description,
      inputSchema: portableSchema(parameters),
    })),
    toolChoice: toolChoice === undefined ? undefined : choiceOf(toolChoice),
    responseFormat: schema && { type: "json", name: schema.name, schema: schema.parameters },
    stopSequences: stop,
    temperature: concessions.has("no_temperature") ? undefined : temperature,
    maxOutputTokens: maxTokens,
  };
}

function choiceOf(choice: string): LanguageModelV3ToolChoice {
  if (choice === "auto" || choice === "none") return { type: choice };
  return choice === "any" ? { type: "required" } : { type: "tool", toolName: choice };
}

/** Gemini and most Claude models take a system message only at the start, so a later one goes as the user's. */
function toMessages(
  message: BaseMessage,
  isLeading: boolean,
  toolNames: Map<string | undefined, string>,
): LanguageModelV3Message[] {
  if (isLeading) return message.text.trim() ? [{ role: "system", content: message.text }] : [];
  if (AIMessage.isInstance(message)) return [{ role: "assistant", content: replyParts(message) }];
  const parts = partsOf(message);
  if (ToolMessage.isInstance(message)) {
    const toolCallId = message.tool_call_id;
    const toolName = toolNames.get(toolCallId) ?? message.name ?? "unnamed";
    return [
      { role: "tool", content: [{ type: "tool-result", toolCallId, toolName, output: outputOf(message, parts) }] },
    ];
  }
  return [{ role: "user", content: parts.length > 0 ? parts : [{ type: "text", text: "[An empty message]" }] }];
}

function outputOf({ status }: ToolMessage, parts: Part[]): LanguageModelV3ToolResultOutput {
  if (parts.every((part) => part.type === "text")) {
    return { type: status === "error" ? "error-text" : "text", value: parts.map(({ text }) => text).join("\n") };
  }
  const value = parts.map((part) => {
    if (part.type === "text") return part;
    const { data, mediaType, filename } = part;
    const kind = mediaType.startsWith("image/") ? "image" : "file";
    if (typeof data === "string") return { type: `${kind}-data` as const, data, mediaType, filename };
    return { type: `${kind}-url` as const, url: data.href, mediaType };
  });
  return { type: "content", value };
}

/** A reply in the order in which it was written. Whatever a graph has added to the message since then goes last. */
function replyParts(reply: AIMessage): ReplyParts {
  const parts = z.array(KeptPart).safeParse(reply.additional_kwargs.parts).data ?? [];
  const calls: ReplyParts = (reply.tool_calls ?? []).map(({ id = "", name, args }) => ({
    type: "tool-call",
    toolCallId: id,
    toolName: name,
    input: args,
    providerOptions: ProviderOptions.safeParse(callFields(reply, id)).data,
  }));
  let rest = reply.text;
  const placed = [...parts, { type: "text" } satisfies KeptPart].flatMap((part: KeptPart): ReplyParts => {
    const { type, length = rest.length, options: providerOptions } = part;
    if (type === "call") return calls.splice(0, 1);
    if (type === "reasoning") return [{ type, text: part.text ?? "", providerOptions }];
    const text = rest.slice(0, length);
    rest = rest.slice(length);
    return text.trim() ? [{ type, text, providerOptions }] : [];
  });
  return [...placed, ...calls];
}
