import { AIMessage, HumanMessage, type BaseMessage, type ContentBlock } from "@langchain/core/messages";
import type { FileContent } from "../../sdk/client/schemas.ts";
import type { AgentRequest, Message, Turn } from "../../sdk/index.ts";

const READABLE_TYPE = /^text\/|json|xml|yaml/;

/** A request as a chat model sees it: the earlier tasks, then this one with whatever was said before a handoff. */
export function conversation(request: AgentRequest, history: Turn[] = request.history): BaseMessage[] {
  const { handedOver } = request;
  const answered = (handedOver?.answers ?? []).flatMap(({ question, answer }) => [
    new AIMessage(question),
    said(answer),
  ]);
  const note = handedOver?.note
    ? [
        new HumanMessage(
          `[Note from the agent ${handedOver.from}, which handed this request to you: ${handedOver.note}]`,
        ),
      ]
    : [];
  return [...byTask(history).flatMap(exchange), said(request), ...answered, ...note];
}

/** Tasks that waited for a person interleave in the transcript. */
function byTask(history: Turn[]): Turn[][] {
  const tasks = new Map<string, Turn[]>();
  for (const turn of history) tasks.set(turn.taskId, [...(tasks.get(turn.taskId) ?? []), turn]);
  return [...tasks.values()];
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

function replyText({ state, text }: Turn): string {
  return state === undefined || state === "completed" ? text : `[This request ended as ${state}] ${text}`.trim();
}

function said({ text, data, files = [] }: Message): HumanMessage {
  const images = files.filter(({ mediaType }) => mediaType?.startsWith("image/"));
  const others = files.filter((file) => !images.includes(file));
  const words = [text, data === undefined ? "" : JSON.stringify(data), ...others.map(fileText)]
    .filter(Boolean)
    .join("\n\n");
  if (images.length === 0) return new HumanMessage(words);
  return new HumanMessage({ content: [{ type: "text", text: words }, ...images.map(imageBlock)] });
}

function fileText({ name = "unnamed", mediaType = "unknown type", bytes, url }: FileContent): string {
  const heading = `[File ${name} (${mediaType})${url ? ` at ${url}` : ""}]`;
  if (bytes === undefined || !READABLE_TYPE.test(mediaType)) return heading;
  return `${heading}\n${new TextDecoder().decode(Buffer.from(bytes, "base64"))}`;
}

function imageBlock({ mediaType, bytes, url }: FileContent): ContentBlock {
  return { type: "image_url", image_url: { url: url ?? `data:${mediaType};base64,${bytes}` } };
}
