import { randomBytes } from "node:crypto";
import { AIMessage, type BaseMessage, type ToolCallChunk } from "@langchain/core/messages";
import { quoteInexactNumbers } from "../../../sdk/client/exact-json.ts";
import { checkCount, LIMITS } from "../limits.ts";

export interface CallFragment {
  index?: number | null;
  id?: string | null;
  name?: string | null;
  args?: string | null;
  /** What the provider wants to see again with this call. */
  keep?: Record<string, unknown>;
}

export interface WholeCall extends ToolCallChunk {
  id: string;
  keep: CallFragment["keep"];
}

interface Call {
  index: number | undefined;
  id: string;
  name: string;
  args: string;
  keep?: CallFragment["keep"];
  /** A fragment came without the name, so this provider sends a name only to begin a call. */
  continued: boolean;
}

/**
 * Joins a reply's fragments into whole calls, each with an id that `conversation` does not hold. No one field can be
 * trusted: providers give every call index 0 or none, repeat or omit ids, and repeat the name on each fragment.
 */
export function assembleCalls(fragments: CallFragment[], conversation: BaseMessage[], truncated: boolean): WholeCall[] {
  if (fragments.length === 0) return [];
  const calls = join(fragments);
  const taken = new Set(conversation.flatMap(callIds));
  return calls.map((call, place) => {
    // Nine letters and digits is the one form of id that every provider accepts back.
    const id = call.id && !taken.has(call.id) ? call.id : randomBytes(5).toString("hex").slice(1);
    taken.add(id);
    const args = call.args.trim() || "{}";
    // A reply that reached its token limit is often a model repeating itself, so even its whole calls are not made.
    const fault = truncated ? "cut off" : !isJsonObject(args) && "not a JSON object";
    return {
      type: "tool_call_chunk",
      // LangChain's event stream keeps index 0 for the text.
      index: place + 1,
      id,
      name: call.name,
      keep: call.keep,
      // LangChain completes broken JSON, which would turn a cut `{"cents": 1250` into a call. The prefix prevents it.
      // A long id is passed on as a string. Were the call marked invalid, a graph's ToolNode would skip it in silence.
      args: fault ? `${fault}: ${args}` : quoteInexactNumbers(args),
    };
  });
}

function join(fragments: CallFragment[]): Call[] {
  const calls: Call[] = [];
  for (const fragment of fragments) {
    const index = fragment.index ?? undefined;
    const candidates = calls.filter((call) => index === undefined || call.index === index);
    let call = candidates.findLast(({ id }) => id === fragment.id) ?? candidates.at(-1);
    if (!call || beginsAnother(fragment, call)) {
      call = { index, id: "", name: "", args: "", continued: false };
      checkCount(LIMITS.replyCalls, calls.push(call));
    }
    call.continued ||= call.name !== "" && !fragment.name;
    call.id ||= fragment.id ?? "";
    call.name ||= fragment.name ?? "";
    if (fragment.keep) call.keep = { ...call.keep, ...fragment.keep };
    call.args += fragment.args ?? "";
  }
  // A closing fragment that only repeats its call's heading is not a second call.
  return calls.filter((call, place) => {
    const previous = calls[place - 1];
    const repeats = previous?.name === call.name && previous.index === call.index && previous.id === call.id;
    return call.args !== "" || (call.name !== "" && !repeats);
  });
}

function beginsAnother({ id, name }: CallFragment, call: Call): boolean {
  const otherId = Boolean(id && call.id && id !== call.id);
  if (!name || !call.name) return otherId && isJsonObject(call.args);
  return otherId || name !== call.name || call.continued || isJsonObject(call.args);
}

function isJsonObject(text: string): boolean {
  if (!text.trimEnd().endsWith("}")) return false;
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

function callIds(message: BaseMessage): (string | undefined)[] {
  if (!AIMessage.isInstance(message)) return [];
  return [...(message.tool_calls ?? []), ...(message.invalid_tool_calls ?? [])].map(({ id }) => id);
}
