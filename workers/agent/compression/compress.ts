import { AIMessage, ToolMessage, type BaseMessage } from "@langchain/core/messages";
import type { Agent } from "../../../sdk/index.ts";
import { fleetTools } from "../fleet-tools.ts";
import type { Prompt } from "../models/provider.ts";
import { summarize } from "./summary.ts";

const DEFAULT_KEEP_TURNS = 2;

export interface Compressed {
  prompt: Prompt;
  /** Bytes left out for each byte sent. Times the tokens that a provider counted, it estimates those saved. */
  savedPerSent: number;
}

/** Shortens the tool results before the last turns. No message is removed, so no call is parted from its result. */
export function compress({ compression, tools = [] }: Agent, prompt: Prompt): Compressed {
  if (!compression) return { prompt, savedPerSent: 0 };
  const keepTurns = compression === true ? DEFAULT_KEEP_TURNS : compression.keepTurns;
  const keptFrom = turnStarts(prompt.messages).at(-keepTurns) ?? 0;

  const messages = prompt.messages.map((message, place) => {
    if (place >= keptFrom || !ToolMessage.isInstance(message) || message.status === "error") return message;
    const name = toolName(message, prompt.messages);
    const kind = tools.find((tool) => tool.name === name)?.kind;
    // What a person, another agent, a skill or an effect gave cannot be had again for free.
    if ((kind && kind !== "read") || Object.values(fleetTools).some((tool) => tool.name === name)) return message;
    return shortened(message, kind === "read" ? "[Shortened; call again for all]" : "[Shortened]");
  });
  const sent = bytesOf(messages);
  const savedPerSent = (bytesOf(prompt.messages) - sent) / (sent + Buffer.byteLength(JSON.stringify(prompt.tools)));
  return { prompt: { ...prompt, messages }, savedPerSent };
}

/** A turn begins with what the user says, and again with each further round of calls, so that long loops shrink too. */
function turnStarts(messages: BaseMessage[]): number[] {
  return messages.flatMap((message, place) => {
    const before = messages[place - 1]?.type;
    const starts = message.type === "human" ? before !== "human" : before === "tool" && callsOf(message).length > 0;
    return starts ? [place] : [];
  });
}

function toolName(result: ToolMessage, messages: BaseMessage[]): string | undefined {
  return result.name ?? messages.flatMap(callsOf).find(({ id }) => id === result.tool_call_id)?.name;
}

function callsOf(message: BaseMessage) {
  return AIMessage.isInstance(message) ? (message.tool_calls ?? []) : [];
}

function shortened(result: ToolMessage, note: string): ToolMessage {
  const content = `${note} ${summarize(result.text)}`;
  if (content.length >= result.text.length) return result;
  const { tool_call_id, name, status } = result;
  return new ToolMessage({ tool_call_id, name, status, content });
}

function bytesOf(messages: BaseMessage[]): number {
  const texts = messages.flatMap((message) => [message.text, ...callsOf(message).map((call) => JSON.stringify(call))]);
  return texts.reduce((total, text) => total + Buffer.byteLength(text), 0);
}
