import * as A2A from "@a2a-js/sdk";
import { A2AService } from "@a2a-js/sdk/server/grpc";
import { Client, credentials, Metadata, status as grpcStatus, type ServiceError } from "@grpc/grpc-js";
import { bearer } from "./keyed-fleet.ts";
import type { A2aMethod, Row, Things } from "./route-table.ts";

export interface Reply {
  /** On gRPC and JSON-RPC, the HTTP status that means the same. */
  status: number;
  text: string;
}

/** One way to reach a role. */
export interface Probe extends Pick<Row, "may" | "owned"> {
  name: string;
  /** The role's route that it goes through. */
  route?: string;
  send: (credential: string | undefined, things: Things) => Promise<Reply>;
}

const TASK_NOT_FOUND = '"code":-32001';

export function httpProbe(role: string, url: string, route: string, row: Row, headers: object = {}): Probe {
  const [method = "", pattern = ""] = route.split(" ");
  return {
    ...row,
    name: `${role} ${route}`,
    route: `${role} ${route}`,
    async send(credential, things) {
      const response = await fetch(url + (row.path?.(things) ?? pattern), {
        method,
        body: method === "GET" || !row.body ? undefined : JSON.stringify(row.body(things)),
        headers: {
          "content-type": "application/json",
          accept: "application/json, text/event-stream",
          ...headers,
          ...bearer(credential),
        },
      });
      const text = await readUpToFirstEvent(response);
      const isRpcError = response.ok && /^{"jsonrpc":"2.0","id":1,"error"/.test(text);
      return { status: isRpcError ? (text.includes(TASK_NOT_FOUND) ? 404 : 409) : response.status, text };
    },
  };
}

async function readUpToFirstEvent(response: Response): Promise<string> {
  if (response.headers.get("content-type") !== "text/event-stream") return response.text();
  let text = "";
  for await (const chunk of response.body!.pipeThrough(new TextDecoderStream())) {
    text += chunk;
    if (text.includes("data:")) break;
  }
  return text;
}

/** These A2A methods of the agent `router`, on every binding and version. */
export function a2aProbes(url: string, grpc: Client, methods: Record<string, A2aMethod>): Probe[] {
  return Object.entries(methods).flatMap(([method, { params, rest, restPath, legacy, owned, may }]) => {
    const row = { may: may ?? ["tasks" as const, "user" as const], owned };
    const overHttp = (route: string, how: string, request: Partial<Row>, version = "1.0"): Probe => ({
      ...httpProbe("gateway", url, route, { ...row, ...request }, { "A2A-Version": version }),
      name: `${method} by ${how}`,
    });
    const rpc = (end: string, name: string, paramsOf: typeof params, version: string): Probe => {
      const body = (things: Things) => ({ jsonrpc: "2.0", id: 1, method: name, params: paramsOf(things) });
      const request = { path: () => `/a2a/router${end}`, body };
      return overHttp(`POST /a2a/:agent${end}`, `JSON-RPC ${version}${end}`, request, version);
    };
    // A2A's own `tenant` only routes, so naming the owner there must open nothing.
    const restProbes = rest.flatMap((route) =>
      ["", "/:tenant"].map((part) => {
        const full = route.replace(" ", ` /a2a/:agent${part}`);
        const path = (things: Things) => `/a2a/router${part && "/owner"}${restPath(things)}`;
        return overHttp(full, full, { path, body: params });
      }),
    );
    return [
      rpc("", method, params, "1.0"),
      rpc("/", method, params, "1.0"),
      ...(legacy ? [rpc("", legacy.method, legacy.params, "0.3")] : []),
      ...restProbes,
      { ...row, name: `${method} by gRPC`, send: (key, things) => callGrpc(grpc, method, params(things), key) },
    ];
  });
}

export async function grpcClient(gatewayUrl: string): Promise<Client> {
  const card = (await (await fetch(`${gatewayUrl}/agent-card`)).json()) as A2A.AgentCard;
  const { url } = card.supportedInterfaces.find(({ protocolBinding }) => protocolBinding === "GRPC")!;
  return new Client(url, credentials.createInsecure());
}

export const grpcMethods = new Map(Object.values(A2AService).map((method) => [method.path.split("/")[2]!, method]));

const HTTP_STATUS: Record<number, number> = {
  [grpcStatus.UNAUTHENTICATED]: 401,
  [grpcStatus.PERMISSION_DENIED]: 403,
  [grpcStatus.NOT_FOUND]: 404,
  [grpcStatus.FAILED_PRECONDITION]: 409,
  [grpcStatus.RESOURCE_EXHAUSTED]: 429,
};

const REQUEST_TYPES: Record<string, string> = {
  SendStreamingMessage: "SendMessageRequest",
  CreateTaskPushNotificationConfig: "TaskPushNotificationConfig",
};

/** Resolves with the call's first message. */
export function callGrpc(client: Client, name: string, params: object, key: string | undefined): Promise<Reply> {
  const { path, requestSerialize, responseDeserialize } = grpcMethods.get(name)!;
  const types = A2A as unknown as Record<string, { fromJSON(json: object): never }>;
  const request = types[REQUEST_TYPES[name] ?? `${name}Request`]!.fromJSON(params);
  const metadata = Metadata.fromHttp2Headers({ "a2a-version": "1.0", ...bearer(key) });
  return new Promise((resolve) => {
    // On the wire, a unary reply is a stream of one.
    const call = client.makeServerStreamRequest<never, unknown>(
      path,
      requestSerialize,
      responseDeserialize,
      request,
      metadata,
    );
    call.on("error", ({ code, details }: ServiceError) => resolve({ status: HTTP_STATUS[code] ?? 500, text: details }));
    call.once("data", (message) => {
      resolve({ status: 200, text: JSON.stringify(message) });
      call.cancel();
    });
  });
}
