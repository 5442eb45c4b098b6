import {
  ProtocolError,
  ProtocolErrorCode,
  SdkError,
  SdkErrorCode,
  SdkHttpError,
  type CallToolRequest,
  type CallToolResult,
  type Tool,
} from "@modelcontextprotocol/client";
import { ToolError } from "../../../sdk/index.ts";
import type { McpServerOptions } from "../../../sdk/mcp-server.ts";
import { messageOf, NEVER_CONNECTED, rootCause } from "../../../shared/errors.ts";
import type { Log } from "../../../shared/log.ts";
import { longestTimerMs } from "../../../shared/settings/index.ts";
import { UnusableResult } from "../call.ts";
import { openSession, type Session } from "./session.ts";

/** So that a burst of calls does not start a broken command once each. */
const REST_MS = 500;
const LIST_MS = 30_000;
/** A listing is also the ping of an open session. Over HTTP it gets this long, or three times what the last one took. */
const PING_MS = 5_000;
const TURNED_AWAY = new Set([401, 403, 408, 429]);
/** A server that has restarted should answer an old session with 404. Many answer 400. */
const SESSION_FORGOTTEN = new Set([400, 404]);
/**
 * The official SDKs check a result after the tool has run, in the client and in the server, and only their words tell
 * that failure from a refusal of the arguments.
 */
const BAD_RESULT =
  /^(MCP error -\d+: )*(Output validation error|Invalid tools\/call result|Structured content does not match|Failed to validate structured content|Tool .* has an output schema but)/;

/** The call was sent, and the server gave no answer. */
export class NoReply extends Error {}

/** For a failure that a server or its client has put in these words. */
export function reportedFailure(reason: string, message: string): Error {
  return BAD_RESULT.test(reason) ? new UnusableResult(message) : new ToolError(message);
}

/** The call was never made, so it can be made later. */
export function unavailable(message: string): ToolError {
  return new ToolError(message, { code: "unavailable", retry: true });
}

/** A mounted server, over as many sessions as it takes. */
export interface Connection {
  readonly up: boolean;
  /** Connects if need be, and lists the tools. It never rejects: a failure is logged, and given to later calls. */
  refresh(): Promise<void>;
  /** Rejects with a `ToolError` only if the server refused the call or never got it. */
  call(params: CallToolRequest["params"], signal: AbortSignal): Promise<CallToolResult>;
  close(): Promise<void>;
}

export function connectTo(server: McpServerOptions, log: Log, listed: (tools: Tool[]) => Promise<void>): Connection {
  const closing = new AbortController();
  const subject = `The MCP server ${server.name}`;
  let session: Session | undefined;
  let refreshing: Promise<void> | undefined;
  let lastListMs = 0;
  let fault: { message: string; at: number } | undefined;

  async function connectAndList(): Promise<void> {
    const { signal } = closing;
    let current = session?.usable ? session : undefined;
    const isPing = current !== undefined && server.url !== undefined;
    const timeout = isPing ? Math.max(PING_MS, 3 * lastListMs) : LIST_MS;
    try {
      current ??= await openSession(server, log, signal);
      const options = { cacheMode: "refresh" as const, timeout, signal };
      const askedAt = performance.now();
      const { tools } = await current.use((client) => client.listTools(undefined, options));
      lastListMs = performance.now() - askedAt;
      await listed(tools);
      session = current;
      if (fault) log.info(`${subject} is back`);
      fault = undefined;
    } catch (error) {
      void current?.retire();
      const message = `${subject} is unavailable: ${reasonOf(error)}`;
      if (message !== fault?.message && !signal.aborted) log.warn(message);
      fault = { message, at: performance.now() };
    }
  }

  function refresh(): Promise<void> {
    if (fault && performance.now() - fault.at < REST_MS) return Promise.resolve();
    return (refreshing ??= connectAndList().finally(() => (refreshing = undefined)));
  }

  async function call(params: CallToolRequest["params"], signal: AbortSignal, again = false): Promise<CallToolResult> {
    const current = session;
    if (!current?.usable) throw unavailable(fault?.message ?? `${subject} is not connected yet`);
    try {
      return await current.use((client) => client.callTool(params, { signal, timeout: longestTimerMs }));
    } catch (error) {
      // The connection may have gone silent, and the calls that follow should not each wait to find that out.
      if (signal.aborted && server.url !== undefined) void refresh();
      if (again || !(error instanceof SdkHttpError && SESSION_FORGOTTEN.has(error.status))) throw failure(error);
      void current.retire();
      await refresh();
      return call(params, signal, true);
    }
  }

  function failure(cause: unknown): Error {
    const status = cause instanceof SdkHttpError ? cause.status : undefined;
    const code: unknown = Reflect.get(Object(rootCause(cause)), "code");
    if (TURNED_AWAY.has(status ?? 0) || NEVER_CONNECTED.test(String(code))) {
      return unavailable(`${subject} is unavailable: ${reasonOf(cause)}`);
    }
    const reason = reasonOf(cause);
    const message = `${subject} failed the call: ${reason}`;
    if (cause instanceof SdkError && cause.code === SdkErrorCode.InvalidResult) return new UnusableResult(message);
    // An internal error is an exception in the server's tool, which may have acted before it.
    const threw = cause instanceof ProtocolError && cause.code === ProtocolErrorCode.InternalError.valueOf();
    if (threw && !BAD_RESULT.test(reason)) return new Error(message);
    if (cause instanceof ProtocolError || (status !== undefined && status < 500))
      return reportedFailure(reason, message);
    return new NoReply(`${subject} did not answer the call: ${reason}`);
  }

  return {
    get up() {
      return session?.usable ?? false;
    },
    refresh,
    call,
    async close() {
      closing.abort();
      await refreshing;
      await session?.retire();
    },
  };
}

function reasonOf(error: unknown): string {
  return error instanceof SdkHttpError ? `HTTP ${error.status}` : messageOf(rootCause(error)).slice(0, 500);
}
