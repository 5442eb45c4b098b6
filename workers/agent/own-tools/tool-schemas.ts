import { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import { AIMessage } from "@langchain/core/messages";
import type { LLMResult } from "@langchain/core/outputs";
import { z } from "zod";
import { adoptedWith, type AdoptOptions } from "../../../sdk/adopt-tool.ts";
import { editSchemaOf } from "./arguments.ts";
import { isTool, type GraphContents } from "./find-tools.ts";

const Schema = z.record(z.string(), z.unknown());
type Fields = z.infer<typeof Schema>;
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

/** Knows the schemas of a graph's tools, which the interrupt of a review does not give. */
export class ToolSchemas extends BaseCallbackHandler {
  readonly name = "taskfleet-schemas";
  override readonly awaitHandlers = true;
  override readonly ignoreChain = true;

  readonly #graph: GraphContents;
  /** The settings of each model call that is going on, and for each tool those of the last one that asked for it. */
  readonly #open = new Map<string, Fields>();
  readonly #askedBy = new Map<string, Fields>();

  constructor(graph: GraphContents) {
    super();
    this.#graph = graph;
  }

  /** What the model was shown comes first. It is all there is of an agent that runs inside a tool, as a sub-agent does. */
  schemaOf(name: string): Fields | undefined {
    for (const tool of this.#candidatesFor(name)) {
      const schema = schemaIfNamed(tool, name);
      if (schema) return schema;
    }
    return undefined;
  }

  adoptedAs(name: string): { schema: unknown; approval: AdoptOptions["approval"] } | undefined {
    const tools = this.#candidatesFor(name).filter(isTool);
    const tool = tools.find((each) => each.name === name && adoptedWith(each));
    return tool && { schema: tool.schema, approval: adoptedWith(tool)?.approval };
  }

  #candidatesFor(name: string): unknown[] {
    const { options, invocation_params: sent } = this.#askedBy.get(name) ?? {};
    const shown = [options, sent].flatMap((settings) => Tools.safeParse(settings).data ?? []);
    return [...shown, ...this.#graph.tools];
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
}

function schemaIfNamed(tool: unknown, name: string): Fields | undefined {
  const sent = Sent.safeParse(tool).data;
  if (sent) return sent.name === name ? sent.parameters : undefined;
  return isTool(tool) && tool.name === name ? editSchemaOf(tool) : undefined;
}
