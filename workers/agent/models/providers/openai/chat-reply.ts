import { z } from "zod";
import { quoteInexactNumbers } from "../../../../../sdk/client/exact-json.ts";
import { FaultyReply } from "../../faulty-reply.ts";
import { BrokenReply, errorFrom } from "../../model-failure.ts";
import type { Delta, Prompt, Tokens } from "../../provider.ts";
import { eventsIn } from "../model-http.ts";
import type { PromptCheck } from "./ollama-window.ts";

const text = z.string().nullish();
const count = z.number().nullish();
const Fields = z.record(z.string(), z.unknown());
const Detail = z.looseObject({ type: text, index: count, text, summary: text });
type Detail = z.infer<typeof Detail>;

const Piece = z.object({
  // Mistral's reasoning models send a list of parts.
  content: z.union([text, z.array(z.object({ text, thinking: z.array(z.object({ text })).nullish() }))]).optional(),
  refusal: text,
  reasoning_content: text,
  reasoning: text,
  reasoning_details: z.array(Detail).nullish(),
  extra_content: Fields.nullish(),
  tool_calls: z
    .array(
      z.object({
        index: count,
        id: text,
        function: z.object({ name: text, arguments: z.unknown().optional() }).nullish(),
        extra_content: Fields.nullish(),
      }),
    )
    .nullish(),
});
const Usage = z.object({
  prompt_tokens: count,
  completion_tokens: count,
  total_tokens: count,
  prompt_cache_hit_tokens: count,
  prompt_tokens_details: z.object({ cached_tokens: count, cache_write_tokens: count }).nullish(),
  completion_tokens_details: z.object({ reasoning_tokens: count }).nullish(),
});
const Completion = z.object({
  choices: z.array(z.object({ delta: Piece.nullish(), message: Piece.nullish(), finish_reason: text })).nullish(),
  usage: Usage.nullish(),
  system_fingerprint: text,
  error: z.unknown().optional(),
});
type Completion = z.infer<typeof Completion>;

interface Kept {
  reasoning_content?: string;
  reasoning?: string;
  thinking?: string;
  reasoning_details?: Detail[];
  extra_content?: Record<string, unknown>;
}

/**
 * Reads a chat completion. The AI SDK's reader is not used here, because it loses or merges the calls of servers that
 * number them badly, drops `reasoning_details`, and cannot read a server that does not stream.
 */
export async function* chatDeltas(response: Response, prompt: Prompt, checked: PromptCheck): AsyncGenerator<Delta> {
  const keep: Kept = {};
  for await (const completion of checked(completions(response), prompt)) yield toDelta(completion, keep);
  yield { keep: { ...keep } };
}

async function* completions(response: Response): AsyncGenerator<Completion> {
  // Some servers answer in one piece although they were asked to stream.
  if (!response.body || response.headers.get("content-type")?.includes("application/json")) {
    yield parse(await response.text());
    return;
  }
  let finished = false;
  for await (const { data } of eventsIn(response.body)) {
    if (data.trim() === "[DONE]") finished = true;
    else if (data) {
      const completion = parse(data);
      finished ||= Boolean(completion.choices?.[0]?.finish_reason);
      yield completion;
    }
  }
  if (!finished) throw new BrokenReply();
}

function parse(json: string): Completion {
  let completion;
  try {
    const value: unknown = JSON.parse(quoteInexactNumbers(json));
    completion = Completion.parse(Array.isArray(value) ? value[0] : value);
  } catch {
    throw new FaultyReply(`it is not a chat completion: ${json}`);
  }
  if (completion.error) throw errorFrom(completion);
  return completion;
}

function toDelta({ choices, usage }: Completion, keep: Kept): Delta {
  const choice = choices?.[0];
  const piece = choice?.delta ?? choice?.message ?? {};
  const parts = Array.isArray(piece.content) ? piece.content : [{ text: piece.content }];
  const thinking = parts
    .flatMap((part) => part.thinking ?? [])
    .map((part) => part.text)
    .join("");
  const thoughts = { reasoning_content: piece.reasoning_content, reasoning: piece.reasoning, thinking };
  const field = (["reasoning_content", "reasoning", "thinking"] as const).find((each) => thoughts[each]);
  const reasoning = (field && thoughts[field]) ?? "";
  if (field) keep[field] = (keep[field] ?? "") + reasoning;
  for (const detail of piece.reasoning_details ?? []) addDetail((keep.reasoning_details ??= []), detail);
  if (piece.extra_content) keep.extra_content = { ...keep.extra_content, ...piece.extra_content };
  return {
    text: parts.map((part) => part.text).join(""),
    refusal: piece.refusal || undefined,
    reasoning,
    calls: piece.tool_calls?.map(({ index, id, function: call, extra_content }, place) => {
      const args = call?.arguments ?? "";
      return {
        index: choice?.delta ? index : place,
        id,
        name: call?.name,
        args: typeof args === "string" ? args : JSON.stringify(args),
        keep: extra_content ? { extra_content } : undefined,
      };
    }),
    tokens: usage ? tokensOf(usage) : undefined,
    finishReason: choice?.finish_reason || undefined,
  };
}

/** OpenRouter streams one block of reasoning as many, with the signature on the last, and wants it back as one. */
function addDetail(details: Detail[], detail: Detail): void {
  const last = details.at(-1);
  const field = detail.type === "reasoning.text" ? "text" : detail.type === "reasoning.summary" ? "summary" : undefined;
  if (!last || !field || last.type !== detail.type || last.index !== detail.index || last.signature) {
    details.push(detail);
    return;
  }
  const given = Object.entries(detail).filter(([, value]) => value !== null && value !== "");
  Object.assign(last, Object.fromEntries(given), { [field]: (last[field] ?? "") + (detail[field] ?? "") });
}

function tokensOf(usage: z.infer<typeof Usage>): Tokens {
  const inputTokens = usage.prompt_tokens ?? 0;
  const written = usage.completion_tokens ?? 0;
  // Gemini and xAI count reasoning in the total, and not in the completion.
  const outputTokens = Math.max(written, (usage.total_tokens ?? 0) - inputTokens);
  return {
    inputTokens,
    outputTokens,
    cachedTokens: usage.prompt_tokens_details?.cached_tokens ?? usage.prompt_cache_hit_tokens ?? 0,
    cacheWriteTokens: usage.prompt_tokens_details?.cache_write_tokens ?? 0,
    reasoningTokens: usage.completion_tokens_details?.reasoning_tokens ?? outputTokens - written,
  };
}
