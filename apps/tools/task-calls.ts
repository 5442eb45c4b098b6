import type { Metadata, Tool } from "../../sdk/index.ts";
import { fingerprint } from "../../shared/db/json.ts";
import { sqlState } from "../../shared/db/postgres.ts";
import { timeZoneOf } from "../../shared/tasks/time-zone.ts";
import type { CallMeta, CallReply } from "../../shared/tools/call-protocol.ts";
import { approvalAt } from "./approval-gate.ts";
import { LEASE_LOST, type Call, type ToolHost } from "./call.ts";
import { unfinishedAt, type Unfinished } from "./crash-guard.ts";
import { effectAt, LEASE_LOST_STATE } from "./ledger.ts";
import { perform, storedReply, type CallRecord } from "./perform.ts";

interface CallingTask extends CallRecord {
  tenant: string;
  metadata: Metadata;
  rootId: string;
  scope: string;
  traceId: string;
  /** Whether the task has met an outage since it last paused, which a tool service's death is to its worker. */
  hadOutage: boolean;
  unfinished: Unfinished | null;
}

export const TASK_ENDED = "Its task ended during the call";

const READ_CALLING_TASK = `
  select t.tenant, t.metadata, t.root_id as "rootId", t.scope, t.trace_id as "traceId",
    t.outages > 0 as "hadOutage", ${unfinishedAt("t.id", "$3")} as unfinished,
    ${effectAt("t.scope", "$3")} as effect, ${approvalAt("t.scope", "$3")} as approval
  from taskfleet.tasks t where t.id = $1 and exists (select from taskfleet.leases where task_id = $1 and number = $2)`;

/** A call that a worker makes for a task. Who is calling comes from the task's row. */
export async function callForTask(
  host: ToolHost,
  { taskId, lease, key, again }: CallMeta,
  { tool, given, timezone }: { tool: Tool; given: Record<string, unknown>; timezone: string },
  controller: AbortController,
): Promise<CallReply> {
  const values = [taskId, lease, key];
  const [task] = (await host.db.query<CallingTask>({ name: "read-calling-task", text: READ_CALLING_TASK, values }))
    .rows;
  if (!task) return LEASE_LOST;

  const { tenant, metadata, rootId, scope, traceId, unfinished } = task;
  const call: Call = {
    tool,
    arguments: given,
    fingerprint: fingerprint([tool.name, given]),
    caller: { tenant, metadata, taskId, timezone: timeZoneOf(metadata, timezone) },
    scope,
    key,
    run: { taskId, rootId, lease, traceId },
    signal: controller.signal,
  };
  const stored = storedReply(call, task.effect);
  if (stored) return stored;

  // Backs up the cancel message, which Redis may lose.
  const watch = setInterval(() => void abortIfUnwanted(host, call, controller).catch(() => {}), host.leaseMs / 3);
  try {
    const run = (): Promise<CallReply> => perform(host, call, task);
    const mayBeRepeat = again || task.hadOutage || unfinished;
    return await (mayBeRepeat ? host.crashGuard({ tool: tool.name, taskId, key, unfinished }, run) : run());
  } catch (error) {
    if (sqlState(error) === LEASE_LOST_STATE) return LEASE_LOST;
    throw error;
  } finally {
    clearInterval(watch);
  }
}

/** An external call outlives its worker's lease: the next worker needs its outcome. */
async function abortIfUnwanted(host: ToolHost, { tool, run }: Call, controller: AbortController): Promise<void> {
  const { rowCount } = await (tool.kind === "external"
    ? host.db.query("select from taskfleet.tasks where id = $1 and phase <> 'ended'", [run?.taskId])
    : host.db.query("select from taskfleet.leases where task_id = $1 and number = $2", [run?.taskId, run?.lease]));
  if (!rowCount) controller.abort(TASK_ENDED);
}
