import { isLegacyJsonRpcMethod, isV1JsonRpcMethod } from "@a2a-js/sdk/compat/v0_3";
import { LegacyJsonRpcTransportHandler } from "@a2a-js/sdk/compat/v0_3/server";
import { A2A_ERROR_CODE, toJsonRpcError, VersionNotSupportedError, type A2AError } from "@a2a-js/sdk/errors";
import { JsonRpcTransportHandler, type A2ARequestHandler } from "@a2a-js/sdk/server";
import type { Handler } from "hono";
import { z } from "zod";
import { describeIssues, Refusal } from "../../../shared/errors.ts";
import type { Env } from "../http/request.ts";
import type { Services } from "../services.ts";
import { httpErrorOf, toA2aError } from "./errors.ts";
import { malformed, openCall, readA2aBody, respond, type RpcReply } from "./over-http.ts";

const Id = z.union([z.string(), z.int()]).nullish();
const Envelope = z.object({
  jsonrpc: z.literal("2.0"),
  id: Id,
  method: z.string().min(1),
  params: z.unknown().optional(),
});
type Envelope = z.infer<typeof Envelope>;

/** JSON-RPC, in versions 1.0 and 0.3. */
export function jsonRpcBinding(services: Services, handler: A2ARequestHandler): Handler<Env, string> {
  const current = new JsonRpcTransportHandler(handler);
  const legacy = new LegacyJsonRpcTransportHandler(handler);

  return async (c) => {
    const call = await openCall(c, services);
    const { version } = call.facts;
    const isLegacy = version === "0.3";
    let body: unknown;
    const errorReply = (error: A2AError): object => ({
      jsonrpc: "2.0",
      id: z.object({ id: Id }).safeParse(body).data?.id ?? null,
      error: isLegacy ? LegacyJsonRpcTransportHandler.mapToLegacyJSONRPCError(error) : toJsonRpcError(error),
    });
    try {
      body = await readA2aBody(c);
      const request = readEnvelope(body, version);
      const reply = request.method === "message/stream" ? markFinal : (same: RpcReply) => same;
      return await respond(c, services, call, {
        transport: isLegacy ? legacy : current,
        request: { ...request, params: isLegacy ? blockByDefault(request.params) : request.params },
        wording: { contentType: "application/json", reply, error: errorReply },
      });
    } catch (thrown) {
      // A body that was refused for what it holds is still JSON, and has an id to answer under.
      if (thrown instanceof Refusal) body ??= await c.req.json<unknown>();
      const error = toA2aError(thrown, services.log);
      const http = httpErrorOf(error);
      return c.json(errorReply(error), http?.status ?? 200, http?.headers);
    }
  };
}

function readEnvelope(body: unknown, version: string): Envelope {
  const { data, error } = Envelope.safeParse(body);
  if (error) throw malformed(A2A_ERROR_CODE.INVALID_REQUEST, `Not a JSON-RPC request: ${describeIssues(error)}`);
  const { method, id = null, params = {} } = data;
  if (version !== "1.0" && version !== "0.3") {
    throw new VersionNotSupportedError(`A2A ${version} is not served here: the versions are 1.0 and 0.3`);
  }
  if (version === "0.3" && isV1JsonRpcMethod(method)) {
    throw new VersionNotSupportedError(`${method} is a method of A2A 1.0: send the header "A2A-Version: 1.0"`);
  }
  if (version === "1.0" && isLegacyJsonRpcMethod(method)) {
    throw malformed(A2A_ERROR_CODE.METHOD_NOT_FOUND, `${method} is a method of A2A 0.3, and this request is for 1.0`);
  }
  return { ...data, id, params };
}

const Configured = z.looseObject({ configuration: z.looseObject({}) });

/** The SDK blocks when a 0.3 send has no configuration, but not when it has one that only sets something else. */
function blockByDefault(params: unknown): unknown {
  const { data } = Configured.safeParse(params);
  return data
    ? { ...data, configuration: { ...data.configuration, blocking: data.configuration.blocking ?? true } }
    : params;
}

const Asking = z.looseObject({ final: z.boolean(), status: z.looseObject({ state: z.literal("input-required") }) });

/** A send's stream ends at a question, and 0.3 wants the last update marked. The SDK marks only a task's end. */
function markFinal(reply: RpcReply): RpcReply {
  const { data } = Asking.safeParse(reply.result);
  return data ? { ...reply, result: { ...data, final: true } } : reply;
}
