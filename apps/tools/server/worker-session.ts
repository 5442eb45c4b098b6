import { AsyncResource } from "node:async_hooks";
import type { JSONRPCMessage, Server, Transport } from "@modelcontextprotocol/server";

/** Gives a message to the server, and resolves with its reply, or at once with nothing if it is a notification. */
export type WorkerSession = (message: JSONRPCMessage) => Promise<JSONRPCMessage | undefined>;

/**
 * One MCP server for the calls of every worker, where any other client gets a new one for each request. Each call says
 * in its `_meta` whose it is, so they share nothing but the server's setup, which costs more than a short call does.
 */
export async function openWorkerSession(server: Server): Promise<WorkerSession> {
  const waiting = new Map<unknown, (reply: JSONRPCMessage) => void>();
  let lastId = 0;
  const transport: Transport = {
    start: () => Promise.resolve(),
    close: () => Promise.resolve(),
    send(reply) {
      if ("id" in reply) waiting.get(reply.id)?.(reply);
      return Promise.resolve();
    },
  };
  await server.connect(transport);

  // A worker in this process calls from inside a run. The tool must not inherit that run's async context.
  return AsyncResource.bind(async (message: JSONRPCMessage) => {
    if (!("method" in message && "id" in message)) return undefined;
    // Each worker numbers its requests from the start.
    const id = ++lastId;
    const reply = await new Promise<JSONRPCMessage>((resolve) => {
      waiting.set(id, resolve);
      transport.onmessage?.({ ...message, id });
    });
    waiting.delete(id);
    return { ...reply, id: message.id };
  });
}
