import { AIMessageChunk } from "@langchain/core/messages";
import type { Compressed } from "../compression/compress.ts";
import type { ModelHost } from "./model-host.ts";
import type { Delta, Prompt, Provider, Tokens } from "./provider.ts";
import { sendableMessages } from "./sendable-messages.ts";
import { assembleCalls, type CallFragment } from "./tool-calls.ts";

const HALF_A_CHARACTER = /[\uD800-\uDBFF]$/;

/** One reply of a real model: its text as it comes, then one last chunk with the whole calls and the token counts. */
export async function* providerReply(
  provider: Provider,
  { prompt, savedPerSent }: Compressed,
  host: ModelHost,
  signal: AbortSignal,
): AsyncGenerator<AIMessageChunk> {
  const messages = sendableMessages(prompt.messages, host.request);
  const fragments: CallFragment[] = [];
  let tokens: Tokens = { inputTokens: 0, outputTokens: 0, cachedTokens: 0, cacheWriteTokens: 0, reasoningTokens: 0 };
  let finishReason, keep;
  let thought = "";
  let held = "";
  const think = () => {
    if (thought.trim()) host.think(thought.trim());
    thought = "";
  };

  for await (const delta of timedDeltas(provider, { ...prompt, messages }, signal)) {
    fragments.push(...(delta.calls ?? []));
    tokens = { ...tokens, ...delta.tokens };
    finishReason = delta.finishReason ?? finishReason;
    keep = delta.keep ?? keep;
    thought += delta.reasoning ?? "";
    if (!delta.text) continue;
    think();
    const text = held + delta.text;
    held = HALF_A_CHARACTER.exec(text)?.[0] ?? "";
    if (text !== held) yield new AIMessageChunk(text.slice(0, text.length - held.length));
  }
  think();
  host.replied(
    savedPerSent > 0 ? { ...tokens, savedTokens: Math.round(tokens.inputTokens * savedPerSent) } : tokens,
    provider,
  );

  const { inputTokens, outputTokens } = tokens;
  const truncated = finishReason === "length" || finishReason === "max_tokens";
  // The provider's message id is left out: a graph's state replaces a message whose id repeats.
  yield new AIMessageChunk({
    content: held.toWellFormed(),
    tool_call_chunks: assembleCalls(fragments, prompt.messages, truncated),
    additional_kwargs: keep,
    response_metadata: { model_name: provider.name, finish_reason: finishReason },
    usage_metadata: {
      input_tokens: inputTokens,
      output_tokens: outputTokens,
      total_tokens: inputTokens + outputTokens,
    },
  });
}

/** The timeout is on silence, so a long answer that keeps coming is bounded only by the task's deadline. */
async function* timedDeltas(provider: Provider, prompt: Prompt, signal: AbortSignal): AsyncGenerator<Delta> {
  const replies = await provider.connect();
  const silence = new AbortController();
  const giveUp = () => silence.abort(new DOMException(`nothing came for ${provider.timeoutMs} ms`, "TimeoutError"));
  const either = AbortSignal.any([signal, silence.signal]);
  let timer = setTimeout(giveUp, provider.timeoutMs);
  try {
    for await (const delta of replies(prompt, either)) {
      clearTimeout(timer);
      yield delta;
      timer = setTimeout(giveUp, provider.timeoutMs);
    }
  } catch (error) {
    // Each client has its own error for an abort, and some just end the stream.
    either.throwIfAborted();
    throw error;
  } finally {
    clearTimeout(timer);
  }
  either.throwIfAborted();
}
