import { ToolError, type Database, type ToolContext } from "../../sdk/index.ts";
import { derivedId } from "../../shared/db/derived-id.ts";
import { toJson } from "../../shared/db/json.ts";
import { describeIssues, messageOf } from "../../shared/describe-error.ts";
import { openKnowledge } from "../../shared/knowledge/knowledge.ts";
import type { CallOutcome } from "../../shared/tools/call-protocol.ts";
import { failed, NoReply, type Call, type ToolHost } from "./call.ts";
import { loginUrl } from "./login-url.ts";

const MAX_OUTPUT_BYTES = 1024 * 1024;

/** A call that may run: its parsed input, and what a person did to it. */
export interface Admitted {
  input: Record<string, unknown>;
  review: Pick<CallOutcome, "editedArguments" | "comment">;
}

/** `timeout` and `aborted` mean that the tool was left running, with its signal aborted. */
export type ToolEnd = CallOutcome | NoReply | "timeout" | "aborted";

export function timeoutOf(host: ToolHost, { tool }: Call): number {
  return tool.timeoutMs ?? host.timeoutMs;
}

export function timedOut(host: ToolHost, call: Call): CallOutcome {
  return failed("timeout", `${call.tool.name} did not finish within ${timeoutOf(host, call)} ms`);
}

/** Runs a tool's own code, for no longer than its time. */
export async function runTool(
  host: ToolHost,
  call: Call,
  { input, review }: Admitted,
  database: (signal: AbortSignal) => Database,
): Promise<ToolEnd> {
  if (call.signal.aborted) return "aborted";
  const controller = new AbortController();
  const { signal } = controller;
  let stop: (why: "timeout" | "aborted") => void;
  const stopped = new Promise<ToolEnd>((resolve) => {
    stop = (why) => {
      resolve(why);
      controller.abort();
    };
  });
  const abort = (): void => stop("aborted");
  const timer = setTimeout(() => stop("timeout"), timeoutOf(host, call));
  call.signal.addEventListener("abort", abort);

  const run = async (): Promise<CallOutcome | NoReply> => {
    try {
      const context = contextOf(host, call, database(signal), signal);
      return { ...checkedOutput(call, await call.tool.run(input, context)), ...review };
    } catch (error) {
      if (error instanceof NoReply) return error;
      const expected = error instanceof ToolError || signal.aborted;
      if (!expected)
        host.log.warn(
          { err: error, tool: call.tool.name, traceId: call.run?.traceId, taskId: call.caller.taskId },
          "a tool threw",
        );
      return { ...failed(error instanceof ToolError ? error.code : "tool_error", messageOf(error)), ...review };
    }
  };
  try {
    return await Promise.race([stopped, run()]);
  } finally {
    clearTimeout(timer);
    call.signal.removeEventListener("abort", abort);
  }
}

function contextOf(host: ToolHost, { caller, scope, key }: Call, db: Database, signal: AbortSignal): ToolContext {
  return {
    ...caller,
    db,
    loginUrl: (user, password) => loginUrl(host.databaseUrl, user, password),
    knowledge: openKnowledge({ db, tenant: caller.tenant }, host.embeddings),
    http: host.http,
    signal,
    idempotencyKey: derivedId(scope, key),
  };
}

export function checkedOutput({ tool }: Call, returned: unknown): CallOutcome {
  const { data, error } = tool.output.safeParse(returned);
  if (error) return failed("invalid_output", `${tool.name} broke its output schema: ${describeIssues(error)}`);
  const json = toJson(data);
  if (Buffer.byteLength(json) > MAX_OUTPUT_BYTES) {
    return failed("invalid_output", `${tool.name} returned more than ${MAX_OUTPUT_BYTES} bytes`);
  }
  return { status: "ok", output: JSON.parse(json) };
}
