import { once } from "node:events";
import { Writable } from "node:stream";
import { promisify } from "node:util";
import { A2A_VERSION_HEADER } from "@a2a-js/sdk";
import { UnauthenticatedUser } from "@a2a-js/sdk/server";
import { A2AService, grpcService, type UserBuilder } from "@a2a-js/sdk/server/grpc";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import { z } from "zod";
import { InexactNumberError } from "../../../sdk/client/exact-json.ts";
import { messageOf, Refusal, SetupError } from "../../../shared/errors.ts";
import { httpUrl, type Listener } from "../../../shared/http/index.ts";
import { bearerOf } from "../../../shared/keys/index.ts";
import { admit } from "../access/gate.ts";
import { checkDepth, MAX_BODY_BYTES_WITH_FILES } from "../http/body.ts";
import type { Services } from "../services.ts";
import { findAllowedAgent } from "../tasks/find.ts";
import { Call, protocolVersion } from "./call.ts";
import { toA2aError } from "./errors.ts";
import { createA2aHandler, ownUrl } from "./handler.ts";

/** Keeps a silent stream alive through proxies, and finds a client that has vanished. */
const PING_MS = 15_000;
const STALL_MS = 30_000;
/** From here on a number is written with an exponent, and is a quantity and not an id. */
const LARGEST_ID = 1e21;

const Routed = z.object({ request: z.looseObject({ tenant: z.string() }) });

/** The SDK shows the gRPC call only to the builder of its user, so the user carries the rest. */
class CallBearer extends UnauthenticatedUser {
  readonly call: Call;

  constructor(call: Call) {
    super();
    this.call = call;
  }
}

export async function listenGrpc(
  services: Services,
  port: number,
): Promise<Pick<Listener, "close"> & { port: number }> {
  const userBuilder: UserBuilder = async (grpcCall) => {
    const left = new AbortController();
    // It comes at the end of every call, and not only when the client cancels.
    grpcCall.once("cancelled", () => left.abort("closed"));
    const header = (name: string): string | undefined => grpcCall.metadata.get(name)[0]?.toString();
    try {
      const caller = await admit(services, bearerOf(header("authorization")), ["tasks", "user"]);
      const { request } = Routed.parse(grpcCall);
      checkDepth(request);
      checkDoubles(request, []);
      const call = new Call({
        caller,
        agent: await findAllowedAgent(services, caller, request.tenant || undefined),
        baseUrl: ownUrl(services),
        version: protocolVersion(header(A2A_VERSION_HEADER)),
        untilClosed: () => services.held.hold(caller, left),
        lastEventId: header("last-event-id"),
        traceparent: header("traceparent"),
        drained: () => drained(grpcCall, left),
      });
      return new CallBearer(call);
    } catch (error) {
      throw toA2aError(error, services.log);
    }
  };

  const server = new Server({
    "grpc.max_receive_message_length": MAX_BODY_BYTES_WITH_FILES,
    "grpc.keepalive_time_ms": PING_MS,
  });
  const service = grpcService({
    requestHandler: createA2aHandler(services),
    userBuilder,
    contextBuilder({ user }) {
      if (user instanceof CallBearer) return user.call;
      throw new Error("The gRPC binding was given another user than the one that it built");
    },
  });
  server.addService(A2AService, service);

  const address = httpUrl(services.settings.host, port).replace("http://", "");
  const bind = promisify(server.bindAsync.bind(server));
  const boundPort = await bind(address, ServerCredentials.createInsecure()).catch((cause: unknown) => {
    const message = `Cannot serve gRPC on ${address} (${messageOf(cause)}): set TASKFLEET_GRPC_PORT to a free port`;
    throw new SetupError(message, { cause });
  });
  return {
    port: boundPort,
    async close(graceMs) {
      const cut = setTimeout(() => server.forceShutdown(), graceMs);
      await new Promise((resolve) => server.tryShutdown(resolve));
      clearTimeout(cut);
    },
  };
}

/** Protobuf carries data's numbers as doubles, so a long id was rounded before it was sent, and only its size shows it. */
function checkDoubles(value: unknown, path: string[]): void {
  if (typeof value === "number") {
    const size = Math.abs(value);
    if (size <= Number.MAX_SAFE_INTEGER || (size >= LARGEST_ID && Number.isFinite(size))) return;
    throw new Refusal("invalid_request", new InexactNumberError(String(value), path).message);
  }
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return;
  for (const [key, member] of Object.entries(value)) checkDoubles(member, [...path, key]);
}

/** The SDK writes without looking at backpressure. A client that takes nothing for too long has left. */
async function drained(call: unknown, left: AbortController): Promise<void> {
  if (!(call instanceof Writable) || !call.writableNeedDrain) return;
  const drop = setTimeout(() => left.abort("stalled"), STALL_MS);
  await once(call, "drain", { signal: left.signal }).catch(() => left.abort("closed"));
  clearTimeout(drop);
}
