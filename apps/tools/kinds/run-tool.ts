import { ToolError, type Knowledge, type ToolContext } from "../../../sdk/index.ts";
import { derivedId, toJson } from "../../../shared/db/index.ts";
import { causeOf, describeIssues } from "../../../shared/errors.ts";
import { openKnowledge } from "../../../shared/knowledge/index.ts";
import { MAX_OUTPUT_BYTES, type AttemptEnd, type CallOutcome } from "../../../shared/tools/index.ts";
import { failed, UnusableResult, type Admitted, type Call, type Failed, type ToolHost } from "../call.ts";
import { logThrown, watchStrays } from "../strays.ts";
import type { ToolDatabase } from "./tool-database.ts";

/** Code that was left running has `late`, which is how it ends after all. */
export type ToolEnd = AttemptEnd & { late?: Promise<ToolEnd> };

export function timeoutOf(host: ToolHost, { tool }: Call): number {
  return tool.timeoutMs ?? host.timeoutMs;
}

/** Runs a tool's own code, for no longer than its time, and then closes `database`. */
export async function runTool(
  host: ToolHost,
  call: Call,
  admitted: Admitted,
  database: ToolDatabase,
): Promise<ToolEnd> {
  const { name } = call.tool;
  const { input, review } = admitted;
  const failure = (code: string, message: string): Failed => ({ ...failed(code, message), ...review });
  if (call.signal.aborted || call.place?.stands() === false)
    return { how: "put-off", outcome: { status: "later", message: "The call was cut off" } };

  const controller = new AbortController();
  let stop: (end: ToolEnd) => void;
  const stopped = new Promise<ToolEnd>((resolve) => {
    stop = (end) => {
      resolve(end);
      controller.abort();
    };
  });
  const uncaught = (error: unknown): Failed =>
    failure("tool_error", `${name} left an error that nothing caught: ${causeOf(error)}`);
  const strays = watchStrays(host, call, (error) => stop({ how: "threw", outcome: uncaught(error) }));

  async function run(): Promise<ToolEnd> {
    let outcome: CallOutcome;
    try {
      const context = contextOf(host, call, database, controller.signal);
      const returned = await strays.run(() => call.tool.run(input, context));
      outcome = strays.run(() => checkedOutput(call, returned));
    } catch (error) {
      if (!(error instanceof UnusableResult)) return thrown(error);
      outcome = failed("invalid_output", error.message);
    }
    // This rejects the statements that are still running, so one that nothing awaits becomes a stray error. From Node 24
    // on, that belongs to the code that rejects it, and not to the code that made the promise.
    void strays.run(() => database.close());
    const stray = await strays.end();
    return { how: "returned", outcome: stray ? uncaught(stray.error) : { ...outcome, ...review } };
  }

  function thrown(error: unknown): ToolEnd {
    if (!(error instanceof ToolError)) {
      if (!controller.signal.aborted) logThrown(host, call, error, "a tool threw");
      return { how: "threw", outcome: failure("tool_error", causeOf(error)) };
    }
    const { code, message, retry } = error;
    if (!retry) return { how: "failed", outcome: failure(code, message) };
    const afterMs = retry === true || !Number.isFinite(retry.afterMs) ? undefined : Math.max(0, retry.afterMs);
    return { how: "put-off", outcome: { status: "later", code, message, retryAfterMs: afterMs } };
  }

  const late = run();
  call.place?.runs(late);
  setImmediate(database.connections.begun);
  const timeoutMs = timeoutOf(host, call);
  const stopClock = database.connections.clock.start(timeoutMs, () => {
    const stray = strays.first();
    const why = stray ? `, after an error that nothing caught: ${causeOf(stray.error)}` : "";
    stop({ how: "timeout", outcome: failure("timeout", `${name} did not finish within ${timeoutMs} ms${why}`), late });
  });
  const abort = (): void => stop({ how: "aborted", outcome: failure("aborted", causeOf(call.signal.reason)), late });
  call.signal.addEventListener("abort", abort);
  try {
    return await Promise.race([stopped, late]);
  } finally {
    stopClock();
    call.signal.removeEventListener("abort", abort);
    void strays.end();
    await database.close();
  }
}

function contextOf(host: ToolHost, call: Call, database: ToolDatabase, signal: AbortSignal): ToolContext {
  const { caller, scope, key } = call;
  const { db, cacheDb, connections } = database;
  return {
    ...caller,
    db,
    cacheDb,
    loginUrl: (user, password) => loginUrl(connections.databaseUrl, user, password),
    knowledge: knowledgeOf(host, call, database),
    http: host.http,
    signal,
    idempotencyKey: derivedId(scope, key),
  };
}

function knowledgeOf({ embeddings }: ToolHost, { caller, tool }: Call, { db, fleetDb }: ToolDatabase): Knowledge {
  const { tenant } = caller;
  const outside = openKnowledge({ db: fleetDb, tenant }, embeddings);
  if (tool.database) {
    const refusal = `A tool with a database can add to the knowledge only if it is "external", since that is the fleet's`;
    return tool.kind === "external" ? outside : { ...outside, add: () => Promise.reject(new Error(refusal)) };
  }
  const inside = openKnowledge({ db, tenant }, embeddings);
  // A search stores the vectors that are missing, which a read may do as it may fill any cache.
  return tool.kind === "read" ? { ...inside, search: (...query) => outside.search(...query) } : inside;
}

export function checkedOutput({ tool }: Call, returned: unknown): CallOutcome {
  const unusable = (why: string): Failed => failed("invalid_output", `${tool.name} ${why}`);
  try {
    const { data, error } = tool.output.safeParse(returned);
    if (error) return unusable(`broke its output schema: ${describeIssues(error)}`);
    const json = toJson(data);
    if (!json.startsWith("{")) return unusable("returned something that is not a JSON object");
    if (Buffer.byteLength(json) > MAX_OUTPUT_BYTES) return unusable(`returned more than ${MAX_OUTPUT_BYTES} bytes`);
    return { status: "ok", output: JSON.parse(json) };
  } catch (error) {
    return unusable(`returned something that cannot be checked and stored as JSON: ${causeOf(error)}`);
  }
}

/** The same database and options, for another login. */
export function loginUrl(databaseUrl: string, user: string, password: string): string {
  const url = new URL(databaseUrl);
  // With no database named, Postgres takes the one named after the user.
  if (url.pathname.length <= 1) url.pathname = `/${url.searchParams.get("user") ?? url.username}`;
  url.username = "";
  url.password = "";
  // As parameters, because the URL of a Unix socket has no host to put them before.
  url.searchParams.set("user", user);
  url.searchParams.set("password", password);
  return url.href;
}
