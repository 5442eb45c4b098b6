import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, AIMessageChunk, type BaseMessage } from "@langchain/core/messages";
import { z } from "zod";
import { TaskError } from "../../../../sdk/index.ts";
import { unintercepted } from "../intercept-models.ts";
import { BrokenReply } from "../model-failure.ts";
import { tokensOf } from "../prices.ts";
import type { Connection, Delta, Prompt, Wire } from "../provider.ts";
import type { CallFragment } from "../tool-calls.ts";
import { withToolMediaMoved } from "./content-parts.ts";

const REASONING_BLOCKS = new Set(["thinking", "redacted_thinking", "reasoning"]);
const KeptBlocks = z.array(z.looseObject({ type: z.string() }));

/** Any LangChain chat model. */
export function langChainWire(name: string, model: BaseChatModel): Wire {
  async function* reply(prompt: Prompt, { signal }: Connection): AsyncGenerator<Delta> {
    const isAnthropic = model._llmType() === "anthropic";
    const messages = (isAnthropic ? prompt.messages : withToolMediaMoved(prompt.messages)).map(withReasoningBlocks);
    // No callbacks: the fleet's model reports this call, and the run's handlers would see each token twice.
    const options = { ...prompt.settings?.native, signal, stop: prompt.stop, callbacks: [], maxRetries: 0 };
    let whole: BaseMessage | undefined;
    for await (const chunk of await unintercepted(() => withTools(name, model, prompt).stream(messages, options))) {
      whole = AIMessageChunk.isInstance(whole) ? whole.concat(chunk) : chunk;
      yield { text: chunk.text, reasoning: reasoningOf(chunk), calls: fragmentsOf(chunk) };
    }
    const end = whole ? ending(whole) : {};
    // Anthropic always says why it stopped. Other models need not, so their silence proves nothing.
    if (isAnthropic && !end.finishReason) throw new BrokenReply();
    yield end;
  }
  return {
    reply,
    takesSchema: () => "no",
    offers: ["no_forced_call", "no_own_fields", "short_call_ids", "end_with_user"],
    conceded: new Set(),
  };
}

function withTools(name: string, model: BaseChatModel, { tools, toolChoice }: Prompt) {
  if (tools.length === 0) return model;
  if (!model.bindTools) throw new TaskError(`The model ${name} cannot call tools`, { code: "model_request" });
  return model.bindTools(tools, toolChoice ? { tool_choice: toolChoice } : {});
}

/** Signed reasoning must return unchanged. */
function withReasoningBlocks(message: BaseMessage): BaseMessage {
  if (!AIMessage.isInstance(message)) return message;
  const { reasoning_blocks, ...additional_kwargs } = message.additional_kwargs;
  const blocks = KeptBlocks.safeParse(reasoning_blocks).data;
  if (!blocks) return message;
  const content = message.text ? [...blocks, { type: "text", text: message.text }] : blocks;
  return new AIMessage({ content, tool_calls: message.tool_calls, additional_kwargs });
}

function reasoningBlocks({ content }: BaseMessage) {
  return typeof content === "string" ? [] : content.filter(({ type }) => REASONING_BLOCKS.has(type));
}

function reasoningOf(chunk: BaseMessage): string {
  const inBlocks = reasoningBlocks(chunk).map((block) => block.thinking ?? block.reasoning);
  return [chunk.additional_kwargs.reasoning_content, ...inBlocks].filter((each) => typeof each === "string").join("");
}

/** A model that cannot stream yields one whole message, whose calls are already parsed. */
function fragmentsOf(chunk: AIMessageChunk): CallFragment[] {
  if (chunk.tool_call_chunks?.length) return chunk.tool_call_chunks;
  const valid = (chunk.tool_calls ?? []).map((call) => ({ ...call, args: JSON.stringify(call.args) }));
  return [...valid, ...(chunk.invalid_tool_calls ?? [])].map(({ id, name, args }, index) => ({
    index,
    id,
    name,
    args,
  }));
}

function ending(whole: BaseMessage): Delta {
  if (!AIMessage.isInstance(whole)) return {};
  const { tool_calls: _raw, ...keep } = whole.additional_kwargs;
  const blocks = reasoningBlocks(whole);
  const about: Record<string, unknown> = { ...keep, ...whole.response_metadata };
  const reason = about.finish_reason ?? about.stop_reason ?? about.finishReason ?? about.stopReason;
  const usage = whole.usage_metadata;
  return {
    keep: blocks.length > 0 ? { ...keep, reasoning_blocks: blocks } : keep,
    tokens: usage && tokensOf(usage),
    refusal: typeof keep.refusal === "string" && keep.refusal ? keep.refusal : undefined,
    finishReason: typeof reason === "string" ? reason : undefined,
  };
}
