import { AIMessage, ToolMessage } from "@langchain/core/messages";
import { STRUCTURED_RESPONSE, STRUCTURED_RESPONSE_PREFIX } from "../../../../shared/checkpoints/index.ts";
import { jsonIn } from "../../models/structured-output.ts";
import type { Declarations } from "../graph-declarations.ts";

export interface Ending {
  messages: unknown[];
  /** The state's `structuredResponse`. */
  response: unknown;
  /** The model's last reply, if this run saw it. */
  lastReply: string | undefined;
  isGuarded: boolean;
}

/**
 * A graph's structured response, with the words that go with it if they are more than its JSON.
 *
 * `createAgent` keeps the response twice, in its state and in its messages. Only the messages are checkpointed, and they
 * are what a guard edits. So the state's copy counts only while it is there and the last message is as it was written.
 */
export function structuredResponse(
  { channels, responseFormat }: Declarations,
  { messages, response, lastReply, isGuarded }: Ending,
): { data: unknown; words: string } | undefined {
  const [before, last] = [messages.at(-2), messages.at(-1)];
  const text = AIMessage.isInstance(last) ? last.text : "";
  const byTool = ToolMessage.isInstance(before) ? before.text : "";
  const isAnnounced = text.startsWith(STRUCTURED_RESPONSE_PREFIX);
  const said = isAnnounced ? text.slice(STRUCTURED_RESPONSE_PREFIX.length) : text;
  const stated = said.trimStart().startsWith("{") ? jsonIn(said) : undefined;
  const isSetPhrase = responseFormat?.phrases.includes(text) ?? false;

  const isAsWritten = !isGuarded || isSetPhrase || said === (isAnnounced ? byTool : lastReply);
  const mayBeLost = lastReply === undefined && responseFormat !== null && channels.includes(STRUCTURED_RESPONSE);
  let data: unknown;
  if (response !== undefined && isAsWritten) data = response;
  else if (isSetPhrase) data = jsonIn(byTool);
  else if (isAnnounced || response !== undefined || mayBeLost) data = stated;
  return data === undefined ? undefined : { data, words: stated === undefined ? said : "" };
}
