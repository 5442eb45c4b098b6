import type { ToolInfo } from "../../sdk/client/schemas.ts";
import type { Tool } from "../../sdk/index.ts";
import { describeTool } from "../../shared/agents/describe.ts";
import type { FleetConfig } from "../../shared/agents/fleet-config.ts";
import { createPool, createToolPool, isDatabaseOutage, type Queryable } from "../../shared/db/postgres.ts";
import { isTooDeep, TOO_DEEP } from "../../shared/json-depth.ts";
import { createGuardedClient } from "../../shared/outbound/guarded-client.ts";
import { onInterrupted } from "../../shared/queue/bus.ts";
import type { Settings } from "../../shared/settings/settings.ts";
import { catchStrays } from "../../shared/strays.ts";
import type { Log } from "../../shared/telemetry/log.ts";
import type { Telemetry } from "../../shared/telemetry/telemetry.ts";
import type { CallMeta, CallReply } from "../../shared/tools/call-protocol.ts";
import { isMounted } from "../../shared/tools/mounted.ts";
import { failed, type ToolHost } from "./call.ts";
import { createCrashGuard } from "./crash-guard.ts";
import { callDirectly } from "./direct-calls.ts";
import { mountServers } from "./mounts/mounts.ts";
import { reportCall } from "./report-call.ts";
import { callForTask, TASK_ENDED } from "./task-calls.ts";

const LEDGER_CONNECTIONS = 4;
const TOOL_CONNECTIONS = 16;

export interface ServedTool extends ToolInfo {
  idempotent: boolean;
  mounted: boolean;
}

/** Who has come to the tool service. */
export interface ToolClient {
  tenant: string;
  /** Only a worker may speak for a task, whose row then names the tenant. */
  isWorker: boolean;
  mayCall(tool: string): boolean;
  /** The request's `Idempotency-Key`, which names a direct call. */
  idempotencyKey?: string;
}

/** The config's tools, behind whichever transport. */
export interface Toolbox {
  /** A mounted tool's entry follows what its server lists. */
  readonly tools: ServedTool[];
  /** With `meta`, for a task; without, for an MCP client. */
  call(client: ToolClient, name: string, given: Record<string, unknown>, meta?: CallMeta): Promise<CallReply>;
  db: Queryable;
  /** Whether Postgres answers. */
  ready(): Promise<boolean>;
  /** Gives the calls in flight `graceMs` to end, whether or not their callers still wait, and aborts the rest. */
  close(graceMs: number): Promise<void>;
}

export async function openToolbox(
  settings: Settings,
  config: FleetConfig,
  log: Log,
  telemetry?: Telemetry,
): Promise<Toolbox> {
  const { databaseUrl, embeddings, leaseMs, timezone } = settings;
  const db = createPool(databaseUrl, log, LEDGER_CONNECTIONS);
  const toolDb = createToolPool(databaseUrl, log, TOOL_CONNECTIONS);
  const http = createGuardedClient(settings.allowHosts);
  const crashGuard = createCrashGuard(db, leaseMs);
  const timeoutMs = settings.toolTimeoutMs;
  const host: ToolHost = { db, toolDb, crashGuard, databaseUrl, embeddings, http, log, leaseMs, timeoutMs };
  const tools = new Map(config.tools.map((tool) => [tool.name, tool]));
  let served = config.tools.map(servedAs);
  const mounts = await mountServers(host, config.tools.filter(isMounted), (changed) => {
    for (const tool of changed) tools.set(tool.name, tool);
    served = Array.from(tools.values(), servedAs);
  });
  const inFlight = new Set<{ taskId?: string; controller: AbortController; reply: Promise<CallReply> }>();
  const stopListening = onInterrupted(settings.redisUrl, log, (ended) => {
    for (const { taskId, controller } of inFlight) if (taskId === ended) controller.abort(TASK_ENDED);
  });
  const stopCatching = catchStrays(log);

  return {
    db,

    get tools() {
      return served;
    },

    async call(client, name, given, meta) {
      if (!meta && isTooDeep(given)) return failed("invalid_arguments", TOO_DEEP);
      await mounts.reach(name);
      const tool = client.mayCall(name) ? tools.get(name) : undefined;
      const message = `The tool service has no tool named ${JSON.stringify(name)}`;
      // A worker's code may be deployed before the tool service's.
      if (!tool) return meta ? { status: "later", message } : failed("unknown_tool", message);

      const controller = new AbortController();
      const caller = { tenant: client.tenant, metadata: {}, taskId: null, timezone };
      const reply = meta
        ? callForTask(host, meta, { tool, given, timezone }, controller)
        : callDirectly(host, caller, { tool, given, idempotencyKey: client.idempotencyKey }, controller.signal);
      const entry = { taskId: meta?.taskId, controller, reply };
      inFlight.add(entry);
      if (meta && telemetry) void reportCall(telemetry, name, meta, reply);
      try {
        return await reply;
      } catch (error) {
        if (isDatabaseOutage(error)) return { status: "later", message: "The database is unavailable" };
        log.error(
          { err: error, tool: name, traceId: meta?.trace?.id, taskId: meta?.taskId },
          "a call failed outside its tool",
        );
        return { status: "later", message: "The tool service met an error, which is in its log" };
      } finally {
        inFlight.delete(entry);
      }
    },

    ready: () =>
      db.query("select 1").then(
        () => true,
        () => false,
      ),

    async close(graceMs) {
      const reason = "The tool service was stopped during the call";
      const cut = setTimeout(() => inFlight.forEach(({ controller }) => controller.abort(reason)), graceMs);
      while (inFlight.size > 0) await Promise.allSettled(Array.from(inFlight, ({ reply }) => reply));
      clearTimeout(cut);
      stopListening();
      http.close();
      await mounts.close();
      await Promise.all([db.end(), toolDb.end()]).finally(stopCatching);
    },
  };
}

function servedAs(tool: Tool): ServedTool {
  return { ...describeTool(tool), idempotent: tool.idempotent === true, mounted: isMounted(tool) };
}
