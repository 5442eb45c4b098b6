import type { AgentCode } from "../../shared/agents/builds.ts";
import { pausedAgents } from "../../shared/agents/pausing.ts";
import { forgetDeadWorkers } from "../../shared/agents/workers.ts";
import { listOverdueApprovals } from "../../shared/approvals/approvals.ts";
import { expireApproval } from "../../shared/approvals/decide.ts";
import { reviewOpenOutcomes } from "../../shared/approvals/open-outcomes.ts";
import type { Backend } from "../../shared/backend.ts";
import { forgetOldMeasurements } from "../../shared/measurements/store.ts";
import { repeat } from "../../shared/repeat.ts";
import type { Settings } from "../../shared/settings/settings.ts";
import { forgetOldReceipts } from "../../shared/tasks/batch-writer.ts";
import { offerHeldTasks } from "../../shared/tasks/versions.ts";
import type { Log } from "../../shared/telemetry/log.ts";
import { dropStaleJobs } from "./drop-stale-jobs.ts";
import { leaseReaper } from "./reap-leases.ts";
import { recoverJobs } from "./recover-jobs.ts";
import { deleteExpired } from "./retention.ts";

const APPROVALS_AT_ONCE = 200;
const RETENTION_EVERY_MS = 60_000;
const TIDY_MS = 10 * 60_000;

/** The duties that every worker does. Each is safe to run in many at once. `code` is what this one serves. */
export function startMaintenance(
  { leaseMs, retentionMs }: Settings,
  log: Log,
  backend: Backend,
  code: AgentCode[],
): { stop(): Promise<void> } {
  const { db } = backend;
  const agents = new Set(code.map(({ agent }) => agent));
  const oftenMs = Math.min(1_000, leaseMs / 10);
  const duties = [
    repeat("reap leases", oftenMs, log, leaseReaper(backend, leaseMs)),
    repeat("recover jobs", Math.min(1_000, leaseMs / 4), log, async () => {
      const paused = await pausedAgents(db);
      for (const agent of agents) {
        // First, so that a paused agent's lost jobs come back to a paused queue.
        await backend.dispatcher.hold(agent, paused.includes(agent));
        await recoverJobs(backend, agent, leaseMs);
      }
    }),
    repeat("offer held tasks", oftenMs, log, () => offerHeldTasks(backend, code)),
    repeat("expire approvals", oftenMs, log, async () => {
      const overdue = await listOverdueApprovals(db, APPROVALS_AT_ONCE);
      await Promise.all(overdue.map((approval) => expireApproval(backend, approval)));
    }),
    repeat("review open outcomes", oftenMs, log, () => reviewOpenOutcomes(backend)),
    repeat("retention", Math.min(RETENTION_EVERY_MS, retentionMs / 4), log, async (stopping) => {
      if (retentionMs !== Infinity) await deleteExpired(db, retentionMs, stopping);
      await dropStaleJobs(backend);
    }),
    repeat("tidy", TIDY_MS, log, async () => {
      await Promise.all([forgetDeadWorkers(db), forgetOldReceipts(db), forgetOldMeasurements(db)]);
    }),
  ];
  return {
    async stop() {
      await Promise.all(duties.map((duty) => duty.stop()));
    },
  };
}
