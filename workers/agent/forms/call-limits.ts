import { AIMessage, ToolMessage, type BaseMessage, type ToolCall } from "@langchain/core/messages";
import type { InstructedAgent } from "../../../sdk/agent.ts";
import { TaskError } from "../../../sdk/index.ts";
import { fingerprint } from "../../../shared/db/index.ts";
import { fleetTools, RESULT_TOOL } from "../tools/fleet-tools.ts";
import { failureIn, type CallFailure } from "../tools/tool-failure.ts";

// Every limit is counted from the loop's stored messages, so it holds across pauses and crashes.

export const CALL_LIMIT = "call_limit";
export const REPEATED = "repeated";
const INVALID = "invalid_arguments";
const FREE = [fleetTools.ask.name, fleetTools.handoff.name, fleetTools.skill.name, RESULT_TOOL];
const NEVER_RAN = [INVALID, "unknown_tool", CALL_LIMIT, REPEATED];

/** Gives a test to put to each call of one reply, in order: whether `maxToolCalls` leaves room for it. */
export function callBudget(
  { maxToolCalls = Infinity }: InstructedAgent,
  messages: BaseMessage[],
): (tool: string) => boolean {
  const results = messages.filter((message) => ToolMessage.isInstance(message));
  const neverRan = (failure?: CallFailure) => failure && (failure.correction || NEVER_RAN.includes(failure.code));
  let used = results.filter((each) => !FREE.includes(each.name ?? "") && !neverRan(failureIn(each))).length;
  return (tool) => FREE.includes(tool) || ++used <= maxToolCalls;
}

/**
 * Gives a test of whether a call is settled: since the user last spoke, a person has refused it, it has failed although it may
 * have taken effect, or it is among the latest writes. A model that asks for it again is looping.
 * Other calls may well repeat, as when one polls.
 */
export function settledCalls(
  { tools = [] }: InstructedAgent,
  messages: BaseMessage[],
): (tool: string, given: unknown) => boolean {
  const isWrite = (call: ToolCall) => tools.some(({ name, kind }) => name === call.name && kind === "write");
  const printOf = ({ name, args }: ToolCall) => fingerprint([name, args]);
  let refused: string[] = [];
  let written: string[] = [];
  for (const round of roundsOf(messages)) {
    let writtenNow: string[] = [];
    for (const { call, failure } of round) {
      // A caller who has asked something about a proposal, or has agreed in other words, is shown it again.
      if (!call || failure?.correction) continue;
      if (failure?.code === "rejected" || failure?.done) refused.push(printOf(call));
      if (failure) continue;
      if (call.name === fleetTools.ask.name) [refused, written, writtenNow] = [[], [], []];
      if (isWrite(call)) writtenNow.push(printOf(call));
    }
    // An earlier write may since have been undone, as when a booking is canceled.
    if (writtenNow.length > 0) written = writtenNow;
  }
  const settled = new Set([...refused, ...written]);
  return (tool, given) => settled.size > 0 && settled.has(fingerprint([tool, given]));
}

/** Ends the task if too many of the model's replies had invalid arguments. */
export function checkArgumentRetries({ argumentRetries = Infinity }: InstructedAgent, messages: BaseMessage[]): void {
  const invalid = roundsOf(messages).flatMap(
    (round) => round.find(({ failure }) => failure?.code === INVALID)?.failure?.message ?? [],
  );
  if (invalid.length <= argumentRetries) return;
  throw new TaskError(`The model used up its retries for invalid arguments. ${invalid.at(-1)}`, { code: INVALID });
}

/** The results of each of the model's replies. One whose arguments were not JSON has no `call`. */
function roundsOf(messages: BaseMessage[]): { call?: ToolCall; failure?: CallFailure }[][] {
  const rounds: ReturnType<typeof roundsOf> = [];
  let calls: ToolCall[] = [];
  for (const message of messages) {
    if (AIMessage.isInstance(message)) {
      calls = message.tool_calls ?? [];
      rounds.push([]);
    } else if (ToolMessage.isInstance(message)) {
      rounds.at(-1)?.push({ call: calls.find(({ id }) => id === message.tool_call_id), failure: failureIn(message) });
    }
  }
  return rounds;
}
