import type { Tool } from "../../../sdk/index.ts";
import { fingerprint, sqlState } from "../../../shared/db/index.ts";
import { LEASE_LOST_STATE } from "../../../shared/ledger/index.ts";
import { isTaskOpen, leaseStands, refOf, timeZoneOf, updateToolLimits } from "../../../shared/tasks/index.ts";
import { hasLimits, type CallMeta, type CallReply } from "../../../shared/tools/index.ts";
import { LEASE_LOST, type Call, type ToolHost } from "../call.ts";
import { takeReport } from "../kinds/adopted-call.ts";
import { serveCall, storedReply } from "./serve-call.ts";

export const TASK_ENDED = "Its task ended during the call";

/** A call that a worker makes for a task. Who is calling comes from the task's row. */
export async function callForTask(
  host: ToolHost,
  meta: CallMeta,
  { tool, given, timezone }: { tool: Tool; given: Record<string, unknown>; timezone: string },
  controller: AbortController,
): Promise<CallReply> {
  const { taskId, lease, key, again, turn, adopted } = meta;
  if (adopted?.report) return takeReport(host, meta, adopted, adopted.report, controller.signal);
  const task = await host.callingTasks.load({ taskId, lease, key });
  if (!task) return LEASE_LOST;

  const { tenant, metadata, scope, traceId, unfinished } = task;
  const call: Call = {
    tool,
    arguments: given,
    fingerprint: fingerprint([tool.name, given]),
    caller: { tenant, metadata, taskId, timezone: timeZoneOf(metadata, timezone) },
    scope,
    key,
    run: { task: refOf(task), lease, traceId, turn, reviews: meta.reviews },
    adopted,
    signal: controller.signal,
  };
  const stored = storedReply(call, task.effect);
  if (stored) return stored;
  // A deploy has lifted the tool's limits, but a tool service of the old config stored them again before it stopped.
  if (turn?.ticket && !hasLimits(tool)) await updateToolLimits(host.db, [tool]);

  // Backs up the cancel message, which Redis may lose.
  const watch = setInterval(() => void abortIfUnwanted(host, call, controller).catch(() => {}), host.leaseMs / 3);
  try {
    const run = (): Promise<CallReply> => serveCall(host, call, task);
    // No code of an adopted tool runs here, so it cannot be what kills the service.
    const mayBeRepeat = !adopted && (again || task.hadOutage || unfinished);
    return await (mayBeRepeat ? host.crashGuard({ tool: tool.name, taskId, key, unfinished }, run) : run());
  } catch (error) {
    if (sqlState(error) === LEASE_LOST_STATE) return LEASE_LOST;
    throw error;
  } finally {
    clearInterval(watch);
  }
}

/** An external call goes on when its worker loses the lease, because the task's next run needs its outcome. */
async function abortIfUnwanted({ db }: ToolHost, { tool, run }: Call, controller: AbortController): Promise<void> {
  if (!run) return;
  const isWanted = tool.kind === "external" ? isTaskOpen(db, run.task.id) : leaseStands(db, run.task.id, run.lease);
  if (!(await isWanted)) controller.abort(TASK_ENDED);
}
