import { HumanMessage, type BaseMessage } from "@langchain/core/messages";
import { fieldsOf, textBlock, withContent } from "../files/file-blocks.ts";
import { sum, tokensIn } from "./token-estimate.ts";
import { beginsRequest, followsRequest } from "./turns.ts";

/** A cut leaves this share of the room in use, so that the prompt then grows for a long time with the same start. */
const FULL_AFTER_A_CUT = 0.5;
const LEFT_OUT = "[Earlier parts of this conversation are left out, since it is too long for the model.]";

/** Messages that stay or go together: a request, or a reply with the results of its calls. */
interface Step {
  messages: BaseMessage[];
  tokens: number;
  /** The place of the request that it serves, which is its own if it is one. */
  request: number;
}

export interface Fitted {
  messages: BaseMessage[];
  /** A count of messages. */
  leftOut: number;
  /** The results, as they were, of which only the start of the text is left. */
  cutShort: BaseMessage[];
}

/**
 * The messages within `room` tokens, if that can be done. The instructions, the last request and the last step always
 * stay. The cut is found by going through the conversation as it grew, so each call, on any worker, finds the same one
 * until the room is used up again.
 */
export function fitWindow(messages: BaseMessage[], room: number): Fitted {
  if (room === Infinity || sum(messages.map(tokensIn)) <= room) return { messages, leftOut: 0, cutShort: [] };
  const isInstruction = ({ type }: BaseMessage): boolean => type === "system";
  const free = room - sum(messages.filter(isInstruction).map(tokensIn));
  const steps = stepsOf(messages.filter((message) => !isInstruction(message)));
  const shortened = new Map(steps.flatMap((step) => shortenResults(step, free - (steps[step.request]?.tokens ?? 0))));

  const start = firstKept(steps, free);
  const request = steps[start]?.request ?? start;
  const keptSteps = steps.filter((_, place) => place >= start || place === request);
  const kept = new Set(keptSteps.flatMap((step) => step.messages));
  const staying = messages.filter((message) => isInstruction(message) || kept.has(message));
  const leftOut = messages.length - staying.length;
  const first = staying.find((message) => !isInstruction(message));
  return {
    messages: staying.flatMap((message) => {
      const sent = shortened.get(message) ?? message;
      return message === first && leftOut > 0 ? withNote(sent) : sent;
    }),
    leftOut,
    cutShort: staying.filter((message) => shortened.has(message)),
  };
}

function stepsOf(messages: BaseMessage[]): Step[] {
  const steps: Step[] = [];
  for (const [place, message] of messages.entries()) {
    const last = steps.at(-1);
    const isRequest = beginsRequest(messages, place);
    if (last && !isRequest && (message.type !== "ai" || followsRequest(message))) {
      last.messages.push(message);
      last.tokens += tokensIn(message);
    } else {
      const request = isRequest ? steps.length : (last?.request ?? -1);
      steps.push({ messages: [message], tokens: tokensIn(message), request });
    }
  }
  return steps;
}

function firstKept(steps: Step[], free: number): number {
  let start = 0;
  let since = 0;
  const used = (): number => {
    const request = steps[start]?.request ?? start;
    return since + (request < start ? (steps[request]?.tokens ?? 0) : 0);
  };
  for (const [newest, { tokens, request }] of steps.entries()) {
    since += tokens;
    if (used() <= free) continue;
    // Earlier turns go whole. Only the turn that is going on is cut in the middle.
    const isMidTurn = (): boolean => start < request && steps[start]?.request !== start;
    while (start < newest && (used() > free * FULL_AFTER_A_CUT || isMidTurn())) since -= steps[start++]?.tokens ?? 0;
  }
  return start;
}

/** Results that would not fit even with all else gone keep their starts. It gives each with its shorter form. */
function shortenResults(step: Step, free: number): [BaseMessage, BaseMessage][] {
  const results = step.messages.filter(({ type }) => type === "tool");
  const room = free - (step.tokens - sum(results.map(tokensIn)));
  if (step.tokens <= free || room <= 0) return [];
  const share = (room * FULL_AFTER_A_CUT) / results.length;
  return results.flatMap((result): [BaseMessage, BaseMessage][] => {
    if (tokensIn(result) <= share) return [];
    const { text } = result;
    const start = text.slice(0, Math.floor((text.length * share) / tokensIn(result))).toWellFormed();
    const note = `[Cut short: the whole result, of ${text.length} characters, is too long for the model.]`;
    const short = withContent(result, fieldsOf([textBlock(`${start}… ${note}`)]));
    step.tokens -= tokensIn(result) - tokensIn(short);
    return [[result, short]];
  });
}

/** It joins the first request, as many chat templates refuse two user messages in a row. */
function withNote(first: BaseMessage): BaseMessage[] {
  if (first.type !== "human") return [new HumanMessage(LEFT_OUT), first];
  const blocks = typeof first.content === "string" ? [textBlock(first.content)] : first.content;
  return [withContent(first, fieldsOf([textBlock(`${LEFT_OUT}\n\n`), ...blocks], first.response_metadata))];
}
