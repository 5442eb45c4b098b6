import { EventEmitter, on } from "node:events";
import { setImmediate } from "node:timers/promises";
import { AIMessage, AIMessageChunk } from "@langchain/core/messages";
import { z } from "zod";
import { asStored } from "../../../shared/db/index.ts";
import type { Entry } from "../history/entry.ts";
import type { Timeline } from "../history/timeline.ts";
import { withMediaDigested } from "../models/files/file-blocks.ts";
import type { Reply } from "../models/fleet-model.ts";
import type { Prompt } from "../models/provider.ts";
import { contentKey, pathOf, type Action, type Frame } from "./frame.ts";
import { perform } from "./perform.ts";

/** A reply is stored in the pieces that it came in, so that code which reads a stream sees the same stream again. */
const Pieces = z.array(z.union([z.string(), z.looseObject({ content: z.string() })]));
type Piece = z.infer<typeof Pieces>[number];

/** Calls whose prompts match no stored one, and were begun together, with the stored ones that are left. */
const unmatched = new WeakMap<Timeline, { count: number; stored: Promise<Entry[]> }>();

/** The reason with which a reply is aborted when the code has stopped reading it. */
export class ReaderLeft extends Error {
  override readonly name = "AbortError";
}

/** One call of a model, whose reply comes in chunks and is stored as a piece of JSON for each. */
export interface ModelCall<Chunk> extends Pick<Action, "key" | "ownModel"> {
  signal: AbortSignal | undefined;
  live(signal: AbortSignal, inside: Frame): AsyncIterable<Chunk>;
  store(chunk: Chunk): unknown;
  revive(pieces: unknown): Chunk[];
}

/** Makes the replies and failures of the fleet's model part of the history of whichever run calls it. */
export function storeReplies(reply: Reply, currentFrame: () => Frame): Reply {
  return async function* (prompt, signal) {
    const frame = currentFrame();
    yield* performReply(frame, {
      key: await modelKey(frame, "model", identityOf(prompt)),
      signal,
      live: (either) => reply(prompt, either),
      store: pieceOf,
      revive: (pieces) => Pieces.parse(pieces).map((piece) => new AIMessageChunk(piece)),
    });
  };
}

/** Yields a reply's chunks as they come, or else those that are stored. */
export async function* performReply<Chunk>(frame: Frame, call: ModelCall<Chunk>): AsyncGenerator<Chunk> {
  const stream = new EventEmitter();
  const chunks: AsyncIterable<Chunk[]> = on(stream, "chunk", { close: ["end"] });
  const left = new AbortController();
  const signal = call.signal ? AbortSignal.any([call.signal, left.signal]) : left.signal;
  let isLive = false;
  // The reply is read at the model's pace, so a reader that stops half way does not keep the run from pausing.
  async function live(inside: Frame): Promise<unknown[]> {
    isLive = true;
    const pieces: unknown[] = [];
    try {
      for await (const chunk of call.live(signal, inside)) {
        pieces.push(call.store(chunk));
        stream.emit("chunk", chunk);
      }
    } catch (error) {
      if (!left.signal.aborted) throw error;
    }
    return pieces;
  }

  let ended = false;
  const performed = perform(frame, { key: call.key, kind: "model", ownModel: call.ownModel, live });
  const end = (): void => {
    ended = true;
    stream.emit("end");
  };
  performed.then(end, end);
  try {
    for await (const emitted of chunks) yield* emitted;
  } finally {
    if (!ended) left.abort(new ReaderLeft("The reply is no longer read"));
  }
  const pieces = await performed;
  if (!isLive) yield* call.revive(pieces);
}

function pieceOf(chunk: AIMessageChunk): Piece {
  const { text: content, tool_call_chunks, additional_kwargs, response_metadata, usage_metadata } = chunk;
  // Only a reply's last chunk names its model, and has more than text.
  if (response_metadata.model_name === undefined) return content;
  const fields = { content, tool_call_chunks, additional_kwargs, response_metadata, usage_metadata };
  return Pieces.element.parse(asStored(fields));
}

/**
 * A call's key is made of its prompt. But a prompt with the time in it differs in every run, and would never find its
 * stored reply. So if the same build makes exactly as many unknown calls at this point as there are stored ones that it
 * has not made, they are paired in order.
 */
export async function modelKey(frame: Frame, kind: "model" | "own-model", identity: unknown): Promise<string> {
  const { run } = frame;
  const key = contentKey(frame, kind, identity);
  const timeline = run.history.timelineOf(key);
  const left = (): Entry[] => timeline.dueNow("model").filter(({ build }) => build === run.build);
  if (timeline.has(key) || left().length === 0) return key;

  // Calls that were begun side by side with this one claim their own replies first.
  const gather = async (): Promise<Entry[]> => {
    await setImmediate().finally(timeline.hold("model"));
    unmatched.delete(timeline);
    return left();
  };
  const together = unmatched.get(timeline) ?? { count: 0, stored: gather() };
  unmatched.set(timeline, together);
  const place = together.count++;
  const stored = await together.stored;
  const match = stored.length === together.count ? stored[place]?.key : undefined;
  return match?.startsWith(pathOf(frame, `${kind}/`)) ? match : key;
}

/** Without the ids of messages and calls, which are made up anew. */
export function identityOf({ messages, tools, toolChoice, stop, format }: Prompt): unknown {
  const said = messages.map((message) => {
    const calls = AIMessage.isInstance(message) ? message.tool_calls?.map(({ name, args }) => [name, args]) : undefined;
    return [message.type, withMediaDigested(message.content), calls ?? []];
  });
  const identity = [said, tools.map(({ function: tool }) => [tool.name, tool.parameters]), toolChoice, stop];
  return format ? [...identity, format] : identity;
}
