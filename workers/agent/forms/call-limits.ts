import { ToolMessage, type BaseMessage } from "@langchain/core/messages";
import { z } from "zod";
import type { InstructedAgent } from "../../../sdk/agent.ts";
import { TaskError, ToolError } from "../../../sdk/index.ts";
import { fleetTools } from "../fleet-tools.ts";

// Both limits are counted from the loop's stored messages, so they hold across pauses and crashes.

export const CALL_LIMIT = "call_limit";
const INVALID = "invalid_arguments";
const FREE = [fleetTools.ask.name, fleetTools.handoff.name, fleetTools.skill.name];
const NEVER_RAN = [INVALID, "unknown_tool", CALL_LIMIT];
const Failed = z.object({ code: z.string() });

function codeOf(message: BaseMessage): string | undefined {
  return ToolMessage.isInstance(message) ? Failed.safeParse(message.artifact).data?.code : undefined;
}

/** Gives a test to put to each call of one reply, in order: whether `maxToolCalls` leaves room for it. */
export function callBudget(
  { maxToolCalls = Infinity }: InstructedAgent,
  messages: BaseMessage[],
): (tool: string) => boolean {
  const results = messages.filter((message) => ToolMessage.isInstance(message));
  let used = results.filter(
    (each) => !FREE.includes(each.name ?? "") && !NEVER_RAN.includes(codeOf(each) ?? ""),
  ).length;
  return (tool) => FREE.includes(tool) || ++used <= maxToolCalls;
}

/** Looks at the last reply's failed calls before the model does. It throws to end the task. */
export function reviewFailures(agent: InstructedAgent, messages: BaseMessage[]): void {
  const rounds: ToolError[][] = [];
  for (const message of messages) {
    if (message.type === "ai") rounds.push([]);
    const code = codeOf(message);
    if (code) rounds.at(-1)?.push(new ToolError(message.text.replace(/^Error: /, ""), { code }));
  }
  for (const error of rounds.at(-1) ?? []) agent.onToolError?.(error);

  const invalid = rounds.flatMap((errors) => errors.find(({ code }) => code === INVALID) ?? []);
  if (invalid.length <= (agent.argumentRetries ?? Infinity)) return;
  throw new TaskError(`The model used up its retries for invalid arguments. ${invalid.at(-1)?.message}`, {
    code: INVALID,
  });
}
