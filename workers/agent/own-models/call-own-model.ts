import type { CallbackManagerForLLMRun } from "@langchain/core/callbacks/manager";
import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, AIMessageChunk } from "@langchain/core/messages";
import { ChatGenerationChunk } from "@langchain/core/outputs";
import { asStored } from "../../../shared/db/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import type { SpanDetail } from "../../../shared/tasks/index.ts";
import { currentOwner } from "../../../shared/strays.ts";
import { modelKey, performReply, ReaderLeft } from "../context/call-model.ts";
import { frames, type Frame } from "../context/frame.ts";
import { plainMessage, plainPrompt, recordPrompt } from "../context/record-calls.ts";
import { storeError } from "../history/stored-error.ts";
import { Allowance, checkCount, checkSize, clipMessage, LIMITS } from "../limits.ts";
import { FleetModel } from "../models/fleet-model.ts";
import { interceptModels, type Requests } from "../models/intercept-models.ts";
import { wasTurnedAway } from "../models/model-failure.ts";
import { saleOfInstance, tokensOf, withCacheTtl } from "../models/prices.ts";
import { Outage } from "../outage.ts";
import { Meter } from "../run/metering.ts";
import type { Run } from "../run/run.ts";
import { judge } from "./own-failure.ts";
import { ownRequest, type CallOptions, type OwnRequest } from "./own-request.ts";
import { asChunk, joined, partWriter, readParts, resultOf, type Part } from "./stored-reply.ts";

/** One call of a model that the agent's code built. */
interface Call extends OwnRequest {
  callbacks: CallbackManagerForLLMRun | undefined;
  /** The model's own way to its provider. */
  send(signal: AbortSignal): AsyncIterable<Part>;
}

/** From now on, a LangChain model that a run's code calls is paid for, traced and stored as the fleet's own is. */
export function adoptOwnModels(): void {
  interceptModels((model) => {
    const frame = frames.getStore();
    if (!frame || model instanceof FleetModel) return undefined;
    const { over, signal, uncaught } = frame.run;
    // A tool service in this process inherits the frame, and so does work that a completed task has left behind.
    const isOutside = currentOwner() !== uncaught || (over && !signal.aborted);
    return isOutside ? undefined : requestsOf(model, frame);
  });
}

function requestsOf(model: BaseChatModel, frame: Frame): Requests {
  return {
    async _generate(messages, options, callbacks) {
      async function* send(signal: AbortSignal): AsyncGenerator<Part> {
        const { generations, llmOutput } = await model._generate(messages, { ...options, signal }, callbacks);
        for (const { text, message, generationInfo } of generations) yield { text, message, generationInfo, llmOutput };
      }
      const parts = [];
      const call = { ...ownRequest(model, messages, options), callbacks, send };
      for await (const part of storedParts(frame, call, options)) parts.push(part);
      return resultOf(parts);
    },

    async *_streamResponseChunks(messages, options, callbacks) {
      let isLive = false;
      async function* send(signal: AbortSignal): AsyncGenerator<Part> {
        isLive = true;
        for await (const chunk of model._streamResponseChunks(messages, { ...options, signal }, callbacks))
          yield new ChatGenerationChunk(chunk);
      }
      const call = { ...ownRequest(model, messages, options), callbacks, send };
      for await (const part of storedParts(frame, call, options)) {
        const chunk = asChunk(part);
        yield chunk;
        // A model reports its own tokens.
        if (!isLive)
          await callbacks?.handleLLMNewToken(chunk.text, undefined, undefined, undefined, undefined, { chunk });
      }
    },
  };
}

async function* storedParts(frame: Frame, call: Call, { signal }: CallOptions): AsyncGenerator<Part> {
  const write = partWriter();
  yield* performReply(frame, {
    key: await modelKey(frame, "own-model", call.identity),
    signal,
    ownModel: () => ({ name: call.name, input: plainPrompt(call.prompt) }),
    live: (either, inside) => liveParts(inside, call, either),
    store: (part) => call.stable(write(part)),
    revive: (pieces) => readParts(call.current(pieces)),
  });
}

