import type { Context } from "hono";
import { z } from "zod";
import type { Log } from "../../../shared/log.ts";
import { parse } from "./body.ts";
import { joined, jsonParts } from "./json-pieces.ts";
import type { Env } from "./request.ts";

/** The gateway's open server-sent event streams. */
export interface EventStreams {
  /** Replies with text from `framed`, taking each piece only when the client has room for it. */
  open(c: Context<Env>, pieces: AsyncIterator<string, void>): Response;
  /** Ends every stream, so that its client resumes on another gateway. */
  close(): void;
}

const HEADERS = {
  "Content-Type": "text/event-stream",
  "Cache-Control": "no-cache, no-transform",
  "X-Accel-Buffering": "no",
};
const END_OF_FRAME = "\n\n";
const HEARTBEAT = ": keep-alive\n\n";
/** A client that takes nothing for this many heartbeats is dropped. */
const STALLED_BEATS = 2;

export interface Frame {
  data: unknown;
  id?: number | undefined;
  event?: string;
}

/** The text of some server-sent events: one piece, unless they are large. */
export function framed(...events: Frame[]): Iterable<string> {
  function* parts(): Generator<string, void> {
    for (const { data, id, event } of events) {
      yield `${id === undefined ? "" : `id: ${id}\n`}${event ? `event: ${event}\n` : ""}data: `;
      yield* jsonParts(data);
      yield END_OF_FRAME;
    }
  }
  return joined(parts());
}

export const EventNumber = z
  .string()
  .regex(/^\d{1,9}$/, "Expected the id of an event")
  .transform(Number);

const ResumeHeader = z.object({ "Last-Event-ID": EventNumber.optional() });

export function parseLastEventId(header: string | undefined): number | undefined {
  return header ? parse(ResumeHeader, { "Last-Event-ID": header })["Last-Event-ID"] : undefined;
}

export function createEventStreams(heartbeatMs: number, log: Log): EventStreams {
  const streams = new Set<{ beat(): void; end(): void }>();
  const timer = setInterval(() => streams.forEach((stream) => stream.beat()), heartbeatMs);
  let closed = false;

  function open({ env: { outgoing } }: Context<Env>, pieces: AsyncIterator<string, void>): Response {
    let controller: ReadableStreamDefaultController<Uint8Array>;
    let stalledBeats = 0;
    let inFrame = false;
    const stream = {
      beat() {
        if (outgoing.writableNeedDrain) {
          if (++stalledBeats >= STALLED_BEATS) outgoing.destroy();
        } else if (!inFrame) controller.enqueue(Buffer.from(HEARTBEAT));
      },
      end() {
        if (streams.delete(stream)) controller.close();
      },
    };
    outgoing.on("drain", () => (stalledBeats = 0));
    // The body of a reply to HEAD is neither read nor canceled.
    outgoing.once("close", () => streams.delete(stream));

    const body = new ReadableStream<Uint8Array>({
      start(given) {
        controller = given;
        streams.add(stream);
        // Some proxies hold back the headers until the body begins.
        controller.enqueue(Buffer.from(HEARTBEAT));
      },
      async pull() {
        try {
          const { done, value } = await pieces.next();
          inFrame = !done && !value.endsWith(END_OF_FRAME);
          if (!done && streams.has(stream)) controller.enqueue(Buffer.from(value));
          if (done || closed) stream.end();
        } catch (error) {
          log.error({ err: error }, "a stream failed");
          stream.end();
        }
      },
      cancel: () => void streams.delete(stream),
    });
    return new Response(body, { headers: HEADERS });
  }

  return {
    open,
    close() {
      closed = true;
      clearInterval(timer);
      for (const stream of streams) stream.end();
    },
  };
}
