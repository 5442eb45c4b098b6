import { isDeepStrictEqual } from "node:util";
import {
  AIMessage,
  AIMessageChunk,
  ChatMessage,
  ChatMessageChunk,
  isBaseMessageChunk,
  type BaseMessage,
} from "@langchain/core/messages";
import { ChatGenerationChunk, type ChatGeneration, type ChatResult } from "@langchain/core/outputs";
import { z } from "zod";
import { asStored } from "../../../shared/db/index.ts";

/** A chunk of a streamed reply, or one choice of a reply that came whole. */
export type Part = ChatGenerationChunk | (ChatGeneration & Pick<ChatResult, "llmOutput">);

/**
 * Each part as the fields in which it differs from the one before, with `null` for one that it lacks, or as its text
 * if nothing else differs. A provider repeats its ids and metadata in every chunk, which would cost far more than the words.
 */
const Pieces = z.array(z.union([z.string().transform((text) => ({ text })), z.record(z.string(), z.unknown())]));

const Fields = z.record(z.string(), z.unknown()).optional();
/** It was a message's field when it was stored, and LangChain has no schema for it. */
const asWritten = <Value>() => z.custom<Value>().optional();
const StoredPart = z.object({
  text: z.string().default(""),
  streamed: z.boolean().optional(),
  isChunk: z.boolean().optional(),
  generationInfo: Fields,
  llmOutput: Fields,
  /** Of a message that is not the assistant's, as when a server names no role. */
  role: z.string().optional(),
  id: z.string().optional(),
  name: z.string().optional(),
  content: asWritten<AIMessage["content"]>(),
  additional_kwargs: Fields,
  response_metadata: Fields,
  usage_metadata: asWritten<AIMessage["usage_metadata"]>(),
  tool_calls: asWritten<AIMessage["tool_calls"]>(),
  invalid_tool_calls: asWritten<AIMessage["invalid_tool_calls"]>(),
  tool_call_chunks: asWritten<AIMessageChunk["tool_call_chunks"]>(),
});
type StoredPart = z.infer<typeof StoredPart>;

/** Gives a function that turns the parts of one reply into JSON, in turn. */
export function partWriter(): (part: Part) => unknown {
  let last: Record<string, unknown> = {};
  return (part) => {
    const fields = Fields.parse(asStored(fieldsOf(part))) ?? {};
    const changed = Object.keys({ ...last, ...fields }).filter((name) => !isDeepStrictEqual(fields[name], last[name]));
    last = fields;
    if (changed.every((name) => name === "text")) return fields.text ?? "";
    return Object.fromEntries(changed.map((name) => [name, fields[name] ?? null]));
  };
}

export function readParts(stored: unknown): Part[] {
  let fields: Record<string, unknown> = {};
  return Pieces.parse(stored).map((piece) => {
    fields = Object.fromEntries(Object.entries({ ...fields, ...piece }).filter(([, value]) => value !== null));
    // A copy, since LangChain changes a message's fields in place.
    return partOf(StoredPart.parse(structuredClone(fields)));
  });
}

/** The same reply, with its chunks as one. */
export function joined(parts: Part[]): Part[] {
  if (!(parts[0] instanceof ChatGenerationChunk)) return parts;
  return [parts.map(asChunk).reduce((whole, next) => whole.concat(next))];
}

/** A reply as `_generate` gives it, however it came. */
export function resultOf(parts: Part[]): ChatResult {
  const [first] = parts;
  const generations = joined(parts).map(({ text, message, generationInfo }) => ({ text, message, generationInfo }));
  return { generations, llmOutput: first instanceof ChatGenerationChunk ? undefined : first?.llmOutput };
}

export function asChunk(part: Part): ChatGenerationChunk {
  if (part instanceof ChatGenerationChunk) return part;
  const { text, generationInfo } = part;
  return new ChatGenerationChunk({ text, generationInfo, message: chunkOf(fieldsOf(part)) });
}

function fieldsOf(part: Part): StoredPart {
  const { text, generationInfo, message } = part;
  const { id, name, content, additional_kwargs, response_metadata } = message;
  return {
    text,
    generationInfo,
    ...(part instanceof ChatGenerationChunk ? { streamed: true } : { llmOutput: part.llmOutput }),
    isChunk: isBaseMessageChunk(message),
    id,
    name,
    content: content === text ? undefined : content,
    additional_kwargs,
    response_metadata,
    ...fieldsOfItsClass(message),
  };
}

function fieldsOfItsClass(message: BaseMessage): Partial<StoredPart> {
  if (!AIMessage.isInstance(message)) return { role: ChatMessage.isInstance(message) ? (message.role ?? "") : "" };
  const { usage_metadata } = message;
  const tool_call_chunks = AIMessageChunk.isInstance(message) ? message.tool_call_chunks : undefined;
  // A chunk parses its calls from these when it is asked for them.
  if (tool_call_chunks?.length) return { usage_metadata, tool_call_chunks };
  return { usage_metadata, tool_calls: message.tool_calls, invalid_tool_calls: message.invalid_tool_calls };
}

function partOf(stored: StoredPart): Part {
  const { text, generationInfo, llmOutput, streamed, isChunk, role } = stored;
  if (streamed) return new ChatGenerationChunk({ text, generationInfo, message: chunkOf(stored) });
  if (isChunk) return { text, generationInfo, llmOutput, message: chunkOf(stored) };
  const fields = messageFields(stored);
  const message = role === undefined ? new AIMessage(fields) : new ChatMessage({ ...fields, role });
  return { text, generationInfo, llmOutput, message };
}

function chunkOf(stored: StoredPart): AIMessageChunk | ChatMessageChunk {
  const { role, tool_call_chunks } = stored;
  const fields = messageFields(stored);
  return role === undefined
    ? new AIMessageChunk({ ...fields, tool_call_chunks })
    : new ChatMessageChunk({ ...fields, role });
}

function messageFields(stored: StoredPart) {
  const { text, content = text, id, name, additional_kwargs, response_metadata, usage_metadata } = stored;
  const { tool_calls, invalid_tool_calls } = stored;
  return { content, id, name, additional_kwargs, response_metadata, usage_metadata, tool_calls, invalid_tool_calls };
}
