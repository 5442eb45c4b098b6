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
import type { ModelProfile } from "@langchain/core/language_models/profile";
import { AIMessage, AIMessageChunk, type BaseMessage } from "@langchain/core/messages";
import { ChatGenerationChunk, type ChatResult } from "@langchain/core/outputs";
import { RunnableWithFallbacks, type Runnable } from "@langchain/core/runnables";
import { convertToOpenAITool } from "@langchain/core/utils/function_calling";
import { TaskError } from "../../../sdk/index.ts";
import { AGENT_MODEL_NODE } from "../../../shared/checkpoints/index.ts";
import { readOptions } from "./call-settings.ts";
import { markedForLangChain } from "./model-failure.ts";
import type { ModelTraits } from "./model-traits.ts";
import { isNumbered, renamingOf } from "./numbered-tools.ts";
import type { Prompt } from "./provider.ts";
import { structuredOutput, type OutputSchema } from "./structured-output.ts";

/** The last part of the `id` that a callback handler is given when this model starts. */
export const FLEET_MODEL_NAME = "FleetModel";

/** The name of the callback handler that ends a run whose outage no middleware has handled. */
export const OUTAGE_WATCH = "taskfleet-outages";

export type Reply = (prompt: Prompt, signal: AbortSignal | undefined) => AsyncIterable<AIMessageChunk>;

type Fallbacks = Runnable<BaseLanguageModelInput, AIMessageChunk>[];

/** What a copy of the model asks in each of its calls. */
interface Binding extends Pick<Prompt, "structured" | "throwsOutage"> {
  tools: ToolDefinition[];
  /** Those that `bindTools` was given. */
  options?: BaseChatModelCallOptions;
}

/** LangChain's face on an agent's model. */
export class FleetModel extends BaseChatModel {
  /** LangChain and `deepagents` choose a model's defaults by this. */
  readonly modelName: string | undefined;
  readonly #reply: Reply;
  readonly #traits: ModelTraits;
  readonly #binding: Binding;

  constructor(reply: Reply, traits: ModelTraits, binding: Binding = { tools: [] }) {
    super({});
    // Middleware that is for one provider tells a model's provider by this name.
    this.name = traits.className;
    this.modelName = traits.model;
    this.#reply = reply;
    this.#traits = traits;
    this.#binding = binding;
  }

  override get profile(): ModelProfile {
    return this.#traits.profile();
  }

  static override lc_name(): string {
    return FLEET_MODEL_NAME;
  }

  _llmType(): string {
    return "taskfleet";
  }

  /** A callback learns from this which tools the model is shown, as it does of any other model. */
  override invocationParams(): { tools: ToolDefinition[] } {
    return { tools: this.#binding.tools };
  }

  /** Schemas are converted here, once, and no binding stands between a call and the model. */
  override bindTools(tools: BindToolsInput[], options: BaseChatModelCallOptions = {}): FleetModel {
    return this.#with({ tools: tools.map(definitionOf), options });
  }

  #with(binding: Binding): FleetModel {
    return new FleetModel(this.#reply, this.#traits, binding);
  }

  override withFallbacks(given: Fallbacks | { fallbacks: Fallbacks }): ReturnType<BaseChatModel["withFallbacks"]> {
    const runnable = this.#with({ ...this.#binding, throwsOutage: true });
    return new RunnableWithFallbacks({ runnable, fallbacks: Array.isArray(given) ? given : given.fallbacks });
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
      (tool) => this.#with({ tools: [tool], options: { tool_choice: "any" }, structured: true }),
      schema,
      options,
    );
  }

  override async *_streamResponseChunks(
    messages: BaseMessage[],
    options: this["ParsedCallOptions"],
    run?: CallbackManagerForLLMRun,
  ): AsyncGenerator<ChatGenerationChunk> {
    const { tools, options: bound = {}, structured } = this.#binding;
    const { toolChoice, ...asked } = readOptions(bound, options);
    const { stable, current } = renamingOf(tools.map((tool) => tool.function.name));
    const prompt: Prompt = {
      ...asked,
      messages: withStableCalls(messages, tools),
      tools: stable(tools),
      toolChoice: tools.length > 0 ? stable(toolChoice) : undefined,
      structured,
      throwsOutage: this.#handlesOutage(run),
    };
    try {
      for await (const reply of this.#reply(prompt, options.signal)) {
        const message = withCalls(reply, current(reply.tool_call_chunks));
        const chunk = new ChatGenerationChunk({ message, text: message.text });
        yield chunk;
        await run?.handleLLMNewToken(chunk.text, undefined, undefined, undefined, undefined, { chunk });
      }
    } catch (error) {
      throw markedForLangChain(error);
    }
  }

  /** Whether the caller has its own way with an outage: fallbacks, retries, or middleware that may be either. */
  #handlesOutage(run: CallbackManagerForLLMRun | undefined): boolean {
    const { options, structured, throwsOutage } = this.#binding;
    if (throwsOutage || options?.maxRetries !== undefined) return true;
    const isAgentsCall = options !== undefined && !structured && run?.["metadata"].langgraph_node === AGENT_MODEL_NODE;
    return isAgentsCall && run.handlers.some(({ name }) => name === OUTAGE_WATCH);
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

/** LangChain passes on whatever it does not know as a tool, such as a provider's own search. */
function definitionOf(tool: BindToolsInput): ToolDefinition {
  const definition = convertToOpenAITool(tool);
  if (definition.function) return definition;
  throw new TaskError(
    `The fleet's model cannot use a tool that the provider runs, such as providerToolSearchMiddleware's, and was given ` +
      `${JSON.stringify(definition).slice(0, 200)}. For that, build the provider's own LangChain model in the graph`,
    { code: "model_request" },
  );
}

function withCalls(reply: AIMessageChunk, tool_call_chunks: AIMessageChunk["tool_call_chunks"]): AIMessageChunk {
  if (tool_call_chunks === reply.tool_call_chunks) return reply;
  const { content, additional_kwargs, response_metadata, usage_metadata } = reply;
  return new AIMessageChunk({ content, tool_call_chunks, additional_kwargs, response_metadata, usage_metadata });
}

/** Earlier calls for a `responseFormat` go back under the name by which the model made them, which it may have signed. */
function withStableCalls(messages: BaseMessage[], tools: ToolDefinition[]): BaseMessage[] {
  if (tools.filter((tool) => isNumbered(tool.function.name)).length !== 1) return messages;
  return messages.map((message) => {
    if (!AIMessage.isInstance(message) || !message.tool_calls?.some(({ name }) => isNumbered(name))) return message;
    const tool_calls = message.tool_calls.map((call) => ({ ...call, name: renamingOf([call.name]).stable(call.name) }));
    const { content, name, invalid_tool_calls, additional_kwargs, response_metadata } = message;
    return new AIMessage({ content, name, tool_calls, invalid_tool_calls, additional_kwargs, response_metadata });
  });
}
