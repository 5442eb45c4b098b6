import { AIMessage, ToolMessage, type BaseMessage, type ToolCall } from "@langchain/core/messages";
import type { InstructedAgent } from "../../../sdk/agent.ts";
import { TaskError } from "../../../sdk/index.ts";
import { fingerprint } from "../../../shared/db/json.ts";
import { fleetTools } from "../fleet-tools.ts";
import { failureIn } from "../tool-failure.ts";

// Every limit is counted from the loop's stored messages, so it holds across pauses and crashes.

export const CALL_LIMIT = "call_limit";
export const REPEATED = "repeated";
const INVALID = "invalid_arguments";
const FREE = [fleetTools.ask.name, fleetTools.handoff.name, fleetTools.skill.name];
const NEVER_RAN = [INVALID, "unknown_tool", CALL_LIMIT, REPEATED];

/** Gives a test to put to each call of one reply, in order: whether `maxToolCalls` leaves room for it. */
export function callBudget(
  { maxToolCalls = Infinity }: InstructedAgent,
  messages: BaseMessage[],
): (tool: string) => boolean {
  const results = messages.filter((message) => ToolMessage.isInstance(message));
  let used = results.filter(
    (each) => !FREE.includes(each.name ?? "") && !NEVER_RAN.includes(failureIn(each)?.code ?? ""),
  ).length;
  return (tool) => FREE.includes(tool) || ++used <= maxToolCalls;
}

/**
 * Gives a test of whether a call is settled: since the user last spoke, a person has refused it, or it is among the latest
 * writes. A model that asks for it again is looping. Other calls may well repeat, as when one polls.
 */
export function settledCalls(
  { tools = [] }: InstructedAgent,
  messages: BaseMessage[],
): (tool: string, given: unknown) => boolean {
  const settled = { refused: new Set<string>(), written: new Set<string>() };
  let calls: ToolCall[] = [];
  let writtenByReply = new Set<string>();
  for (const message of messages) {
    if (AIMessage.isInstance(message)) [calls, writtenByReply] = [message.tool_calls ?? [], new Set()];
    const call = ToolMessage.isInstance(message) && calls.find(({ id }) => id === message.tool_call_id);
    if (!call) continue;
    const code = failureIn(message)?.code;
    if (code === "rejected") settled.refused.add(fingerprint([call.name, call.args]));
    else if (code) continue;
    else if (call.name === fleetTools.ask.name) for (const prints of Object.values(settled)) prints.clear();
    else if (tools.some(({ name, kind }) => name === call.name && kind === "write")) {
      // An earlier write may since have been undone, as when a booking is canceled.
      settled.written = writtenByReply.add(fingerprint([call.name, call.args]));
    }
  }
  return (tool, given) =>
    Object.values(settled).some((prints) => prints.size > 0 && prints.has(fingerprint([tool, given])));
}

/** Ends the task if too many of the model's replies had invalid arguments. */
export function checkArgumentRetries({ argumentRetries = Infinity }: InstructedAgent, messages: BaseMessage[]): void {
  const rounds: string[][] = [];
  for (const message of messages) {
    if (message.type === "ai") rounds.push([]);
    const failure = failureIn(message);
    if (failure?.code === INVALID) rounds.at(-1)?.push(failure.message);
  }
  const invalid = rounds.flatMap(([first]) => first ?? []);
  if (invalid.length <= argumentRetries) return;
  throw new TaskError(`The model used up its retries for invalid arguments. ${invalid.at(-1)}`, { code: INVALID });
}
