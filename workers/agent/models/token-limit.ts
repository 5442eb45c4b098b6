import { TaskError } from "../../../sdk/index.ts";
import { isForced } from "./concessions.ts";
import type { Prompt, Provider } from "./provider.ts";
import { isTruncated, type WholeReply } from "./read-reply.ts";

/**
 * What to tell the caller of an answer that stopped short. Throws if the token limit left nothing of use, since the
 * same request would meet the same limit. A call that was not required is the model's to make again, shorter.
 */
export function checkLength(reply: WholeReply, prompt: Prompt, { name, maxTokens }: Provider): string | undefined {
  const hasCalls = reply.calls.length > 0;
  if (reply.finishReason === "pause_turn" && !hasCalls) {
    return `The model ${name} paused its turn (pause_turn), so its answer may be unfinished. Ask it to go on.`;
  }
  if (!isTruncated(reply)) return undefined;

  const { outputTokens, reasoningTokens } = reply.tokens;
  const limit = maxTokens === undefined ? "the model's own, as no maxTokens is set" : `maxTokens is ${maxTokens}`;
  const spent = reasoningTokens > 0 ? ` Reasoning took ${reasoningTokens} of its ${outputTokens} tokens.` : "";
  const reached = (when: string) =>
    `The model ${name} reached its token limit (${limit}) ${when}.${spent} Raise the model's maxTokens, or lower its reasoning.`;
  const code = "model_token_limit";
  if (!hasCalls && reply.text.trim() === "") throw new TaskError(reached("before it began to answer"), { code });
  if (isForced(prompt)) {
    const required = prompt.structured ? "structured value" : "required call";
    throw new TaskError(reached(`before the ${required} was whole`), { code });
  }
  return hasCalls ? undefined : reached("and its answer is cut short");
}
