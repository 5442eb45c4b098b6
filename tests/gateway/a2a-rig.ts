import { randomUUID } from "node:crypto";
import { SendMessageRequest, StreamResponse, Task } from "@a2a-js/sdk";
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";
import { LegacyJsonRpcTransport } from "@a2a-js/sdk/compat/v0_3/client";
import { http } from "./rig.ts";

export const bindings = ["JSONRPC", "HTTP+JSON", "GRPC", "0.3"] as const;

/** The official client, on one binding. Its requests and replies are given as 1.0's JSON, which is easier to read. */
export async function officialClient(
  gatewayUrl: string,
  agent: string,
  binding: (typeof bindings)[number] = "JSONRPC",
) {
  const url = `${gatewayUrl}/a2a/${agent}`;
  const factories = {
    JSONRPC: new JsonRpcTransportFactory(),
    "HTTP+JSON": new RestTransportFactory(),
    GRPC: new GrpcTransportFactory(),
    "0.3": { protocolName: "JSONRPC", create: async () => new LegacyJsonRpcTransport({ endpoint: url }) },
  };
  const client = await new ClientFactory({ transports: [factories[binding]] }).createFromUrl(`${url}/`);
  const json = (task: Task) => Task.toJSON(task) as Json;
  const follow = (items: AsyncIterable<StreamResponse>) => {
    const seen: Json[] = [];
    const ended = (async () => {
      for await (const item of items) seen.push(StreamResponse.toJSON(item));
      return seen;
    })();
    return { seen, ended };
  };
  return {
    client,
    send: async (request: object) => json((await client.sendMessage(SendMessageRequest.fromJSON(request))) as Task),
    stream: (request: object, signal?: AbortSignal) =>
      follow(client.sendMessageStream(SendMessageRequest.fromJSON(request), { signal })),
    subscribe: (id: string) => follow(client.resubscribeTask({ id, tenant: "" })),
    get: async (id: string, historyLength?: number) => json(await client.getTask({ id, tenant: "", historyLength })),
    cancel: async (id: string) => json(await client.cancelTask({ id, tenant: "", metadata: undefined })),
  };
}

type Json = ReturnType<typeof JSON.parse>;

/** A send's parameters. */
export function says(text: string, fields: object = {}, configuration?: object) {
  return { message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], ...fields }, configuration };
}

export const V1 = { "A2A-Version": "1.0", "Content-Type": "application/json" };

export async function rpc(url: string, method: string, params: unknown, headers: Record<string, string> = V1) {
  return (await http(url, { jsonrpc: "2.0", id: 7, method, params }, headers)).body;
}

/** The answer that a client puts together from a stream. */
export function joinedAnswer(items: Json[]): string {
  let answer = "";
  for (const { task, artifactUpdate } of items) {
    const artifact = (task?.artifacts ?? [artifactUpdate?.artifact]).find(
      (each: Json) => each?.artifactId === "answer",
    );
    if (artifact) answer = (artifactUpdate?.append ? answer : "") + artifact.parts[0].text;
  }
  return answer;
}

/** The states that a stream tells of, without A2A's prefix. */
export function statesOf(items: Json[]): string[] {
  return items.flatMap((item) => (item.task ?? item.statusUpdate)?.status.state.replace("TASK_STATE_", "") ?? []);
}
