import http, { type ClientRequest, type IncomingMessage } from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import {
  Client,
  parseJSONRPCMessage,
  ProtocolError,
  SdkError,
  SdkErrorCode,
  SdkHttpError,
  type JSONRPCMessage,
  type Transport,
} from "@modelcontextprotocol/client";
import { z } from "zod";
import { TaskError } from "../../../sdk/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import { CALL_META, CallReply, REPLY_META, type CallMeta } from "../../../shared/tools/index.ts";
import { VERSION } from "../../../shared/version.ts";
import { Outage } from "../outage.ts";

/** A short fault is ridden out in place. A longer one gives up the worker's slot. */
const RETRY_DELAYS_MS = [0, 50, 250];
const CONNECT_TIMEOUT_MS = 5_000;
const ACCEPTED = 202;

export interface ToolRequest {
  name: string;
  arguments: Record<string, unknown>;
  meta: CallMeta;
  /** How long to wait for a reply before the run gives up its lease, and another asks again. */
  timeoutMs: number;
  signal: AbortSignal;
}

export interface ToolClient {
  /**
   * Asks again under the same key whenever a reply is lost. It rejects with an `Outage` if that does not help, or if
   * the tool itself must be tried later, and with a `TaskError` if the call keeps killing the tool service.
   */
  call(request: ToolRequest): Promise<Exclude<CallReply, { status: "later" }>>;
  close(): Promise<void>;
}

export function createToolClient(url: string, token: string | undefined): ToolClient {
  let connecting: Promise<Client> | undefined;

  async function connect(): Promise<Client> {
    const client = new Client({ name: "taskfleet-worker", version: VERSION });
    await client
      .connect(toolTransport(new URL(url), token), { timeout: CONNECT_TIMEOUT_MS })
      .catch((error: unknown) => {
        connecting = undefined;
        throw error;
      });
    return client;
  }

  async function send({ name, arguments: given, meta, timeoutMs }: ToolRequest): Promise<CallReply> {
    try {
      // The service is stateless, so one handshake serves for every replica and every restart.
      const client = await (connecting ??= connect());
      const params = { name, arguments: given, _meta: { [CALL_META]: meta } };
      const result = await client.request({ method: "tools/call", params }, { timeout: timeoutMs });
      const reply = CallReply.parse(result._meta?.[REPLY_META]);
      return reply.status === "ok" ? { ...reply, output: result.structuredContent } : reply;
    } catch (error) {
      // The service may only be frozen. If this run asked again and that try failed, the agent would be told of a failure,
      // and the service could still wake and carry out the first request. So the run ends instead, which gives up its
      // lease, and the ledger refuses a commit under that lease.
      if (error instanceof SdkError && error.code === SdkErrorCode.RequestTimeout) {
        throw noResult(name, "the tool service did not answer in time");
      }
      if (error instanceof SdkHttpError && error.status === 413) {
        return { status: "error", code: "invalid_arguments", message: `The arguments for ${name} are too large` };
      }
      return { status: "later", message: faultOf(error) };
    }
  }

  return {
    async call(request) {
      let fault = "";
      for (const delayMs of [undefined, ...RETRY_DELAYS_MS]) {
        if (delayMs !== undefined) await sleep(delayMs, undefined, { signal: request.signal });
        const reply = await send(
          delayMs === undefined ? request : { ...request, meta: { ...request.meta, again: true } },
        );
        if (reply.status === "halt" && reply.code === "tool_crashed")
          throw new TaskError(reply.message, { code: reply.code });
        if (reply.status !== "later") return reply;
        const { code, message, retryAfterMs } = reply;
        if (code !== undefined) throw new Outage(message, { code, retryAfterMs });
        fault = message;
      }
      throw noResult(request.name, fault);
    },
    async close() {
      await connecting?.then((client) => client.close()).catch(() => {});
    },
  };
}

function noResult(tool: string, fault: string): Outage {
  return new Outage(`No result from ${tool} yet: ${fault}`, { code: "tool_service_unavailable" });
}

function faultOf(error: unknown): string {
  if (error instanceof z.ZodError) return "TASKFLEET_TOOLS_URL is not a Taskfleet tool service";
  if (error instanceof ProtocolError) return error.message;
  const cause = error instanceof Error && error.cause ? error.cause : error;
  return `the tool service did not answer (${messageOf(cause).slice(0, 200)})`;
}

/**
 * The part of Streamable HTTP that the tool service uses: a POST for each message, answered in JSON. The SDK's own
 * transport goes through `fetch`, which costs more CPU and gives up on a reply after five minutes.
 */
function toolTransport(url: URL, token: string | undefined): Transport {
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
