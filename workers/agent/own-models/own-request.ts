import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { BaseMessage } from "@langchain/core/messages";
import { z } from "zod";
import { asStored } from "../../../shared/db/index.ts";
import { identityOf } from "../context/call-model.ts";
import { renamingOf, type Renaming } from "../models/numbered-tools.ts";
import type { Prompt } from "../models/provider.ts";

export type CallOptions = BaseChatModel["ParsedCallOptions"];

/** What the fleet knows of one request to a model that the agent's code built. None of it is sent. */
export interface OwnRequest extends Renaming {
  model: BaseChatModel;
  /** The provider's name for the model. */
  name: string;
  /** For its span. The tools have only their names. */
  prompt: Pick<Prompt, "messages" | "tools">;
  /** What its key is made of. */
  identity: unknown;
  cacheTtl: string | undefined;
}

/** The providers' names for what decides a reply's form. A deploy may change the rest, and keep its stored replies. */
const Form = z.object({
  tools: z.array(z.unknown()).nullish().catch(undefined),
  tool_choice: z.unknown().optional(),
  stop: z.unknown().optional(),
  response_format: z.unknown().optional(),
  text: z.unknown().optional(),
  output_config: z.unknown().optional(),
});

const Cached = z.object({ cache_control: z.object({ ttl: z.string() }) });

const Named = z.object({ name: z.string() }).transform(({ name }) => [name]);
/** A tool in OpenAI's form, in Gemini's, in Anthropic's or LangChain's, or one that the provider runs. */
const ToolNames = z
  .union([
    z.object({ function: Named }).transform((tool) => tool.function),
    z.object({ functionDeclarations: z.array(Named) }).transform((tool) => tool.functionDeclarations.flat()),
    Named,
    z.object({ type: z.string() }).transform(({ type }) => [type]),
  ])
  .catch([]);

export function ownRequest(model: BaseChatModel, messages: BaseMessage[], options: CallOptions): OwnRequest {
  const name = model.getLsParams(options).ls_model_name ?? model.getName();
  const parameters: unknown = model.invocationParams(options);
  const form = Form.safeParse(parameters).data ?? {};
  const offered = (form.tools ?? Form.parse(options).tools ?? []).flatMap((tool) => ToolNames.parse(tool));
  const renaming = renamingOf(offered);
  const tools = renaming
    .stable(offered)
    .map((tool) => ({ type: "function" as const, function: { name: tool, parameters: {} } }));
  const prompt = { messages, tools };
  const identity = [name, identityOf(prompt), renaming.stable(asStored(form))];
  return { ...renaming, model, name, prompt, identity, cacheTtl: Cached.safeParse(parameters).data?.cache_control.ttl };
}
