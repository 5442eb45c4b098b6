import { AIMessage, SystemMessage, ToolMessage, type BaseMessage } from "@langchain/core/messages";
import type { AgentRequest } from "../../../../sdk/index.ts";

const weekdays = new Intl.DateTimeFormat("en", { weekday: "long", timeZone: "UTC" });

/** The messages as a provider gets them: with the date and the profile, and with nothing in them that it would refuse. */
export function sendableMessages(messages: BaseMessage[], request: AgentRequest): BaseMessage[] {
  const answered = new Set(messages.filter((each) => ToolMessage.isInstance(each)).map((each) => each.tool_call_id));
  const sendable = messages.flatMap((each): BaseMessage[] => {
    if (AIMessage.isInstance(each)) return sendableReply(each, answered);
    return ToolMessage.isInstance(each) ? [sendableResult(each)] : [each];
  });
  return withBriefing(sendable, briefing(request));
}

/** Providers refuse a result without its call, a call without its result, broken arguments and an empty turn. */
function sendableReply(reply: AIMessage, answered: Set<string>): AIMessage[] {
  const { tool_calls: valid = [], invalid_tool_calls: invalid = [] } = reply;
  const calls = [...valid, ...invalid.map(({ id, name }) => ({ id, name: name ?? "", args: {} }))]
    .filter(({ id }) => id !== undefined && answered.has(id))
    .map((call) => ({ ...call, name: sendableName(call.name) }));
  if (calls.length === 0 && reply.text.trim() === "") return [];
  if (valid.length + invalid.length === 0) return [reply];
  const { tool_calls: _raw, ...additional_kwargs } = reply.additional_kwargs;
  const { content, response_metadata } = reply;
  return [new AIMessage({ content, tool_calls: calls, additional_kwargs, response_metadata })];
}

function sendableResult({ content, tool_call_id, status, name, response_metadata }: ToolMessage): ToolMessage {
  return new ToolMessage({
    content,
    tool_call_id,
    status,
    response_metadata,
    name: name === undefined ? name : sendableName(name),
  });
}

/** A model can invent a name that its own provider does not take back. */
function sendableName(name: string): string {
  return name.replaceAll(/[^\w-]/g, "_").slice(0, 64) || "unnamed";
}

export function briefing({ today, timezone, profile }: AgentRequest): string {
  const date = `Today is ${weekdays.format(new Date(today))}, ${today}, in the time zone ${timezone}.`;
  if (Object.keys(profile).length === 0) return date;
  return `The user's stored preferences, to follow where your instructions allow: ${JSON.stringify(profile)}\n\n${date}`;
}

/** It joins the first system message, as many chat templates allow only one. It goes last, to spare prompt caches. */
function withBriefing(messages: BaseMessage[], text: string): BaseMessage[] {
  const [first, ...rest] = messages;
  if (!SystemMessage.isInstance(first)) return [new SystemMessage(text), ...messages];
  const content =
    typeof first.content === "string"
      ? `${first.content}\n\n${text}`
      : [...first.content, { type: "text", text: `\n\n${text}` }];
  return [new SystemMessage({ content }), ...rest];
}
