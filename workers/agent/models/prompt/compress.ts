import { AIMessage, ToolMessage, type BaseMessage } from "@langchain/core/messages";
import type { Agent } from "../../../../sdk/index.ts";
import { fingerprint } from "../../../../shared/db/index.ts";
import { fleetTools } from "../../tools/fleet-tools.ts";
import { summarize } from "./summary.ts";
import { sum, tokensIn } from "./token-estimate.ts";

const DEFAULT_KEEP_TURNS = 2;
/** Shortening a result ends a provider's cached prefix there, so results wait until together they save this share. */
const WORTH_A_REWRITE = 0.1;
/** The same for a model that also loses all its thinking from there on. */
const WORTH_A_RARE_REWRITE = 0.5;

interface Compressed {
  messages: BaseMessage[];
  /** An estimate of the tokens by which those of the messages that are `sent` are fewer than with no compression. */
  savedIn(sent: BaseMessage[]): number;
  /** Whether the model has just fetched again what was shortened, so that this call is one more than it would have made. */
  isExtraCall: boolean;
}

/** Shortens the tool results before the last turns. No message is removed, so no call is parted from its result. */
export function compress(agent: Agent, whole: BaseMessage[], { seldom = false } = {}): Compressed {
  const { compression } = agent;
  if (!compression) return { messages: whole, savedIn: () => 0, isExtraCall: false };
  const keepTurns = compression === true ? DEFAULT_KEEP_TURNS : compression.keepTurns;
  const worth = seldom ? WORTH_A_RARE_REWRITE : WORTH_A_REWRITE;

  const messages = [...whole];
  const starts: number[] = [];
  /** For each result, by its place, the call that it answers and the place of that. */
  const origins = new Map<number, { name: string; print: string; at: number }>();
  const byId = new Map<string | undefined, { name: string; print: string; at: number }>();
  const shortenedCalls = new Set<string>();
  /** The places of the results that were fetched again, and of the replies that did nothing else. */
  const extra = new Set<number>();
  let due: { place: number; short: BaseMessage; saves: number }[] = [];
  let size = 0;
  let seenUpTo = 0;

  // The conversation is gone through as it grew, so that every call comes to the same decisions as those before it.
  for (const [place, message] of whole.entries()) {
    size += tokensIn(message);
    const calls = callsOf(message).map(({ id, name, args }) => ({ id, name, print: fingerprint([name, args]) }));
    const again = calls.filter(({ print }) => shortenedCalls.delete(print));
    if (again.length > 0 && again.length === calls.length) extra.add(place);
    for (const call of calls) byId.set(call.id, { ...call, at: place });
    const origin = ToolMessage.isInstance(message) ? byId.get(message.tool_call_id) : undefined;
    if (origin) origins.set(place, origin);
    if (origin && extra.has(origin.at)) extra.add(place);
    if (!beginsTurn(whole, place)) continue;

    starts.push(place);
    for (const keptFrom = starts.at(-keepTurns) ?? 0; seenUpTo < keptFrom; seenUpTo++) {
      const result = whole[seenUpTo];
      if (!ToolMessage.isInstance(result)) continue;
      const short = shortened(agent, result, result.name ?? origins.get(seenUpTo)?.name);
      if (short) due.push({ place: seenUpTo, short, saves: tokensIn(result) - tokensIn(short) });
    }
    const saves = sum(due.map((each) => each.saves));
    if (saves < size * worth) continue;
    for (const { place: at, short } of due) {
      messages[at] = short;
      shortenedCalls.add(origins.get(at)?.print ?? "");
    }
    size -= saves;
    due = [];
  }

  const savings = new Map(
    whole.map((original, place) => {
      const sent = messages[place] ?? original;
      return [sent, (extra.has(place) ? 0 : tokensIn(original)) - tokensIn(sent)];
    }),
  );
  const savedIn = (sent: BaseMessage[]): number => sum(sent.map((message) => savings.get(message) ?? 0));
  return { messages, savedIn, isExtraCall: extra.has(whole.length - 1) };
}

/** A turn begins with what the user says, and again with each further round of calls, so that long loops shrink too. */
function beginsTurn(messages: BaseMessage[], place: number): boolean {
  const [before, message] = [messages[place - 1]?.type, messages[place]];
  return message?.type === "human" ? before !== "human" : before === "tool" && callsOf(message).length > 0;
}

function callsOf(message: BaseMessage | undefined) {
  return AIMessage.isInstance(message) ? (message.tool_calls ?? []) : [];
}

function shortened({ tools = [] }: Agent, result: ToolMessage, tool: string | undefined): ToolMessage | undefined {
  const kind = tools.find(({ name }) => name === tool)?.kind;
  const { tool_call_id, name, status } = result;
  // What a person, another agent, a skill or an effect gave cannot be had again for free.
  if (status === "error" || (kind && kind !== "read")) return undefined;
  if (Object.values(fleetTools).some((own) => own.name === tool)) return undefined;
  const note = kind === "read" ? "[Shortened; call again for all]" : "[Shortened]";
  const short = new ToolMessage({ tool_call_id, name, status, content: `${note} ${summarize(result.text)}` });
  return tokensIn(short) < tokensIn(result) ? short : undefined;
}
