import type { ServerResponse } from "node:http";
import { setImmediate } from "node:timers/promises";
import type { Context } from "hono";
import { z } from "zod";
import type { Log } from "../../../shared/log.ts";
import { parse } from "./body.ts";
import { joined, jsonParts } from "./json-pieces.ts";
import type { Env } from "./request.ts";

/** The gateway's open server-sent event streams. */
export interface EventStreams {
  /** Replies with text from `framed`, taking each piece only when the client has room for it. */
  open(c: Context<Env>, pieces: AsyncIterable<string>): Response;
  /** Ends every stream, so that its client resumes on another gateway. */
  close(): void;
}

const HEADERS = {
  "Content-Type": "text/event-stream",
  "Cache-Control": "no-cache, no-transform",
  "X-Accel-Buffering": "no",
  // The CORS middleware would add this only after the headers have gone.
  Vary: "Origin",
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

interface Stream {
  outgoing: ServerResponse;
  stalledBeats: number;
  /** A heartbeat must not come between two pieces of one event. */
  inFrame: boolean;
}

/** Events go straight to the socket, since a web stream for each client costs more memory than all the rest of it. */
export function createEventStreams(heartbeatMs: number, log: Log): EventStreams {
  const streams = new Set<Stream>();
  const timer = setInterval(() => streams.forEach(beat), heartbeatMs);
  let closed = false;

  function end(stream: Stream): void {
    if (streams.delete(stream)) stream.outgoing.end();
  }

  async function send(stream: Stream, pieces: AsyncIterable<string>): Promise<void> {
    try {
      for await (const piece of pieces) {
        if (!streams.has(stream)) break;
        stream.inFrame = !piece.endsWith(END_OF_FRAME);
        if (!stream.outgoing.write(piece)) await drained(stream.outgoing);
        stream.stalledBeats = 0;
        // A client that keeps up never makes a write wait for long enough to give other requests a turn.
        if (stream.inFrame) await setImmediate();
        if (closed) break;
      }
    } catch (error) {
      log.error({ err: error }, "a stream failed");
    }
    end(stream);
  }

  return {
    open(c, pieces) {
      // It has the headers that the route and the middleware have set, too.
      const head = c.body(null, 200, HEADERS);
      if (c.req.raw.method === "HEAD") return head;
      const { outgoing } = c.env;
      outgoing.writeHead(200, Object.fromEntries(head.headers));
      // Some proxies hold back the headers until the body begins.
      outgoing.write(HEARTBEAT);
      const stream = { outgoing, stalledBeats: 0, inFrame: false };
      if (!outgoing.destroyed) streams.add(stream);
      outgoing.once("close", () => streams.delete(stream));
      void send(stream, pieces);
      return head;
    },
    close() {
      closed = true;
      clearInterval(timer);
      streams.forEach(end);
    },
  };
}

function beat(stream: Stream): void {
  const { outgoing } = stream;
  if (outgoing.writableNeedDrain) {
    if (++stream.stalledBeats >= STALLED_BEATS) outgoing.destroy();
  } else if (!stream.inFrame) outgoing.write(HEARTBEAT);
}

/** Resolves too if the client has gone. */
function drained(outgoing: ServerResponse): Promise<void> {
  return new Promise((resolve) => {
    function done(): void {
      outgoing.off("drain", done).off("close", done);
      resolve();
    }
    if (outgoing.destroyed) resolve();
    else outgoing.on("drain", done).on("close", done);
  });
}