/** Makes the request, within the run's budgets and limits, and gives it a span. */
async function* liveParts({ run, within }: Frame, call: Call, callerSignal: AbortSignal): AsyncGenerator<Part> {
  const { model, name, callbacks } = call;
  const metadata = callbacks?.["metadata"];
  const meter = new Meter(run);
  await meter.pay({ name, model: name, ...saleOfInstance(model, metadata) }).catch((error: unknown) => run.stop(error));
  const span = run.recorder.begin("model", name, { input: recordPrompt(run, call.prompt), foreign: true });
  const signal = AbortSignal.any([run.signal, callerSignal]);
  const allowance = new Allowance(LIMITS.reply);
  const parts: Part[] = [];
  let failure: SpanDetail | undefined;
  let wasFree = false;

  try {
    for await (const part of call.send(signal)) {
      await stopIfOver(run, () => allowance.spend(bytesIn(part)));
      // LangChain would give it this id afterwards, and another one in each replay.
      if (callbacks && part.message.id == null) part.message._updateId(`run-${callbacks.runId}`);
      if (parts.push(part) === 1 && part instanceof ChatGenerationChunk) span.note({ firstTokenMs: span.elapsedMs() });
      yield part;
    }
    // Some clients just end the stream when they are aborted.
    signal.throwIfAborted();
  } catch (error) {
    // A reader that stops half way has not made the call fail.
    if (signal.reason instanceof ReaderLeft) return;
    const verdict = signal.aborted ? undefined : judge(error, model, name);
    wasFree = parts.length === 0 && wasTurnedAway(error);
    failure = {
      error: { code: verdict?.code ?? "model_error", message: clipMessage(messageOf(verdict ?? error)) },
      reply: { error: storeError(error) },
    };
    // This middleware would put the error's words in the place of the conversation that it was to sum up.
    if (verdict instanceof Outage && metadata?.lc_source === "summarization") void run.stop(verdict);
    throw error;
  } finally {
    // A model that only hands its prompt on to others has cost nothing itself. They have spans of their own.
    const usesContext = within.at(-1)?.usesContext || undefined;
    if (wasFree || usesContext) run.journal.refund("modelCalls");
    if (failure) span.end({ ...failure, usesContext });
    else {
      const whole = joined(parts);
      const reply = whole[0]?.message;
      const usage = AIMessage.isInstance(reply) ? reply.usage_metadata : undefined;
      if (!usesContext) meter.count(name, withCacheTtl(tokensOf(usage), call.cacheTtl), span);
      const output = reply && plainMessage(reply);
      await stopIfOver(run, () => {
        checkCount(LIMITS.replyCalls, output?.calls?.length ?? 0);
        checkSize(LIMITS.reply, output);
      });
      // Copies, since the agent may change its reply before the span is written.
      const pieces = whole.map(partWriter());
      span.end({ output: call.stable(asStored(output)), reply: { pieces: call.stable(pieces) }, usesContext });
    }
  }
}

/** A fallback or a retry would only pay for another reply that is too large. */
async function stopIfOver(run: Run, checkLimit: () => void): Promise<void> {
  try {
    checkLimit();
  } catch (error) {
    await run.stop(error);
  }
}

/** A model's reasoning and calls are in its chunks, and not in their text. An image that it makes is no part of this. */
function bytesIn({ text, message }: Part): number {
  if (!AIMessageChunk.isInstance(message)) return Buffer.byteLength(text);
  const { content, additional_kwargs, tool_call_chunks = [] } = message;
  const blocks = typeof content === "string" ? [] : content.flatMap(({ thinking, reasoning }) => [thinking, reasoning]);
  const said = [text, additional_kwargs.reasoning_content, ...blocks, ...tool_call_chunks.map(({ args }) => args)];
  return said.reduce<number>((sum, each) => sum + (typeof each === "string" ? Buffer.byteLength(each) : 0), 0);
}
