import { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import type { Serialized } from "@langchain/core/load/serializable";
import { AIMessage } from "@langchain/core/messages";
import type { LLMResult } from "@langchain/core/outputs";
import type { Journal } from "../journal.ts";
import { FLEET_MODEL_NAME } from "../models/agent-model.ts";

/** LangGraph's own tags for a model whose words are not for the user. */
const SILENT_TAGS = new Set(["nostream", "langsmith:nostream"]);

/** Watches a user's graph: streams its models' words, counts their tokens, and notices tools that it runs itself. */
export class GraphCallbacks extends BaseCallbackHandler {
  readonly name = "taskfleet";
  override readonly awaitHandlers = true;
  override readonly ignoreChain = true;
  readonly lc_prefer_streaming = true;

  readonly #journal: Journal;
  readonly #onTool: (name: string) => void;
  /** Models that the graph made itself. The fleet's own counts its usage. */
  readonly #foreign = new Set<string>();
  /** Model calls that have not spoken yet, and the one whose words are the answer. */
  readonly #unheard = new Set<string>();
  #speaker: string | undefined;

  constructor(journal: Journal, onTool: (name: string) => void) {
    super();
    this.#journal = journal;
    this.#onTool = onTool;
  }

  override handleChatModelStart(
    model: Serialized,
    _messages: unknown,
    id: string,
    _parent?: string,
    _extra?: unknown,
    tags: string[] = [],
  ): void {
    if (model.id.at(-1) !== FLEET_MODEL_NAME) this.#foreign.add(id);
    if (!tags.some((tag) => SILENT_TAGS.has(tag))) this.#unheard.add(id);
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
    this.handleLLMError(undefined, id);
    if (!this.#foreign.delete(id)) return;
    const generation = generations[0]?.[0];
    const message = generation && "message" in generation ? generation.message : undefined;
    const usage = AIMessage.isInstance(message) ? message.usage_metadata : undefined;
    this.#journal.count({ modelCalls: 1, inputTokens: usage?.input_tokens, outputTokens: usage?.output_tokens });
    this.#journal.saveSoon();
  }

  override handleLLMError(_error: unknown, id: string): void {
    if (this.#speaker === id) this.#speaker = undefined;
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
