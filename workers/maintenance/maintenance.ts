import {
  fleetRedisUrl,
  forgetDeadWorkers,
  HEARTBEAT_MS,
  pausedAgents,
  type AgentCode,
} from "../../shared/agents/index.ts";
import { expireApprovals, remindOfApprovals, reviewOpenOutcomes } from "../../shared/approvals/index.ts";
import type { Backend } from "../../shared/backend.ts";
import type { Log } from "../../shared/log.ts";
import { forgetOldMeasurements } from "../../shared/observability/index.ts";
import { repeat } from "../../shared/repeat.ts";
import type { Settings } from "../../shared/settings/index.ts";
import { deleteExpiredItems } from "../../shared/store-items/index.ts";
import { advanceLines, deleteExpired, fireTimers, forgetOldReceipts, sweepSignals } from "../../shared/tasks/index.ts";
import { sumUsageEntries } from "../../shared/usage/index.ts";
import { heldTaskOfferer } from "./offer-held-tasks.ts";
import { deadWorkerReaper } from "./reap-dead-workers.ts";
import { leaseReaper } from "./reap-leases.ts";
import { dropStaleJobs, jobRecoverer } from "./recover-jobs.ts";
import { scheduleTicker } from "./tick-schedules.ts";

const TIMERS_EVERY_MS = 250;
const SCHEDULES_EVERY_MS = 500;
const USAGE_EVERY_MS = 5_000;
const RETENTION_EVERY_MS = 60_000;
const CHECK_ID_MS = 60_000;
const TIDY_MS = 10 * 60_000;

/** The duties that every worker does. Each is safe to run in many at once. `code` is what this one serves. */
export function startMaintenance(
  { leaseMs, redisUrl, retentionMs, tenantLimits }: Settings,
  log: Log,
  backend: Backend,
  code: AgentCode[],
): { stop(): Promise<void> } {
  const { db } = backend;
  const recoverers = new Map(code.map(({ agent }) => [agent, jobRecoverer(backend, agent, leaseMs)]));
  const oftenMs = Math.min(1_000, leaseMs / 10);
  const duties = [
    repeat("reap leases", oftenMs, log, leaseReaper(backend, leaseMs)),
    repeat("reap dead workers", HEARTBEAT_MS / 2, log, deadWorkerReaper(backend)),
    repeat("recover jobs", Math.min(1_000, leaseMs / 4), log, async () => {
      const paused = await pausedAgents(db);
      for (const [agent, recoverJobs] of recoverers) {
        // First, so that a paused agent's lost jobs come back to a paused queue.
        await backend.dispatcher.setPaused(agent, paused.includes(agent));
        await recoverJobs();
      }
    }),
    repeat("offer held tasks", oftenMs, log, heldTaskOfferer(backend, code)),
    repeat("fire timers", TIMERS_EVERY_MS, log, (stopping) => fireTimers(backend, stopping)),
    repeat("advance tools' lines", TIMERS_EVERY_MS, log, () => advanceLines(backend)),
    repeat("sweep signals", leaseMs / 4, log, () => sweepSignals(backend)),
    repeat("tick schedules", SCHEDULES_EVERY_MS, log, scheduleTicker(backend, log, tenantLimits.queuedTasks)),
    repeat("expire approvals", oftenMs, log, () => expireApprovals(backend)),
    repeat("remind of approvals", oftenMs, log, () => remindOfApprovals(backend)),
    repeat("review open outcomes", oftenMs, log, () => reviewOpenOutcomes(backend)),
    repeat("sum usage", USAGE_EVERY_MS, log, (stopping) => sumUsageEntries(db, stopping)),
    repeat("retention", Math.min(RETENTION_EVERY_MS, retentionMs / 4), log, async (stopping) => {
      if (retentionMs !== Infinity) await deleteExpired(db, retentionMs, stopping);
      await deleteExpiredItems(db, stopping);
      await dropStaleJobs(backend);
    }),
    repeat("check the fleet's id", CHECK_ID_MS, log, async () => {
      if ((await fleetRedisUrl(db, redisUrl)) === redisUrl) return;
      log.warn(
        "the database has moved, and the fleet's id with it: tasks start late until every older role is restarted",
      );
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
