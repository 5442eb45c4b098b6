import { forgetDeadWorkers, pausedAgents, type AgentCode } from "../../shared/agents/index.ts";
import { expireApprovals, reviewOpenOutcomes } from "../../shared/approvals/index.ts";
import type { Backend } from "../../shared/backend.ts";
import type { Log } from "../../shared/log.ts";
import { forgetOldMeasurements } from "../../shared/observability/index.ts";
import { repeat } from "../../shared/repeat.ts";
import type { Settings } from "../../shared/settings/index.ts";
import { deleteExpired, forgetOldReceipts, offerHeldTasks } from "../../shared/tasks/index.ts";
import { leaseReaper } from "./reap-leases.ts";
import { dropStaleJobs, recoverJobs } from "./recover-jobs.ts";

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
        await backend.dispatcher.setPaused(agent, paused.includes(agent));
        await recoverJobs(backend, agent, leaseMs);
      }
    }),
    repeat("offer held tasks", oftenMs, log, () => offerHeldTasks(backend, code)),
    repeat("expire approvals", oftenMs, log, () => expireApprovals(backend)),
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
