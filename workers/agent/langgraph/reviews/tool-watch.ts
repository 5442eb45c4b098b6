import { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import { AIMessage } from "@langchain/core/messages";
import type { LLMResult } from "@langchain/core/outputs";
import { isLangChainTool } from "@langchain/core/tools";
import { toJsonSchema } from "@langchain/core/utils/json_schema";
import { z } from "zod";
import type { Fields } from "./review-forms.ts";
import { toolNodesOf } from "./tool-nodes.ts";

const Schema = z.record(z.string(), z.unknown());
const Tools = z.object({ tools: z.array(z.unknown()) }).transform(({ tools }) => tools);
const Named = z.object({ name: z.string(), parameters: Schema });
/** A tool as OpenAI's two APIs and Anthropic's are sent it. */
const Sent = z.union([
  Named,
  z.object({ function: Named }).transform((tool) => tool.function),
  z
    .object({ name: z.string(), input_schema: Schema })
    .transform(({ name, input_schema }) => ({ name, parameters: input_schema })),
]);

/** `given` is the JSON of its arguments. */
type OnStart = (tool: string, given: string, namespace: string) => Promise<void>;

/** Sees a graph's tools start, and knows their schemas, which the interrupt of a review does not give. */
export class ToolWatch extends BaseCallbackHandler {
  readonly name = "taskfleet-tools";
  override readonly awaitHandlers = true;
  override readonly ignoreChain = true;

  readonly #graph: unknown;
  readonly #onStart: OnStart;
  /** The settings of each model call that is going on, and for each tool those of the last one that asked for it. */
  readonly #open = new Map<string, Fields>();
  readonly #askedBy = new Map<string, Fields>();

  constructor(graph: unknown, onStart: OnStart) {
    super();
    this.#graph = graph;
    this.#onStart = onStart;
  }

  /** What the model was shown comes first. It is all there is of an agent that runs inside a tool, as a sub-agent does. */
  schemaOf(name: string): Fields | undefined {
    const { options, invocation_params: sent } = this.#askedBy.get(name) ?? {};
    const shown = [options, sent].flatMap((settings) => Tools.safeParse(settings).data ?? []);
    for (const tool of [...shown, ...toolNodesOf(this.#graph).flatMap(({ tools }) => tools)]) {
      const schema = schemaIfNamed(tool, name);
      if (schema) return schema;
    }
    return undefined;
  }

  override handleChatModelStart(
    _model: unknown,
    _messages: unknown,
    id: string,
    _parent?: string,
    extra?: Fields,
  ): void {
    if (extra) this.#open.set(id, extra);
  }

  override handleLLMEnd({ generations }: LLMResult, id: string): void {
    const settings = this.#open.get(id);
    this.#open.delete(id);
    const generation = generations[0]?.[0];
    const reply = generation && "message" in generation ? generation.message : undefined;
    if (!settings || !AIMessage.isInstance(reply)) return;
    for (const { name } of reply.tool_calls ?? []) this.#askedBy.set(name, settings);
  }

  override handleToolStart(
    ...[, given, , , , metadata, name = ""]: Parameters<NonNullable<BaseCallbackHandler["handleToolStart"]>>
  ): Promise<void> {
    return this.#onStart(name, given, String(metadata?.langgraph_checkpoint_ns));
  }
}

function schemaIfNamed(tool: unknown, name: string): Fields | undefined {
  const sent = Sent.safeParse(tool).data;
  if (sent) return sent.name === name ? sent.parameters : undefined;
  if (!isLangChainTool(tool) || tool.name !== name) return undefined;
  try {
    return Schema.parse(toJsonSchema(tool.schema));
  } catch {
    // It has a type that JSON Schema lacks, such as a date. The tool itself still checks an edit.
    return undefined;
  }
}
