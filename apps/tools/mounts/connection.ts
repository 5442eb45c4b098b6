import { ProtocolError, SdkError, SdkErrorCode, SdkHttpError } from "@modelcontextprotocol/client";
import type { CallToolRequest, CallToolResult, Tool } from "@modelcontextprotocol/client";
import { ToolError } from "../../../sdk/index.ts";
import type { McpServerOptions } from "../../../sdk/mcp-server.ts";
import { messageOf, rootCause } from "../../../shared/describe-error.ts";
import { longestTimerMs } from "../../../shared/settings/setting-kinds.ts";
import type { Log } from "../../../shared/telemetry/log.ts";
import { NoReply } from "../call.ts";
import { openSession, type Session } from "./session.ts";

/** So that a burst of calls does not start a broken command once each. */
const REST_MS = 500;
const LIST_MS = 30_000;
const NEVER_CONNECTED = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|EHOSTUNREACH|ENETUNREACH|UND_ERR_CONNECT_TIMEOUT)$/;
const TURNED_AWAY = new Set([401, 403, 408, 429]);
/** A server that has restarted should answer an old session with 404. Many answer 400. */
const SESSION_FORGOTTEN = new Set([400, 404]);

/** A mounted server, over as many sessions as it takes. */
export interface Connection {
  readonly up: boolean;
  /** Connects if need be, and lists the tools. It never rejects: a failure is logged, and given to later calls. */
  refresh(): Promise<void>;
  /** Rejects with `ToolError` if the server refused the call, and with `NoReply` if it did not answer. */
  call(params: CallToolRequest["params"], signal: AbortSignal): Promise<CallToolResult>;
  close(): Promise<void>;
}

export function connectTo(server: McpServerOptions, log: Log, listed: (tools: Tool[]) => Promise<void>): Connection {
  const closing = new AbortController();
  const subject = `The MCP server ${server.name}`;
  let session: Session | undefined;
  let refreshing: Promise<void> | undefined;
  let fault: { message: string; at: number } | undefined;

  async function connectAndList(): Promise<void> {
    const { signal } = closing;
    let current = session?.usable ? session : undefined;
    try {
      current ??= await openSession(server, log, signal);
      const options = { cacheMode: "refresh" as const, timeout: LIST_MS, signal };
      await listed((await current.use((client) => client.listTools(undefined, options))).tools);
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
    if (!current?.usable) throw new NoReply(fault?.message ?? `${subject} is not connected yet`, { sent: false });
    try {
      return await current.use((client) => client.callTool(params, { signal, timeout: longestTimerMs }));
    } catch (error) {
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
      return new NoReply(`${subject} is unavailable: ${reasonOf(cause)}`, { sent: false });
    }
    const unreadable = cause instanceof SdkError && cause.code === SdkErrorCode.InvalidResult;
    if (cause instanceof ProtocolError || unreadable || (status !== undefined && status < 500)) {
      return new ToolError(`${subject} failed the call: ${reasonOf(cause)}`, { cause });
    }
    return new NoReply(`${subject} did not answer the call: ${reasonOf(cause)}`, { sent: true });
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
