import { AIMessageChunk } from "@langchain/core/messages";
import { isForced, type Prompt, type ReplyFormat } from "../provider.ts";

/**
 * Gets text of a given format from a model that cannot be held to a schema. The model is offered one more tool and must
 * call some tool, and the arguments of a call to that one become the reply's text.
 */
export async function* formatByCall(
  prompt: Prompt,
  { name, parameters }: ReplyFormat,
  ask: (prompt: Prompt) => AsyncIterable<AIMessageChunk> | Promise<AIMessageChunk>,
): AsyncGenerator<AIMessageChunk> {
  const tools = prompt.toolChoice === "none" ? [] : prompt.tools;
  const reply = ask({
    ...prompt,
    format: undefined,
    tools: [...tools, { type: "function", function: { name, description: "Give the final result.", parameters } }],
    toolChoice: isForced(prompt) ? prompt.toolChoice : "any",
    structured: tools.length === 0,
  });
  let whole = new AIMessageChunk("");
  for await (const chunk of reply instanceof Promise ? [await reply] : reply) whole = whole.concat(chunk);

  const { tool_call_chunks: calls = [], additional_kwargs, response_metadata, usage_metadata } = whole;
  const result = calls.find((call) => call.name === name);
  const others = calls.filter((call) => call.name !== name);
  if (!result) {
    yield whole;
    return;
  }
  // A result that comes with other calls was given before their results were known, so the model gives it again later.
  const said = others.length > 0 ? { tool_call_chunks: others, additional_kwargs } : { content: result.args ?? "" };
  yield new AIMessageChunk({ content: "", ...said, response_metadata, usage_metadata });
}
