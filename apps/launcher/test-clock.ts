import { setTimeout as sleep } from "node:timers/promises";
import { isSettled } from "../../sdk/client/schemas.ts";
import { expireApprovals, remindOfApprovals } from "../../shared/approvals/index.ts";
import type { Backend } from "../../shared/backend.ts";
import { DEFAULT_TENANT } from "../../shared/keys/index.ts";
import { createLog } from "../../shared/log.ts";
import { bringSchedulesForward, findSchedule, timeUntilTick } from "../../shared/schedules/index.ts";
import {
  advanceLines,
  bringDatesForward,
  bringTimersForward,
  fireTimers,
  readRest,
  readTaskRow,
  startDueRetries,
  sweepSignals,
  timesUntilDue,
} from "../../shared/tasks/index.ts";
import { scheduleTicker } from "../../workers/maintenance/tick-schedules.ts";

const POLL_MS = 10;
/** Timers that are this close, as a share of the jump to them and in all, fire together. Else each would take a jump. */
const TOGETHER = { share: 0.01, maxMs: 60_000 };

export interface TestClock {
  /** Resolves once the task's tree has ended or asks, or nothing more will happen in it until time passes. */
  untilSettled(this: void, taskId: string): Promise<void>;
  /** Brings every timer and tick `ms` nearer. They fire in order, and the fleet comes to rest after each. */
  skip(this: void, ms: number): Promise<void>;
  nextTick(this: void, schedule: string): Promise<{ at: Date; inMs: number }>;
}

/** It does what maintenance would do a moment later, so that a test need not wait for that. */
export function testClock(backend: Backend): TestClock {
  const { db } = backend;
  const tickSchedules = scheduleTicker(backend, createLog("silent"), Infinity);

  const jumps: { at: string; ms: number }[] = [];

  async function fireDue(): Promise<void> {
    if (jumps.length > 0) await bringDatesForward(db, jumps);
    await Promise.all([sweepSignals(backend), advanceLines(backend), remindOfApprovals(backend)]);
    await Promise.all([fireTimers(backend), expireApprovals(backend), startDueRetries(backend), tickSchedules()]);
  }

  /** A task that has just paused may have a signal or a timer that is ready for it. */
  async function isAtRest(rootId?: string): Promise<boolean> {
    const before = await readRest(db, rootId);
    if (before === null) return false;
    await fireDue();
    return before === (await readRest(db, rootId));
  }

  /** Many calls can wait for one tree. Those that come during a look share the next. */
  const looks = new Map<string, { done: Promise<void>; hasBegun: boolean }>();

  async function untilSettled(taskId: string): Promise<void> {
    const { rootId } = (await readTaskRow(db, DEFAULT_TENANT, taskId)) ?? { rootId: taskId };
    const last = looks.get(rootId);
    if (last && !last.hasBegun) return last.done;
    const look = { hasBegun: false, done: watch() };
    looks.set(rootId, look);
    return look.done;

    async function watch(): Promise<void> {
      await last?.done.catch(() => {});
      look.hasBegun = true;
      for (let root; (root = await readTaskRow(db, DEFAULT_TENANT, rootId)); await sleep(POLL_MS)) {
        if (isSettled(root.state) || (await isAtRest(rootId))) return;
      }
    }
  }

  async function skip(ms: number): Promise<void> {
    if (!Number.isFinite(ms) || ms < 0)
      throw new RangeError(`skip takes a number of milliseconds, and was given ${ms}`);
    for (let leftMs = ms; ;) {
      while (!(await isAtRest()) || (await timeUntilTick(db)) === 0) await sleep(POLL_MS);
      if (leftMs === 0) return;
      // No jump goes past a tick, since it could pass the next as well, and only one of the two would run.
      const jumpMs = Math.min(leftMs, nextJump(await timesUntilDue(db)), await timeUntilTick(db));
      jumps.push({ at: new Date().toISOString(), ms: jumpMs });
      await bringTimersForward(db, jumpMs);
      // These go last, so that the timers of a tick's task are not moved by the jump that led to it.
      await bringSchedulesForward(db, jumpMs);
      leftMs -= jumpMs;
    }
  }

  async function nextTick(name: string): ReturnType<TestClock["nextTick"]> {
    const { paused, nextAt, now } = await findSchedule(db, { tenant: DEFAULT_TENANT, agents: null }, name);
    if (paused) throw new Error(`The schedule "${name}" is paused, and so has no next tick`);
    return { at: new Date(nextAt), inMs: Math.max(0, Date.parse(nextAt) - Date.parse(now)) };
  }

  return { untilSettled, skip, nextTick };
}

function nextJump(timesMs: number[]): number {
  const firstMs = timesMs.reduce((first, ms) => Math.min(first, ms), Infinity);
  const lastMs = firstMs + Math.min(firstMs * TOGETHER.share, TOGETHER.maxMs);
  return timesMs.reduce((jump, ms) => (ms <= lastMs ? Math.max(jump, ms) : jump), Math.max(0, firstMs));
}
