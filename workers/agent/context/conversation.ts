import { AIMessage, HumanMessage, type BaseMessage } from "@langchain/core/messages";
import type { AgentRequest, Message, Turn } from "../../../sdk/index.ts";
import { withFiles } from "../models/files/file-blocks.ts";
import { OF_THE_REQUEST } from "../models/prompt/turns.ts";

const RETOLD_ID = /^retold:([^:]+):/;
const MODEL_CODE = /^model_|^prompt_too_long$/;
/**
 * For a turn that 0.1.0 stored, with no code, and for an error that an agent wrapped or that its own model threw: the
 * fleet's words for a model's failure, or the status with which a provider's client begins its message.
 */
const MODEL_FAILURE = /\bThe model\b|^4\d\d\b/;
const MAX_UNFINISHED_TEXT = 2_000;

/** A request as a chat model sees it: the earlier tasks, then this one with whatever was said before a handoff. */
export function conversation(request: AgentRequest): BaseMessage[] {
  return [...retell(request.history).flatMap(({ messages }) => messages), ...opening(request)];
}

/** The same for a graph's state, with ids by which a retold task's messages can give way to its own, once it completes. */
export function conversationToKeep(request: AgentRequest, unseen: Turn[]): BaseMessage[] {
  const retold = retell(unseen).flatMap(({ first, messages }) => {
    const name = `retold:${first.taskId}:${first.kind}:${first.createdAt}`;
    for (const [place, message] of messages.entries()) message._updateId(`${name}:${place}`);
    return messages;
  });
  return [...retold, ...opening(request)];
}

/** The task whose turn a message of `conversationToKeep` tells of. */
export function retoldTask({ id }: BaseMessage): string | undefined {
  return RETOLD_ID.exec(id ?? "")?.[1];
}

function opening(request: AgentRequest): BaseMessage[] {
  const { handedOver } = request;
  const answered = (handedOver?.answers ?? []).flatMap(({ question, answer }) => [
    new AIMessage({ content: question, response_metadata: { ...OF_THE_REQUEST } }),
    said(answer, OF_THE_REQUEST),
  ]);
  const text = `[Note from the agent ${handedOver?.from}, which handed this request to you: ${handedOver?.note}]`;
  const note = handedOver?.note ? [said({ text }, OF_THE_REQUEST)] : [];
  return [said(request), ...answered, ...note];
}

function retell(transcript: Turn[]): { first: Turn; messages: BaseMessage[] }[] {
  // Tasks that waited for a person interleave in the transcript.
  const tasks = new Map<string, [Turn, ...Turn[]]>();
  for (const turn of transcript) {
    const turns = tasks.get(turn.taskId);
    if (turns) turns.push(turn);
    else tasks.set(turn.taskId, [turn]);
  }
  const lastFailure = transcript.findLast(({ state }) => state === "failed");
  return [...tasks.values()].map((turns) => ({ first: turns[0], messages: exchange(harmless(turns, lastFailure)) }));
}

/**
 * What made a request fail would fail every later prompt that held it. So of a task that did not complete only the
 * start of its words is told, which is enough for "try again". Not even that is told if a model failed on it, since
 * a filter may have refused those words, or if another task has failed since, as they may be the cause of that too.
 */
function harmless(turns: Turn[], lastFailure: Turn | undefined): Turn[] {
  const reply = turns.find(({ kind }) => kind === "reply");
  if (!reply || reply.state === undefined || reply.state === "completed") return turns;
  const isModelFailure = MODEL_CODE.test(reply.errorCode ?? "") || MODEL_FAILURE.test(reply.text);
  if (reply.state === "failed" && (reply !== lastFailure || isModelFailure)) {
    const request: Turn = {
      ...reply,
      role: "user",
      kind: "request",
      text: "[This request is left out, since it failed.]",
    };
    // A provider's error may quote what it refused.
    return [request, { ...reply, text: "" }];
  }
  return turns.map(({ data, files = [], ...turn }) => {
    const whole = [wordsOf(turn.text, data), ...files.map(({ name = "unnamed" }) => `[File ${name}, left out]`)].join(
      "\n\n",
    );
    const isLong = whole.length > MAX_UNFINISHED_TEXT;
    return { ...turn, text: isLong ? `${whole.slice(0, MAX_UNFINISHED_TEXT).toWellFormed()}… [cut short]` : whole };
  });
}

function exchange(turns: Turn[]): BaseMessage[] {
  const messages = turns.map((turn) => (turn.role === "user" ? said(turn) : new AIMessage(replyText(turn))));
  if (turns.some(({ kind }) => kind === "reply")) return messages;
  const open = "[This request is still open in a task of its own, which will finish it. It must not be started again.]";
  const last = turns.at(-1);
  return last?.role === "agent"
    ? [...messages.slice(0, -1), new AIMessage(`${last.text}\n${open}`)]
    : [...messages, new AIMessage(open)];
}

function replyText({ kind, state, text, data }: Turn): string {
  if (kind === "reply" && data !== undefined && data !== text && JSON.stringify(data) !== text)
    return wordsOf(text, data);
  return state === undefined || state === "completed" ? text : `[This request ended as ${state}] ${text}`.trim();
}

function said({ text, data, files = [] }: Message, metadata = {}): HumanMessage {
  const { content, response_metadata } = withFiles(wordsOf(text, data), files);
  return new HumanMessage({ content, response_metadata: { ...response_metadata, ...metadata } });
}

function wordsOf(text: string, data: unknown): string {
  return [text, data === undefined ? "" : JSON.stringify(data)].filter(Boolean).join("\n\n");
}
