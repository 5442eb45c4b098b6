import type { CallbackManagerForLLMRun } from "@langchain/core/callbacks/manager";
import type {
  BaseLanguageModelInput,
  StructuredOutputMethodOptions,
  ToolDefinition,
} from "@langchain/core/language_models/base";
import {
  BaseChatModel,
  type BaseChatModelCallOptions,
  type BindToolsInput,
} from "@langchain/core/language_models/chat_models";
import { AIMessageChunk, type BaseMessage } from "@langchain/core/messages";
import { ChatGenerationChunk, type ChatResult } from "@langchain/core/outputs";
import type { Runnable } from "@langchain/core/runnables";
import { convertToOpenAITool } from "@langchain/core/utils/function_calling";
import { z } from "zod";
import type { Prompt } from "./provider.ts";
import { structuredOutput, type OutputSchema } from "./structured-output.ts";

/** The last part of the `id` that a callback handler is given when this model starts. */
export const FLEET_MODEL_NAME = "FleetModel";

/** LangChain's form of a choice, or OpenAI's or Anthropic's, so that the same code runs on any provider. */
const ToolChoice = z
  .union([
    z.string().transform((choice) => (choice === "required" ? "any" : choice)),
    z.object({ function: z.object({ name: z.string() }) }).transform((choice) => choice.function.name),
    z.object({ type: z.string(), name: z.string().optional() }).transform(({ type, name }) => name ?? type),
  ])
  .optional();

export type Reply = (prompt: Prompt, signal: AbortSignal | undefined) => AsyncIterable<AIMessageChunk>;

type BoundOptions = BaseChatModelCallOptions & Pick<Prompt, "structured">;

/** LangChain's face on an agent's model. */
export class FleetModel extends BaseChatModel {
  readonly #reply: Reply;
  readonly #tools: ToolDefinition[];
  readonly #bound: BoundOptions;

  constructor(reply: Reply, tools: ToolDefinition[] = [], bound: BoundOptions = {}) {
    super({});
    this.#reply = reply;
    this.#tools = tools;
    this.#bound = bound;
  }

  static override lc_name(): string {
    return FLEET_MODEL_NAME;
  }

  _llmType(): string {
    return "taskfleet";
  }

  /** A callback learns from this which tools the model is shown, as it does of any other model. */
  override invocationParams(): { tools: ToolDefinition[] } {
    return { tools: this.#tools };
  }

  /** Schemas are converted here, once, and no binding stands between a call and the model. */
  override bindTools(tools: BindToolsInput[], options?: BaseChatModelCallOptions): FleetModel {
    const definitions = tools.map((tool) => convertToOpenAITool(tool));
    return new FleetModel(this.#reply, definitions, options);
  }

  override withStructuredOutput<Output extends Record<string, unknown>>(
    schema: OutputSchema<Output>,
    options?: StructuredOutputMethodOptions,
  ): Runnable<BaseLanguageModelInput, Output>;
  override withStructuredOutput<Output extends Record<string, unknown>>(
    schema: OutputSchema<Output>,
    options?: StructuredOutputMethodOptions<true>,
  ): Runnable<BaseLanguageModelInput, { raw: BaseMessage; parsed: Output }>;
  override withStructuredOutput(
    schema: OutputSchema,
    options?: StructuredOutputMethodOptions<boolean>,
  ): Runnable<BaseLanguageModelInput, unknown> {
    return structuredOutput(
      (tool) => new FleetModel(this.#reply, [tool], { tool_choice: "any", structured: true }),
      schema,
      options,
    );
  }

  override async *_streamResponseChunks(
    messages: BaseMessage[],
    options: this["ParsedCallOptions"],
    run?: CallbackManagerForLLMRun,
  ): AsyncGenerator<ChatGenerationChunk> {
    const tools = this.#tools;
    const toolChoice = tools.length > 0 ? ToolChoice.parse(options.tool_choice ?? this.#bound.tool_choice) : undefined;
    const prompt = {
      messages,
      tools,
      toolChoice,
      stop: options.stop ?? this.#bound.stop,
      structured: this.#bound.structured,
    };
    for await (const message of this.#reply(prompt, options.signal)) {
      const chunk = new ChatGenerationChunk({ message, text: message.text });
      yield chunk;
      await run?.handleLLMNewToken(chunk.text, undefined, undefined, undefined, undefined, { chunk });
    }
  }

  async _generate(
    messages: BaseMessage[],
    options: this["ParsedCallOptions"],
    run?: CallbackManagerForLLMRun,
  ): Promise<ChatResult> {
    let whole: ChatGenerationChunk | undefined;
    for await (const chunk of this._streamResponseChunks(messages, options, run)) whole = whole?.concat(chunk) ?? chunk;
    return { generations: [whole ?? { text: "", message: new AIMessageChunk("") }] };
  }
}
