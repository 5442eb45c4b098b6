import { AIMessage, ToolMessage, type BaseMessage } from "@langchain/core/messages";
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
 * Gives a test of whether a call is settled: since the user last spoke, the same write was made or a person refused the
 * same call. A model that asks for it again is looping. Other calls may well repeat, as when one polls.
 */
export function settledCalls(
  { tools = [] }: InstructedAgent,
  messages: BaseMessage[],
): (tool: string, given: unknown) => boolean {
  const calls = messages.flatMap((message) => (AIMessage.isInstance(message) ? (message.tool_calls ?? []) : []));
  const settled = new Set<string>();
  for (const result of messages.filter((message) => ToolMessage.isInstance(message))) {
    const call = calls.findLast(({ id }) => id === result.tool_call_id);
    if (!call) continue;
    const code = failureIn(result)?.code;
    const isWrite = tools.some(({ name, kind }) => name === call.name && kind === "write");
    if (call.name === fleetTools.ask.name && !code) settled.clear();
    else if (code ? code === "rejected" : isWrite) settled.add(fingerprint([call.name, call.args]));
  }
  return (tool, given) => settled.size > 0 && settled.has(fingerprint([tool, given]));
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
