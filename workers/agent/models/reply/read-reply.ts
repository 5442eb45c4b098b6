import { TaskError } from "../../../../sdk/index.ts";
import { Allowance, LIMITS } from "../../limits.ts";
import { FaultyReply } from "../faulty-reply.ts";
import { BrokenReply, SHORTEN_PROMPT } from "../model-failure.ts";
import {
  isForced,
  type Delta,
  type ModelRequest,
  type Prompt,
  type Provider,
  type Tokens,
  type Wire,
} from "../provider.ts";
import { withThinkTagsRead } from "../providers/text-filters.ts";
import type { CallFragment } from "../tool-calls.ts";

export interface WholeReply extends Pick<Delta, "finishReason" | "finishMessage" | "refusal" | "keep"> {
  text: string;
  calls: CallFragment[];
  tokens: Tokens;
}

// The reasons for which a reply ends early, in the words of every provider.
const REFUSED =
  /^(refusal|content_filter(ed)?|guardrail_intervened|sensitive|(image_)?(safety|recitation|prohibited_content)|blocklist|spii|language)$/i;
const OVERFLOWED = /^(model_context_window_exceeded|model_length)$/;
const TRUNCATED = /^(length|max_tokens|max_output_tokens|continuation)$/i;
const BROKEN = /^(error|abort|insufficient_system_resource)$/i;
const FAULTY = /^(malformed_\w+|unexpected_tool_call|too_many_tool_calls|missing_thought_signature|other)$/i;

const HALF_A_CHARACTER = /[\uD800-\uDBFF]$/;
const MAX_REFUSAL_LENGTH = 500;

export function emptyReply(): WholeReply {
  const tokens = { inputTokens: 0, outputTokens: 0, cachedTokens: 0, cacheWriteTokens: 0, reasoningTokens: 0 };
  return { text: "", calls: [], tokens };
}

/** Gathers a reply, and yields its text as it comes, in whole characters. */
export async function* readInto(
  reply: WholeReply,
  deltas: AsyncIterable<Delta>,
  onThought: (text: string) => void,
): AsyncGenerator<string> {
  let thought = "";
  let held = "";
  const think = () => {
    if (thought.trim()) onThought(thought.trim());
    thought = "";
  };

  for await (const delta of withThinkTagsRead(limited(deltas))) {
    for (const fragment of delta.calls ?? []) reply.calls.push(fragment);
    Object.assign(reply.tokens, delta.tokens);
    reply.finishReason = delta.finishReason ?? reply.finishReason;
    reply.finishMessage = delta.finishMessage ?? reply.finishMessage;
    reply.keep = delta.keep ?? reply.keep;
    if (delta.refusal !== undefined) reply.refusal = (reply.refusal ?? "") + delta.refusal;
    thought += delta.reasoning ?? "";
    if (!delta.text) continue;
    think();
    reply.text += delta.text;
    const text = held + delta.text;
    held = HALF_A_CHARACTER.exec(text)?.[0] ?? "";
    if (text !== held) yield text.slice(0, text.length - held.length);
  }
  think();
  if (held) yield held.toWellFormed();
}

async function* limited(deltas: AsyncIterable<Delta>): AsyncGenerator<Delta> {
  const allowance = new Allowance(LIMITS.reply);
  for await (const delta of deltas) {
    const { text, reasoning, refusal, calls = [] } = delta;
    const said = [text, reasoning, refusal, ...calls.flatMap(({ id, name, args }) => [id, name, args])];
    allowance.spend(said.reduce((sum, each) => sum + Buffer.byteLength(each ?? ""), 0));
    yield delta;
  }
}

/** Throws if a reply must be discarded, with all its calls. */
export function checkEnding({ finishReason = "", finishMessage, refusal }: WholeReply, { name }: Provider): void {
  if (refusal !== undefined || REFUSED.test(finishReason)) {
    const reason = (refusal || finishReason).slice(0, MAX_REFUSAL_LENGTH).toWellFormed();
    throw new TaskError(`The model ${name} refused to answer, or its reply was filtered: ${reason}`, {
      code: "model_refused",
    });
  }
  if (OVERFLOWED.test(finishReason)) {
    const message = `The model ${name} cannot take so long a prompt: its reply ran past the end of its context window. ${SHORTEN_PROMPT}`;
    throw new TaskError(message, { code: "prompt_too_long" });
  }
  if (BROKEN.test(finishReason)) throw new BrokenReply(`the reply ended with ${finishReason}`);
  if (FAULTY.test(finishReason)) {
    throw new FaultyReply(`it ended with ${finishReason}${finishMessage ? `: ${finishMessage}` : ""}`);
  }
}

export function isTruncated({ finishReason = "" }: WholeReply): boolean {
  return TRUNCATED.test(finishReason);
}

/** Sends one request. The timeout is on silence, so a long answer that keeps coming is bounded only by its size and the task's deadline. */
export async function* timedDeltas(
  wire: Wire,
  request: ModelRequest,
  timeoutMs: number,
  signal: AbortSignal,
): AsyncGenerator<Delta> {
  const hangUp = new AbortController();
  const giveUp = () => hangUp.abort(new DOMException(`nothing came for ${timeoutMs} ms`, "TimeoutError"));
  const either = AbortSignal.any([signal, hangUp.signal]);
  let timer: NodeJS.Timeout | undefined = setTimeout(giveUp, timeoutMs);
  const stopTimer = () => {
    clearTimeout(timer);
    timer = undefined;
  };
  let ended = false;
  try {
    for await (const delta of wire.reply(request, { signal: either, alive: () => timer?.refresh() })) {
      // The time that the reader takes is not the provider's silence.
      stopTimer();
      yield delta;
      timer = setTimeout(giveUp, timeoutMs);
    }
    // Some clients just end the stream when they are aborted.
    either.throwIfAborted();
    ended = true;
  } catch (error) {
    // Each client has its own error for an abort.
    either.throwIfAborted();
    throw error;
  } finally {
    stopTimer();
    // The provider would go on writing, and charging, for a reader that has left.
    if (!ended) hangUp.abort();
  }
}

/**
 * What to tell the caller of an answer that stopped short. Throws if the token limit left nothing of use, since the
 * same request would meet the same limit. A call that was not required is the model's to make again, shorter.
 */
export function checkLength(reply: WholeReply, prompt: Prompt, { name, maxTokens }: Provider): string | undefined {
  const hasCalls = reply.calls.length > 0;
  if (reply.finishReason === "pause_turn" && !hasCalls) {
    return `The model ${name} paused its turn (pause_turn), so its answer may be unfinished. Ask it to go on.`;
  }
  if (!isTruncated(reply)) return undefined;

  const { outputTokens, reasoningTokens } = reply.tokens;
  const limit = maxTokens === undefined ? "the model's own, as no maxTokens is set" : `maxTokens is ${maxTokens}`;
  const spent = reasoningTokens > 0 ? ` Reasoning took ${reasoningTokens} of its ${outputTokens} tokens.` : "";
  const reached = (when: string) =>
    `The model ${name} reached its token limit (${limit}) ${when}.${spent} Raise the model's maxTokens, or lower its reasoning.`;
  const code = "model_token_limit";
  if (!hasCalls && reply.text.trim() === "") throw new TaskError(reached("before it began to answer"), { code });
  if (isForced(prompt) || (prompt.format && !hasCalls)) {
    const required = prompt.structured || prompt.format ? "structured value" : "required call";
    throw new TaskError(reached(`before the ${required} was whole`), { code });
  }
  return hasCalls ? undefined : reached("and its answer is cut short");
}
