import { A2A_VERSION_HEADER } from "@a2a-js/sdk";
import {
  A2A_ERROR_CODE,
  ContentTypeNotSupportedError,
  JsonRpcRequestMalformedError,
  type A2AError,
} from "@a2a-js/sdk/errors";
import type { Context } from "hono";
import { z } from "zod";
import { MAX_BODY_BYTES_WITH_FILES, readJson } from "../http/body.ts";
import { HttpError } from "../errors.ts";
import { framed } from "../http/event-streams.ts";
import { replyJson } from "../http/json-pieces.ts";
import { publicUrlOf, untilClosed, type Env } from "../http/request.ts";
import type { Services } from "../services.ts";
import { findAllowedAgent } from "../tasks/find.ts";
import { Call, protocolVersion } from "./call.ts";
import { toA2aError } from "./errors.ts";

// What JSON-RPC and HTTP+JSON share. Both go through the SDK's JSON-RPC transports, which hold its codecs.

export interface RpcReply {
  result?: unknown;
  error?: unknown;
}

export interface Transport {
  handle(request: Record<string, unknown>, call: Call): Promise<RpcReply | AsyncGenerator<RpcReply, void, undefined>>;
}

/** How a binding words its replies. */
export interface Wording {
  contentType: string;
  reply(reply: RpcReply): unknown;
  error(error: A2AError): unknown;
}

export function requestedVersion(c: Context): string {
  return protocolVersion(c.req.header(A2A_VERSION_HEADER) ?? c.req.query(A2A_VERSION_HEADER));
}

export async function openCall(c: Context<Env>, services: Services): Promise<Call> {
  return new Call({
    caller: c.var.caller,
    agent: await findAllowedAgent(services, c.var.caller, c.req.param("agent")),
    baseUrl: publicUrlOf(c, services.settings),
    version: requestedVersion(c),
    untilClosed: () => untilClosed(c),
    lastEventId: c.req.header("last-event-id"),
    traceparent: c.req.header("traceparent"),
  });
}

/** A form is what `curl -d` calls JSON. */
const JSON_TYPE = /^application\/(json|a2a\+json|x-www-form-urlencoded)\s*(;|$)/i;

export async function readA2aBody(c: Context<Env, string>): Promise<unknown> {
  const type = c.req.header("content-type");
  if (type && !JSON_TYPE.test(type)) throw new ContentTypeNotSupportedError(`Send application/json, not ${type}`);
  return readJson(c, MAX_BODY_BYTES_WITH_FILES).catch((error: unknown) => {
    const isSyntax = error instanceof HttpError && error.code === "invalid_json";
    throw isSyntax ? malformed(A2A_ERROR_CODE.PARSE_ERROR, error.message) : error;
  });
}

export function malformed(envelopeCode: number, message: string): A2AError {
  return new JsonRpcRequestMalformedError({ envelopeCode, message });
}

/** Runs a request. It throws any error that comes before a stream's first item, so that the reply can be plain JSON. */
export async function respond(
  c: Context<Env>,
  services: Services,
  call: Call,
  { transport, request, wording }: { transport: Transport; request: Record<string, unknown>; wording: Wording },
): Promise<Response> {
  const reply = await transport.handle(request, call);
  if (!(Symbol.asyncIterator in reply)) {
    if (reply.error) throw call.failure ?? codecError(reply.error);
    return replyJson(c, wording.reply(reply), 200, wording.contentType);
  }

  const first = await reply.next();
  async function* pieces(rest: AsyncIterable<RpcReply>): AsyncGenerator<string, void> {
    try {
      if (first.value) yield* framed({ data: wording.reply(first.value), id: call.eventId });
      for await (const item of rest) yield* framed({ data: wording.reply(item), id: call.eventId });
    } catch (error) {
      yield* framed({ data: wording.error(toA2aError(error, services.log)), event: "error" });
    }
  }
  return services.streams.open(c, pieces(reply));
}

const RpcError = z.object({ code: z.int(), message: z.string() });

/** A codec that meets the wrong shape throws a TypeError, which the SDK reports as its own fault, text and all. */
function codecError(error: unknown): A2AError {
  const { code, message } = RpcError.parse(error);
  if (code !== A2A_ERROR_CODE.INTERNAL_ERROR) return malformed(code, message);
  return malformed(A2A_ERROR_CODE.INVALID_PARAMS, "The parameters do not have the shape that this method takes");
}
