import { setImmediate } from "node:timers/promises";
import type { Context, TypedResponse } from "hono";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import type { JSONParsed } from "hono/utils/types";
import { weigh } from "../../../shared/large-values/index.ts";

// JSON.stringify takes a sixth of a second for one large file, and every other request waits meanwhile. So a large
// reply is written a piece at a time, each when the client has room for it.

const PIECE_LENGTH = 256 * 1024;

type JsonReply<Value, Status extends ContentfulStatusCode> = Response &
  TypedResponse<JSONParsed<Value>, Status, "json">;

/** What `c.json` does, for a value that may be large. */
export function replyJson<Value, Status extends ContentfulStatusCode>(
  c: Context,
  value: Value,
  status: Status,
  contentType = "application/json",
): JsonReply<Value, Status> {
  const body = weigh(value) <= PIECE_LENGTH ? JSON.stringify(value) : streamOf(joined(jsonParts(value)));
  const reply: Response = c.newResponse(body, status, { "Content-Type": contentType });
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- a TypedResponse's members exist only as types
  return reply as JsonReply<Value, Status>;
}

/** The text of `JSON.stringify`, in parts of which none takes long to make. */
export function* jsonParts(value: unknown): Generator<string, void> {
  const isLarge = weigh(value) > PIECE_LENGTH;
  if (isLarge && typeof value === "string") {
    yield '"';
    // A cut through a surrogate pair gives two escapes, which JSON reads as that pair.
    for (let at = 0; at < value.length; at += PIECE_LENGTH) {
      yield JSON.stringify(value.slice(at, at + PIECE_LENGTH)).slice(1, -1);
    }
    yield '"';
  } else if (isLarge && Array.isArray(value)) {
    for (const [place, item] of value.entries()) {
      yield place === 0 ? "[" : ",";
      yield* jsonParts(item ?? null);
    }
    yield "]";
  } else if (isLarge && typeof value === "object" && value !== null && !("toJSON" in value)) {
    const members = Object.entries(value).filter(([, member]) => member !== undefined);
    yield "{";
    for (const [place, [key, member]] of members.entries()) {
      yield `${place === 0 ? "" : ","}${JSON.stringify(key)}:`;
      yield* jsonParts(member);
    }
    yield "}";
  } else yield JSON.stringify(value);
}

/** Joins small parts into pieces that are worth a write each. */
export function* joined(parts: Iterable<string>): Generator<string, void> {
  let piece = "";
  for (const part of parts) {
    piece += part;
    if (piece.length < PIECE_LENGTH) continue;
    yield piece;
    piece = "";
  }
  if (piece !== "") yield piece;
}

function streamOf(pieces: Iterator<string, void>): ReadableStream<Uint8Array> {
  return new ReadableStream({
    async pull(controller) {
      // A client that keeps up never makes a write wait, so nothing else would give other requests a turn.
      await setImmediate();
      const { done, value } = pieces.next();
      if (done) controller.close();
      else controller.enqueue(Buffer.from(value));
    },
  });
}
