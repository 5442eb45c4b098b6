import http, { type ClientRequest, type IncomingMessage } from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import { parseJSONRPCMessage, SdkErrorCode, SdkHttpError } from "@modelcontextprotocol/client";
import type { JSONRPCMessage, Transport } from "@modelcontextprotocol/client";

const ACCEPTED = 202;

/**
 * The part of Streamable HTTP that the tool service uses: a POST for each message, answered in JSON. The SDK's own
 * transport goes through `fetch`, which costs more CPU and gives up on a reply after five minutes.
 */
export function toolTransport(url: URL, token: string | undefined): Transport {
  const { Agent, request: post } = url.protocol === "https:" ? https : http;
  // With a timeout, the agent drops an idle socket before the server says that it will.
  const agent = new Agent({ keepAlive: true, timeout: 60_000 });
  const unanswered = new Map<unknown, ClientRequest>();
  const headers: Record<string, string> = {
    accept: "application/json, text/event-stream",
    "content-type": "application/json",
    ...(token !== undefined && { authorization: `Bearer ${token}` }),
  };

  async function send(message: JSONRPCMessage): Promise<void> {
    // The service keeps no session, so all there is to cancel is the connection.
    if ("method" in message && message.method === "notifications/cancelled") {
      return void unanswered.get(message.params?.requestId)?.destroy();
    }
    const id = "id" in message ? message.id : undefined;
    const request = post(url, { method: "POST", agent, headers }).end(JSON.stringify(message));
    unanswered.set(id, request);
    try {
      const response = await new Promise<IncomingMessage>((resolve, reject) => {
        request.on("response", resolve).on("error", reject);
      });
      const body = await text(response);
      const { statusCode: status = 0 } = response;
      if (status === ACCEPTED) return;
      if (status !== 200) throw new SdkHttpError(SdkErrorCode.SendFailed, `HTTP ${status}: ${body}`, { status });
      transport.onmessage?.(parseJSONRPCMessage(JSON.parse(body)));
    } finally {
      unanswered.delete(id);
    }
  }

  const transport: Transport = {
    send,
    start: () => Promise.resolve(),
    setProtocolVersion: (version) => void (headers["mcp-protocol-version"] = version),
    close() {
      agent.destroy();
      transport.onclose?.();
      return Promise.resolve();
    },
  };
  return transport;
}
