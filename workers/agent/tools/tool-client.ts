import { setTimeout as sleep } from "node:timers/promises";
import { Client, ProtocolError, SdkHttpError } from "@modelcontextprotocol/client";
import { z } from "zod";
import { TaskError } from "../../../sdk/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import { longestTimerMs } from "../../../shared/settings/index.ts";
import {
  CALL_META,
  CallReply,
  REPLY_META,
  SILENCE_HEADER,
  type CallMeta,
  type LocalExchange,
} from "../../../shared/tools/index.ts";
import { VERSION } from "../../../shared/version.ts";
import { Outage } from "../outage.ts";
import { httpTransport, localTransport, Silence, SILENCE_MS } from "./tool-transport.ts";

/** A short fault is ridden out in place. A longer one gives up the worker's slot. */
const RETRY_DELAYS_MS = [0, 50, 250];
/** A tool that blocks its process, or a proxy that holds pings back, is silent each time. So a repeat waits longer. */
const MORE_PATIENCE = 4;
const MAX_SILENT_CALLS = 10_000;

export interface ToolRequest {
  name: string;
  arguments: Record<string, unknown>;
  meta: CallMeta;
  /** The longest that the service may ever be silent, before the run gives up its lease and another asks again. */
  timeoutMs: number;
  signal: AbortSignal;
}

/** The tool is at its limit, and the call has not begun. */
export interface Busy {
  status: "busy";
  since: number;
}

export type ToolReply = Exclude<CallReply, { status: "later" }> | Busy;

export type Review = NonNullable<Extract<CallReply, { status: "later" }>["proceed"]>;

/** The way to the gate and the ledger for an adopted tool, whose code the worker runs. */
export interface ToolGate {
  /** As `call`, but the reply may be leave to run the code. */
  ask(request: ToolRequest): Promise<ToolReply | { status: "proceed"; review: Review }>;
  /** Sends a report once. It never rejects. */
  tell(request: ToolRequest): Promise<CallReply>;
}

export interface ToolClient {
  /**
   * Asks again under the same key whenever a reply is lost. It rejects with an `Outage` if that does not help, or if
   * the tool itself must be tried later, and with a `TaskError` if the call keeps killing the tool service.
   */
  call(request: ToolRequest): Promise<ToolReply>;
  /** A replay has none, since `call` answers there for every tool, and none may run. */
  gate?: ToolGate;
  close(): Promise<void>;
}

/** `service` is its URL, or the way to one in this process. */
export function createToolClient(service: string | LocalExchange, token: string | undefined): ToolClient {
  let connecting: Promise<Client> | undefined;
  /** For each call that was given up as silent, how long its next try may be. */
  const patience = new Map<string, number>();

  async function connect(): Promise<Client> {
    const client = new Client({ name: "taskfleet-worker", version: VERSION });
    const transport = typeof service === "string" ? httpTransport(new URL(service), token) : localTransport(service);
    await client.connect(transport).catch((error: unknown) => {
      connecting = undefined;
      throw error;
    });
    return client;
  }

  function allowLonger(call: string, silenceMs: number): void {
    patience.set(call, silenceMs * MORE_PATIENCE);
    const [oldest = call] = patience.keys();
    if (patience.size > MAX_SILENT_CALLS) patience.delete(oldest);
  }

  async function send({ name, arguments: given, meta, timeoutMs }: ToolRequest): Promise<CallReply> {
    const call = `${meta.taskId}/${meta.key}`;
    const silenceMs = Math.min(patience.get(call) ?? SILENCE_MS, timeoutMs);
    try {
      // The service is stateless, so one handshake serves for every replica and every restart.
      const client = await (connecting ??= connect());
      const params = { name, arguments: given, _meta: { [CALL_META]: meta } };
      // The service keeps the call's time, since only it knows how long the call has waited for its turn.
      const options = { timeout: longestTimerMs, headers: { [SILENCE_HEADER]: String(silenceMs) } };
      const result = await client.request({ method: "tools/call", params }, options);
      const reply = CallReply.parse(result._meta?.[REPLY_META]);
      return reply.status === "ok" ? { ...reply, output: result.structuredContent } : reply;
    } catch (error) {
      // The service may only be frozen. If this run asked again and that try failed, the agent would be told of a failure,
      // and the service could still wake and carry out the first request. So the run ends instead, which gives up its
      // lease, and the ledger refuses a commit under that lease.
      if (error instanceof Silence) {
        allowLonger(call, silenceMs);
        throw noResult(name, "the tool service has gone silent");
      }
      if (error instanceof SdkHttpError && error.status === 413) {
        return { status: "error", code: "invalid_arguments", message: `The arguments for ${name} are too large` };
      }
      return { status: "later", message: faultOf(error) };
    }
  }

  const ask: ToolGate["ask"] = async (request) => {
    let fault = "";
    for (const delayMs of [undefined, ...RETRY_DELAYS_MS]) {
      if (delayMs !== undefined) await sleep(delayMs, undefined, { signal: request.signal });
      const reply = await send(
        delayMs === undefined ? request : { ...request, meta: { ...request.meta, again: true } },
      );
      if (reply.status === "halt" && reply.code === "tool_crashed")
        throw new TaskError(reply.message, { code: reply.code });
      if (reply.status !== "later") return reply;
      const { code, message, retryAfterMs, busyAt, proceed } = reply;
      if (proceed) return { status: "proceed", review: proceed };
      if (busyAt !== undefined) return { status: "busy", since: busyAt };
      if (code !== undefined) throw new Outage(message, { code, retryAfterMs });
      fault = message;
    }
    throw noResult(request.name, fault);
  };

  return {
    async call(request) {
      const reply = await ask(request);
      if (reply.status === "proceed") throw new Error(`The tool service took ${request.name} for an adopted tool`);
      return reply;
    },
    gate: {
      ask,
      tell: (request) => send(request).catch((error: unknown) => ({ status: "later", message: messageOf(error) })),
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
