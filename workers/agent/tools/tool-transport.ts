import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import {
  parseJSONRPCMessage,
  SdkErrorCode,
  SdkHttpError,
  type JSONRPCMessage,
  type Transport,
  type TransportSendOptions,
} from "@modelcontextprotocol/client";
import { countdown } from "../../../shared/countdown.ts";
import { SILENCE_HEADER, type LocalExchange } from "../../../shared/tools/index.ts";

/** For a message whose own `SILENCE_HEADER` does not say. */
export const SILENCE_MS = 5_000;
const ACCEPTED = 202;
/** All of an event stream but its last event's data. */
const PINGS = /^:[^]*?\ndata: /;

/** Neither a reply nor a ping came. The request may have arrived, and may still be carried out. */
export class Silence extends Error {}

/**
 * The part of Streamable HTTP that the tool service uses: a POST for each message, answered in JSON, or if that is slow
 * by pings and one event. The SDK's own transport goes through `fetch`, which costs more CPU and hides the pings.
 */
export function httpTransport(url: URL, token: string | undefined): Transport {
  const { Agent, request: post } = url.protocol === "https:" ? https : http;
  // With a timeout, the agent drops an idle socket before the server says that it will.
  const agent = new Agent({ keepAlive: true, timeout: 60_000 });
  const common: Record<string, string> = {
    accept: "application/json, text/event-stream",
    "content-type": "application/json",
    [SILENCE_HEADER]: String(SILENCE_MS),
    ...(token !== undefined && { authorization: `Bearer ${token}` }),
  };

  async function send(message: JSONRPCMessage, options?: TransportSendOptions): Promise<void> {
    const headers = { ...common, ...options?.headers };
    const request = post(url, { method: "POST", agent, headers }).end(JSON.stringify(message));
    let silence: Silence | undefined;
    const limit = countdown(Number(headers[SILENCE_HEADER]), () => {
      request.destroy((silence = new Silence("The tool service has gone silent")));
      // The idle connections went the same way, and each would cost another run its lease.
      for (const socket of Object.values(agent.freeSockets).flat()) socket?.destroy();
    });
    try {
      const response = await new Promise<IncomingMessage>((resolve, reject) => {
        request.on("response", resolve).on("error", reject);
      });
      let body = "";
      for await (const chunk of response.setEncoding("utf8")) {
        limit.restart();
        body += String(chunk);
      }
      receive(transport, { status: response.statusCode ?? 0, body: body.replace(PINGS, "") });
    } catch (error) {
      throw silence ?? error;
    } finally {
      limit.stop();
    }
  }

  const transport: Transport = {
    send,
    start: () => Promise.resolve(),
    setProtocolVersion: (version) => void (common["mcp-protocol-version"] = version),
    close() {
      agent.destroy();
      transport.onclose?.();
      return Promise.resolve();
    },
  };
  return transport;
}

/** To a tool service in this process. Messages still go as text, so neither side can tell it from HTTP. */
export function localTransport(exchange: LocalExchange): Transport {
  const transport: Transport = {
    send: async (message) => receive(transport, await exchange(JSON.stringify(message))),
    start: () => Promise.resolve(),
    close: () => Promise.resolve(transport.onclose?.()),
  };
  return transport;
}

function receive(transport: Transport, { status, body }: { status: number; body: string }): void {
  if (status === ACCEPTED) return;
  if (status !== 200) throw new SdkHttpError(SdkErrorCode.SendFailed, `HTTP ${status}: ${body}`, { status });
  transport.onmessage?.(parseJSONRPCMessage(JSON.parse(body)));
}
