import { createHash, type Hash } from "node:crypto";
import { AIMessage, ToolMessage, type BaseMessage } from "@langchain/core/messages";
import { z } from "zod";
import { fingerprint } from "../../../../shared/db/index.ts";
import { withMediaDigested } from "../files/file-blocks.ts";
import type { Provider } from "../provider.ts";

// Claude binds each thinking block to the system prompt, the tools and the messages that came before it, and refuses a
// request in which any of those has changed. So each reply is marked with a digest of the prompt that it answered, and
// its thinking goes back only behind that same prompt. This holds whatever made the change, a deploy included.
// https://platform.claude.com/docs/en/build-with-claude/preserved-thinking

const Mark = z.object({ prefix: z.string(), afresh: z.boolean().optional() });
/**
 * Kept in a reply's `response_metadata.answered`. `afresh` says that all the thinking before it had been refused. Other
 * providers' signatures cannot be checked in advance, and have the concession `no_own_fields` instead.
 */
export type Mark = z.infer<typeof Mark>;

const THINKING_BLOCKS = new Set(["thinking", "redacted_thinking", "reasoning"]);

/** Claude is also reached through OpenAI-compatible services, and as a user's own LangChain model. */
export function bindsThinking({ kind, model }: Provider): boolean {
  return kind === "anthropic" || /claude/i.test(model);
}

/**
 * The messages without the thinking that no longer stands behind its own prompt, and the mark for their reply.
 * `preamble` is all else that the provider is sent before them. With `afresh`, no thinking is kept.
 */
export function withValidThinking(
  messages: BaseMessage[],
  preamble: unknown,
  afresh: boolean,
): { messages: BaseMessage[]; mark: Mark } {
  const start = afresh ? messages.length : messages.findLastIndex((message) => markOf(message)?.afresh);
  const prefix = createHash("sha256").update(fingerprint(preamble));
  const valid = messages.map((message, place) => {
    const isStale = AIMessage.isInstance(message) && (place < start || markOf(message)?.prefix !== digestOf(prefix));
    const sent = isStale ? withoutThinking(message) : message;
    prefix.update(fingerprint(wordingOf(sent)));
    return sent;
  });
  return { messages: valid, mark: { prefix: digestOf(prefix), ...(afresh && { afresh }) } };
}

function markOf(message: BaseMessage): Mark | undefined {
  return z.object({ answered: Mark }).safeParse(message.response_metadata).data?.answered;
}

function digestOf(hash: Hash): string {
  return hash.copy().digest("base64url").slice(0, 22);
}

/** Earlier thinking is part of the prefix too, since Claude refuses a block if one before it has gone missing. */
function wordingOf(message: BaseMessage): unknown {
  const { type } = message;
  const content = withMediaDigested(message.content);
  if (ToolMessage.isInstance(message)) return [type, content, message.tool_call_id, message.status === "error"];
  if (!AIMessage.isInstance(message)) return [type, content];
  const calls = [...(message.tool_calls ?? []), ...(message.invalid_tool_calls ?? [])];
  const hasOwnFields = Object.keys(message.additional_kwargs).length > 0;
  return [type, content, calls.map(({ id, name, args }) => [id, name, args]), hasOwnFields];
}

function withoutThinking({ content, tool_calls, invalid_tool_calls, response_metadata }: AIMessage): AIMessage {
  const said = typeof content === "string" ? content : content.filter(({ type }) => !THINKING_BLOCKS.has(type));
  return new AIMessage({ content: said, tool_calls, invalid_tool_calls, response_metadata });
}
