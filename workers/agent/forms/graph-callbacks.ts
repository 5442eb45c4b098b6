import { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import type { Serialized } from "@langchain/core/load/serializable";
import { AIMessage, type BaseMessage } from "@langchain/core/messages";
import type { LLMResult } from "@langchain/core/outputs";
import { messageOf } from "../../../shared/describe-error.ts";
import type { Journal } from "../journal.ts";
import { FLEET_MODEL_NAME } from "../models/fleet-model.ts";
import { plainMessage, plainPrompt } from "../models/record-calls.ts";
import type { OpenSpan, Recorder } from "../recorder.ts";
import type { Run } from "../run.ts";

/** LangGraph's own tags for a model whose words are not for the user. */
const SILENT_TAGS = new Set(["nostream", "langsmith:nostream"]);

/** Watches a user's graph: streams its models' words, counts their tokens, and notices tools that it runs itself. */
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
  readonly #foreign = new Map<string, OpenSpan>();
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
    await this.#run.pay("modelCalls");
    const name = typeof metadata.ls_model_name === "string" ? metadata.ls_model_name : String(model.id.at(-1));
    const input = plainPrompt({ messages, tools: [] });
    this.#foreign.set(id, this.#recorder.begin("model", name, { input, foreign: true }));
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
    const span = this.#leave(id);
    if (!span) return;
    const generation = generations[0]?.[0];
    const message = generation && "message" in generation ? generation.message : undefined;
    const usage = AIMessage.isInstance(message) ? message.usage_metadata : undefined;
    span.end({
      output: AIMessage.isInstance(message) ? plainMessage(message) : undefined,
      tokens: usage && { input: usage.input_tokens, output: usage.output_tokens },
    });
    this.#journal.count({ modelCalls: 1, inputTokens: usage?.input_tokens, outputTokens: usage?.output_tokens });
    this.#journal.saveSoon();
  }

  override handleLLMError(error: unknown, id: string): void {
    this.#leave(id)?.end({ error: { code: "model_error", message: messageOf(error) } });
  }

  /** Gives the call's span, if the model is the graph's own. */
  #leave(id: string): OpenSpan | undefined {
    if (this.#speaker === id) this.#speaker = undefined;
    const span = this.#foreign.get(id);
    this.#foreign.delete(id);
    return span;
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
