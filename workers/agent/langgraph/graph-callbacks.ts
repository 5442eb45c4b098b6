import { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import type { Serialized } from "@langchain/core/load/serializable";
import { AIMessage, AIMessageChunk, type BaseMessage } from "@langchain/core/messages";
import type { LLMResult } from "@langchain/core/outputs";
import { messageOf } from "../../../shared/errors.ts";
import { plainMessage, recordPrompt } from "../context/record-calls.ts";
import { Allowance, checkCount, checkSize, LIMITS } from "../limits.ts";
import { FLEET_MODEL_NAME } from "../models/fleet-model.ts";
import { saleOf, tokensOf } from "../models/prices.ts";
import { Meter } from "../run/metering.ts";
import type { OpenSpan, Recorder } from "../run/recorder.ts";
import type { Run } from "../run/run.ts";

interface ForeignCall {
  name: string;
  meter: Meter;
  span: OpenSpan;
  streamed: Allowance;
}

/** Watches a user's graph: counts the cost of its own models. */
export class GraphCallbacks extends BaseCallbackHandler {
  readonly name = "taskfleet";
  override readonly awaitHandlers = true;
  override readonly ignoreChain = true;
  readonly lc_prefer_streaming = true;

  readonly #run: Run;
  readonly #recorder: Recorder;
  /** Models that the graph made itself. The fleet's own records itself. */
  readonly #foreign = new Map<string, ForeignCall>();

  constructor(run: Run) {
    super();
    this.#run = run;
    this.#recorder = run.recorder;
  }

  override async handleChatModelStart(
    model: Serialized,
    [messages = []]: BaseMessage[][],
    id: string,
    _parent?: string,
    _extra?: unknown,
    _tags?: string[],
    metadata: Record<string, unknown> = {},
  ): Promise<void> {
    if (model.id.at(-1) === FLEET_MODEL_NAME) return;
    const name = typeof metadata.ls_model_name === "string" ? metadata.ls_model_name : String(model.id.at(-1));
    const served = { name, model: name, ...saleOf(model, metadata) };
    const meter = new Meter(this.#run);
    // LangChain only logs what a handler throws, and would go on to make the call.
    await meter.pay(served).catch((error: unknown) => this.#run.stop(error));
    const input = recordPrompt(this.#run, { messages, tools: [] });
    const span = this.#recorder.begin("model", name, { input, foreign: true });
    this.#foreign.set(id, { name, meter, span, streamed: new Allowance(LIMITS.reply) });
  }

  override async handleLLMNewToken(
    ...[token, , id, , , fields]: Parameters<NonNullable<BaseCallbackHandler["handleLLMNewToken"]>>
  ): Promise<void> {
    try {
      this.#foreign.get(id)?.streamed.spend(bytesIn(token, fields?.chunk));
    } catch (error) {
      await this.#run.stop(error);
    }
  }

  override async handleLLMEnd({ generations }: LLMResult, id: string): Promise<void> {
    const call = this.#leave(id);
    if (!call) return;
    const generation = generations[0]?.[0];
    const message = generation && "message" in generation ? generation.message : undefined;
    const reply = AIMessage.isInstance(message) ? message : undefined;
    call.meter.count(call.name, tokensOf(reply?.usage_metadata), call.span);
    const output = reply && plainMessage(reply);
    try {
      checkCount(LIMITS.replyCalls, output?.calls?.length ?? 0);
      checkSize(LIMITS.reply, output);
    } catch (error) {
      await this.#run.stop(error);
    }
    call.span.end({ output });
  }

  override handleLLMError(error: unknown, id: string): void {
    this.#leave(id)?.span.end({ error: { code: "model_error", message: messageOf(error) } });
  }

  /** Gives the call, if the model is the graph's own. */
  #leave(id: string): ForeignCall | undefined {
    const call = this.#foreign.get(id);
    this.#foreign.delete(id);
    return call;
  }
}

/** A model's reasoning and calls are in its chunks, and not in their text. An image that it makes is no part of this. */
function bytesIn(token: string, chunk: unknown): number {
  const message = typeof chunk === "object" && chunk !== null && "message" in chunk ? chunk.message : undefined;
  if (!AIMessageChunk.isInstance(message)) return Buffer.byteLength(token);
  const { content, additional_kwargs, tool_call_chunks = [] } = message;
  const blocks = typeof content === "string" ? [] : content.flatMap(({ thinking, reasoning }) => [thinking, reasoning]);
  const said = [token, additional_kwargs.reasoning_content, ...blocks, ...tool_call_chunks.map(({ args }) => args)];
  return said.reduce<number>((sum, each) => sum + (typeof each === "string" ? Buffer.byteLength(each) : 0), 0);
}
