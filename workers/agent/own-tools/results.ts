import { ToolMessage } from "@langchain/core/messages";
import { Command, isCommand, isParentCommand, ParentCommand } from "@langchain/langgraph";
import { z } from "zod";
import { asStored } from "../../../shared/db/index.ts";
import { isJsonObject, type CallOutcome } from "../../../shared/tools/index.ts";
import { aboutComment, aboutEdit } from "../context/result-message.ts";
import { fromJson } from "../langgraph/checkpoints/from-json.ts";
import { checkChannelSize, toJson, Unstorable } from "../langgraph/checkpoints/to-json.ts";

// What a LangChain tool gives back, as the JSON object that the ledger, the history and a trace keep, and back again.

/** A message lies no deeper than this in a command: its update, a channel and a list, or a `Send` and its state. */
const MAX_DEPTH = 6;

const Fields = z.record(z.string(), z.unknown());
const Stored = z.object({
  /** A bare value, or the content of `message`. */
  result: z.unknown().optional(),
  message: Fields.optional(),
  command: Fields.optional(),
  thrown: z.boolean().optional(),
  callId: z.string().optional(),
});
const Content = z.union([z.string(), z.array(z.looseObject({ type: z.string() }))]);

/** A tool that runs a graph ends by throwing if that graph has a command for its parent. */
export type Returned = { value: unknown } | { thrown: ParentCommand };

export async function returnedBy(code: () => Promise<unknown>): Promise<Returned> {
  try {
    return { value: await code() };
  } catch (error) {
    if (isParentCommand(error)) return { thrown: error };
    throw error;
  }
}

export function handOver(returned: Returned): unknown {
  if ("thrown" in returned) throw returned.thrown;
  return returned.value;
}

export function storeResult(returned: Returned, callId: string | undefined): unknown {
  const stored = { ...partsOf("thrown" in returned ? returned.thrown.command : returned.value), callId };
  const whole = withoutEmpty({ ...stored, thrown: "thrown" in returned || undefined }, "result");
  const json = jsonOf(whole);
  checkChannelSize(json);
  return asStored(json);
}

function jsonOf(value: unknown): unknown {
  try {
    return toJson(value);
  } catch (error) {
    // What a graph's state could not hold, such as a client library's response, is still of use as plain JSON.
    if (error instanceof Unstorable) return value;
    throw error;
  }
}

function partsOf(value: unknown): z.infer<typeof Stored> {
  if (isCommand(value)) {
    const { graph, update, goto, resume }: Command = value;
    return { command: withoutEmpty({ graph, update, goto, resume }) };
  }
  if (!ToolMessage.isInstance(value)) return { result: value };
  const { content, id, name, status, metadata, tool_call_id, additional_kwargs, response_metadata } = value;
  const fields = { id, name, status, metadata, tool_call_id, additional_kwargs, response_metadata };
  return { result: content, message: withoutEmpty({ ...fields, artifact: value.artifact }, "artifact") };
}

function withoutEmpty(fields: Record<string, unknown>, butFor?: string): Record<string, unknown> {
  const isEmpty = (value: unknown): boolean => isJsonObject(value) && Object.keys(value).length === 0;
  return Object.fromEntries(
    Object.entries(fields).filter(([name, value]) => value !== undefined && (name === butFor || !isEmpty(value))),
  );
}

/** `call` is the one that is being answered, whose id need not be that of the call which was stored. */
export async function reviveResult(output: unknown, call: { id?: string; name: string }): Promise<Returned> {
  // A person has given this result, so it is plain JSON, whatever it looks like.
  if (isJsonObject(output) && "resolved" in output) {
    const { resolved } = output;
    if (call.id === undefined) return { value: resolved };
    const content = Content.safeParse(resolved).data ?? JSON.stringify(resolved);
    return { value: new ToolMessage({ content, status: "success", name: call.name, tool_call_id: call.id }) };
  }

  const { result, message, command, thrown, callId } = Stored.parse(await fromJson(output));
  const value = message ? new ToolMessage({ tool_call_id: "", ...message, content: Content.parse(result) }) : result;
  const steering = command && new Command(command);
  const returned = steering && thrown ? { thrown: new ParentCommand(steering) } : { value: steering ?? value };
  if (call.id !== callId) for (const answer of answersIn(returned, callId)) answer.tool_call_id = call.id;
  return returned;
}

/** Tells the model, in the message that answers its call, what a person did to that call. */
export function addReview(returned: Returned, callId: string | undefined, outcome: CallOutcome): Returned {
  const [before, after] = [aboutEdit(outcome), aboutComment(outcome)];
  if (!before && !after) return returned;
  const block = (text: string | undefined) => (text ? [{ type: "text", text }] : []);
  for (const answer of answersIn(returned, callId)) {
    const { content } = answer;
    if (Array.isArray(content)) answer.content = [block(before), content, block(after)].flat();
    else answer.content = [before, content, after].filter((part) => typeof part === "string" && part).join("\n");
  }
  return returned;
}

interface Answer {
  tool_call_id: unknown;
  content?: unknown;
}

/** The messages that answer a call. In a command's update they may be plain objects. */
function answersIn(value: unknown, callId: string | undefined, depth = 0): Answer[] {
  if (callId === undefined || typeof value !== "object" || value === null || depth > MAX_DEPTH) return [];
  if ("tool_call_id" in value) return value.tool_call_id === callId ? [value] : [];
  return Object.values(value).flatMap((member) => answersIn(member, callId, depth + 1));
}
