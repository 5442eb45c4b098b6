import { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import type { Serialized } from "@langchain/core/load/serializable";
import { AIMessage, type BaseMessage } from "@langchain/core/messages";
import type { LLMResult } from "@langchain/core/outputs";
import { messageOf } from "../../../shared/errors.ts";
import { plainMessage, plainPrompt } from "../context/record-calls.ts";
import { FLEET_MODEL_NAME } from "../models/fleet-model.ts";
import { saleOf, tokensOf } from "../models/prices.ts";
import type { Journal } from "../run/journal.ts";
import { Meter } from "../run/metering.ts";
import type { OpenSpan, Recorder } from "../run/recorder.ts";
import type { Run } from "../run/run.ts";

/** LangGraph's own tags for a model whose words are not for the user. */
const SILENT_TAGS = new Set(["nostream", "langsmith:nostream"]);

interface ForeignCall {
  name: string;
  meter: Meter;
  span: OpenSpan;
}

/** Watches a user's graph: streams its models' words, counts their cost, and notices tools that it runs itself. */
export class GraphCallbacks extends BaseCallbackHandler {
  readonly name = "taskfleet";
  override readonly awaitHandlers = true;
  override readonly ignoreChain = true;
  readonly lc_prefer_streaming = true;

  readonly #run: Run;
  readonly #journal: Journal;
  readonly #recorder: Recorder;
  readonly #onTool: (name: string) => void;
  /** Models that the graph made itself. The fleet's own records itself. */
  readonly #foreign = new Map<string, ForeignCall>();
  /** Model calls that have not spoken yet, and the one whose words are the answer. */
  readonly #unheard = new Set<string>();
  #speaker: string | undefined;

  constructor(run: Run, onTool: (name: string) => void) {
    super();
    this.#run = run;
    this.#journal = run.journal;
    this.#recorder = run.recorder;
    this.#onTool = onTool;
  }

  override async handleChatModelStart(
    model: Serialized,
    [messages = []]: BaseMessage[][],
    id: string,
    _parent?: string,
    _extra?: unknown,
    tags: string[] = [],
    metadata: Record<string, unknown> = {},
  ): Promise<void> {
    if (!tags.some((tag) => SILENT_TAGS.has(tag))) this.#unheard.add(id);
    if (model.id.at(-1) === FLEET_MODEL_NAME) return;
    const name = typeof metadata.ls_model_name === "string" ? metadata.ls_model_name : String(model.id.at(-1));
    const served = { name, model: name, ...saleOf(model, metadata) };
    const meter = new Meter(this.#run);
    // LangChain only logs what a handler throws, and would go on to make the call.
    await meter.pay(served).catch((error: unknown) => this.#run.stop(error));
    const input = plainPrompt({ messages, tools: [] });
    this.#foreign.set(id, { name, meter, span: this.#recorder.begin("model", name, { input, foreign: true }) });
  }

  override handleLLMNewToken(token: string, _index: unknown, id: string): void {
    if (token === "") return;
    if (this.#unheard.delete(id) && this.#speaker === undefined) {
      this.#speaker = id;
      this.#journal.restartAnswer();
    }
    if (this.#speaker === id) this.#journal.append(token);
  }

  override handleLLMEnd({ generations }: LLMResult, id: string): void {
    const call = this.#leave(id);
    if (!call) return;
    const generation = generations[0]?.[0];
    const message = generation && "message" in generation ? generation.message : undefined;
    const reply = AIMessage.isInstance(message) ? message : undefined;
    call.meter.count(call.name, tokensOf(reply?.usage_metadata), call.span);
    call.span.end({ output: reply && plainMessage(reply) });
  }

  override handleLLMError(error: unknown, id: string): void {
    this.#leave(id)?.span.end({ error: { code: "model_error", message: messageOf(error) } });
  }

  /** Gives the call, if the model is the graph's own. */
  #leave(id: string): ForeignCall | undefined {
    if (this.#speaker === id) this.#speaker = undefined;
    const call = this.#foreign.get(id);
    this.#foreign.delete(id);
    return call;
  }

  override handleToolStart(
    _tool: Serialized,
    _input: string,
    _id: string,
    _parent?: string,
    _tags?: string[],
    _metadata?: unknown,
    name?: string,
  ): void {
    if (name !== undefined) this.#onTool(name);
  }
}
