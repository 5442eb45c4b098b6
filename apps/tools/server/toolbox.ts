import DataLoader from "dataloader";
import type { ToolInfo } from "../../../sdk/client/schemas.ts";
import type { Tool } from "../../../sdk/index.ts";
import { describeTool, type FleetConfig } from "../../../shared/agents/index.ts";
import { createPool, isDatabaseOutage, probeDatabase, type Queryable } from "../../../shared/db/index.ts";
import { isTooDeep, TOO_DEEP } from "../../../shared/http/index.ts";
import type { Log } from "../../../shared/log.ts";
import type { Telemetry } from "../../../shared/observability/index.ts";
import { SetupError } from "../../../shared/errors.ts";
import { createGuardedClient } from "../../../shared/outbound/index.ts";
import { onInterrupted } from "../../../shared/queue/index.ts";
import type { Settings } from "../../../shared/settings/index.ts";
import { catchStrays } from "../../../shared/strays.ts";
import { createTaskStore, readCallingTasks, updateToolLimits } from "../../../shared/tasks/index.ts";
import { isMounted, standInFor, type CallMeta, type CallReply } from "../../../shared/tools/index.ts";
import { failed, type ToolHost } from "../call.ts";
import { createCrashGuard } from "../calls/crash-guard.ts";
import { callDirectly } from "../calls/direct-calls.ts";
import { createLimits } from "../calls/limits.ts";
import { callForTask, TASK_ENDED } from "../calls/task-calls.ts";
import { openOtherDatabases, OtherDatabaseUnavailable } from "../connections/other-databases.ts";
import { createToolPool } from "../connections/tool-pool.ts";
import { mountServers } from "../mounts/mounts.ts";

const LEDGER_CONNECTIONS = 4;
const READ_TOGETHER = { cache: false, maxBatchSize: 32, batchScheduleFn: setImmediate };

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
  /** Whether Postgres can serve it. */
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
  const databases = await openOtherDatabases(config, { settings, db, log });
  const toolPool = createToolPool(settings, log);
  const http = createGuardedClient(settings.allowHosts);
  const crashGuard = createCrashGuard(db, leaseMs);
  const limits = createLimits({ db, log, leaseMs });
  // Tasks may be waiting under a limit that this config has raised. Each call to a tool stores its limits too.
  await updateToolLimits(db, config.tools).catch((error: unknown) =>
    log.warn({ err: error }, "the tools' limits could not be stored"),
  );
  // A call that finds Postgres away is answered with "later" at once, and its caller asks again.
  const store = createTaskStore({ pool: db, log, leaseMs, outageTimeoutMs: 0 });
  const timeoutMs = settings.toolTimeoutMs;
  const callingTasks = new DataLoader((calls: readonly CallMeta[]) => readCallingTasks(db, calls), READ_TOGETHER);
  const host: ToolHost = {
    db,
    callingTasks,
    store,
    toolPool,
    crashGuard,
    withPlace: limits.withPlace,
    databases,
    embeddings,
    http,
    log,
    leaseMs,
    timeoutMs,
  };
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

  const toolbox: Toolbox = {
    db,

    get tools() {
      return served;
    },

    async call(client, name, given, meta) {
      if (!meta && isTooDeep(given)) return failed("invalid_arguments", TOO_DEEP);
      await mounts.reach(name);
      const listed = client.mayCall(name) ? tools.get(name) : undefined;
      const tool = meta?.adopted ? standInFor(meta.adopted) : listed;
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
        if (error instanceof OtherDatabaseUnavailable) {
          return { status: "later", code: "tool_database_unavailable", message: error.message };
        }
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
      probeDatabase(db).then(
        () => true,
        () => false,
      ),

    async close(graceMs) {
      const reason = "The tool service was stopped during the call";
      const cut = setTimeout(() => inFlight.forEach(({ controller }) => controller.abort(reason)), graceMs);
      while (inFlight.size > 0) await Promise.allSettled(Array.from(inFlight, ({ reply }) => reply));
      clearTimeout(cut);
      await limits.close();
      stopListening();
      store.close();
      http.close();
      await Promise.all([mounts.close(), ...Array.from(databases.values(), (other) => other.close())]);
      await Promise.all([db.end(), toolPool.end()]).finally(stopCatching);
    },
  };
  const fault = mounts.fault();
  if (fault === undefined) return toolbox;
  await toolbox.close(0);
  throw new SetupError(fault);
}

function servedAs(tool: Tool): ServedTool {
  return { ...describeTool(tool), idempotent: tool.idempotent === true, mounted: isMounted(tool) };
}

/** Reports this side of a task's call, under the worker's span for it, once `reply` has settled. */
export async function reportCall(
  telemetry: Telemetry,
  tool: string,
  { taskId, lease, trace }: CallMeta,
  reply: Promise<CallReply>,
): Promise<void> {
  if (!trace) return;
  const startedAt = Date.now();
  const settled = await reply.catch(() => ({ status: "later" as const }));
  const parent = `${taskId}/${lease}/${trace.call}`;
  // A call whose reply is lost is served again.
  const place = { traceId: trace.id, taskId, id: `${parent}/${startedAt}`, parent };
  const errorCode = "code" in settled ? settled.code : undefined;
  telemetry.ended({ ...place, kind: "serve", tool, status: settled.status, errorCode, startedAt, endedAt: Date.now() });
}
