import type { BaseMessage } from "@langchain/core/messages";
import { EMPTY_REPLY_NUDGE } from "../../tools/fleet-tools.ts";

/** Marks, in `response_metadata`, what was said before a handoff: it belongs to the request that it follows. */
export const OF_THE_REQUEST = { followsRequest: true };

/** Whether a message is more of the request before it, though it has the form of a new turn. */
export function followsRequest({ response_metadata }: BaseMessage): boolean {
  return "followsRequest" in response_metadata;
}

/** Whether the user begins a turn with the message at `place`. */
export function beginsRequest(messages: BaseMessage[], place: number): boolean {
  const message = messages[place];
  return message?.type === "human" && !followsRequest(message) && message.content !== EMPTY_REPLY_NUDGE;
}

export function lastRequestAt(messages: BaseMessage[]): number {
  return messages.findLastIndex((_, place) => beginsRequest(messages, place));
}
