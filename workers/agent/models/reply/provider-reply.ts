import { AIMessageChunk, HumanMessage, type BaseMessage } from "@langchain/core/messages";
import { TaskError } from "../../../../sdk/index.ts";
import { FaultyReplies, FaultyReply, MAX_FAULTY_REPLIES } from "../faulty-reply.ts";
import { readError } from "../model-failure.ts";
import { withCacheTtl } from "../prices.ts";
import { sendableMessages } from "../prompt/sendable-messages.ts";
import type { Concession, ModelHost, Prompt, Provider } from "../provider.ts";
import { authorOf, messagesFor, type Notes } from "../providers/own-fields.ts";
import { portableSchema } from "../providers/portable-schema.ts";
import { assembleCalls } from "../tool-calls.ts";
import { concessionFor, keepConcessions } from "./concessions.ts";
import { formatByCall } from "./format-by-call.ts";
import {
  checkEnding,
  checkLength,
  emptyReply,
  isTruncated,
  readInto,
  timedDeltas,
  type WholeReply,
} from "./read-reply.ts";
import { requiredCallIn, substituteForForcing } from "./required-call.ts";

const REMINDER = "[Reply with the call alone. A reply without it cannot be used.]";
const GO_ON = "[Reply to the conversation so far.]";

/**
 * One reply of a real model: its text as it comes, then one last chunk with the whole calls and the token counts. The
 * caller has paid for one request. One that is refused for something that can be changed is paid for and sent again,
 * and so is one whose reply is faulty before any of its text has gone out.
 */
export async function* providerReply(
  provider: Provider,
  { prompt }: { prompt: Prompt },
  host: ModelHost,
  signal: AbortSignal,
  alreadyConceded: Iterable<Concession> = [],
): AsyncGenerator<AIMessageChunk> {
  const wire = await provider.connect();
  const concessions = new Set([...wire.conceded, ...alreadyConceded]);
  const schema = prompt.format && { ...prompt.format, parameters: portableSchema(prompt.format.parameters) };
  const sendable = sendableMessages(prompt.messages, host.request);
  let reminded = false;
  let faults = 0;

  for (; ; await host.pay(provider)) {
    if (schema && (concessions.has("no_json_schema") || wire.takesSchema(schema.parameters) === "no")) {
      const ask = (asCall: Prompt) => providerReply(provider, { prompt: asCall }, host, signal, concessions);
      yield* formatByCall(prompt, schema, ask);
      return;
    }
    const substitute = substituteForForcing(prompt, wire, concessions);
    const conversation = messagesFor(provider, sendable, concessions);
    const asked = substitute
      ? substitute.asked + (reminded ? `\n${REMINDER}` : "")
      : closingWords(conversation, concessions);
    const messages = asked ? [...conversation, new HumanMessage(asked)] : conversation;
    const request = { ...prompt, schema, ...substitute?.changes, messages, concessions };

    let reply = emptyReply();
    let begun = false;
    try {
      const deltas = timedDeltas(wire, request, provider.timeoutMs, signal);
      for await (const text of readInto(reply, deltas, host.isGuarded ? () => {} : (thought) => host.think(thought))) {
        // Text in place of a required call may turn out to be that call, or be asked for again, so it is held back.
        if (substitute) continue;
        begun = true;
        yield new AIMessageChunk(text);
      }
      keepConcessions(wire, concessions);
      host.replied(withCacheTtl(reply.tokens, prompt.settings?.cacheTtl), provider);
      checkEnding(reply, provider);
    } catch (error) {
      const refusal = readError(error, provider.apiKey);
      if (error instanceof FaultyReply) {
        const failure = new FaultyReplies(provider, refusal.words.toWellFormed(), ++faults);
        if (begun || faults >= MAX_FAULTY_REPLIES) throw failure;
        host.think(`${failure.message}. It is asked again.`);
        continue;
      }
      const concession = begun ? undefined : concessionFor(refusal, request, wire);
      if (!concession) throw error;
      concessions.add(concession);
      host.think(
        `The model ${provider.name} refused the request: ${refusal.words} It is sent again with the change ${concession}.`,
      );
      continue;
    }
    const cutShort = checkLength(reply, prompt, provider);
    if (cutShort) host.think(cutShort);

    const notes: Notes = { asked, fresh_start: concessions.has("no_own_fields") || undefined };
    const calls = substitute && requiredCallIn(reply, substitute);
    if (!substitute) reply = { ...reply, text: "" };
    // The provider's own fields belong to the text that it wrote, and not to a call that was made of that text.
    else if (calls && calls !== reply.calls) reply = { ...reply, calls, text: "", keep: undefined };
    // Structured output corrects the model by itself, with the reason.
    else if (!calls && !prompt.structured) {
      if (reminded) {
        const message = `The model ${provider.name} cannot be forced to call a tool, and did not when it was asked twice`;
        throw new TaskError(message, { code: "model_request" });
      }
      reminded = true;
      continue;
    }
    yield lastChunk(reply, notes, prompt.messages, provider);
    return;
  }
}

/** Some models do not go on from a reply of their own, or from instructions alone. */
function closingWords(messages: BaseMessage[], concessions: ReadonlySet<Concession>): string | undefined {
  const last = messages.at(-1)?.type;
  const isOpen = last === "ai" || messages.every(({ type }) => type === "system");
  return isOpen && concessions.has("end_with_user") ? GO_ON : undefined;
}

function lastChunk(reply: WholeReply, notes: Notes, conversation: BaseMessage[], provider: Provider): AIMessageChunk {
  const { inputTokens, outputTokens, cachedTokens, cacheWriteTokens, reasoningTokens } = reply.tokens;
  const calls = assembleCalls(reply.calls, conversation, isTruncated(reply));
  const kept = calls.flatMap(({ id, keep }) => (keep ? [[id, keep] as const] : []));
  const fields = { ...reply.keep, ...notes, call_fields: kept.length > 0 ? Object.fromEntries(kept) : undefined };
  // The provider's message id is left out: a graph's state replaces a message whose id repeats.
  return new AIMessageChunk({
    content: reply.text.toWellFormed(),
    tool_call_chunks: calls.map(({ keep: _keep, ...call }) => call),
    additional_kwargs: Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)),
    response_metadata: { ...authorOf(provider), finish_reason: reply.finishReason },
    usage_metadata: {
      input_tokens: inputTokens,
      output_tokens: outputTokens,
      total_tokens: inputTokens + outputTokens,
      input_token_details: { cache_read: cachedTokens, cache_creation: cacheWriteTokens },
      output_token_details: { reasoning: reasoningTokens },
    },
  });
}
