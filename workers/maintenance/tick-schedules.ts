import type { SkipReason } from "../../sdk/client/schedules.ts";
import { listAgents } from "../../shared/agents/index.ts";
import type { Backend } from "../../shared/backend.ts";
import type { Log } from "../../shared/log.ts";
import { Rounds } from "../../shared/rounds.ts";
import {
  findDueSchedules,
  isScheduleChanged,
  skipTicks,
  tickPlanner,
  tickSubmission,
  type ScheduleRow,
  type Tick,
} from "../../shared/schedules/index.ts";
import { countQueued, findStillOpen, submitTask } from "../../shared/tasks/index.ts";

const ROUND = { ofTenant: 128, inAll: 256 };
/** How long a tick that could not be stored is left alone, and how long a count of a tenant's queue stands. */
const REST_MS = 1_000;

type Stores = Pick<Backend, "db" | "store">;

/**
 * Gives one pass that makes the task of every schedule that is due. It works in rounds, and each tenant has its share
 * of every round, so that one's burst makes no other's tick late. It is safe to run in many processes at once.
 */
export function scheduleTicker(stores: Stores, log: Log, maxQueued: number): (stopping?: AbortSignal) => Promise<void> {
  const { db, store } = stores;
  const room = queueRoom(stores, log, maxQueued);

  async function sortOut(ticks: Tick[]): Promise<(Tick & { reason?: SkipReason })[]> {
    const lastIds = ticks.flatMap(({ schedule }) => (schedule.overlap === "skip" && schedule.lastTaskId) || []);
    const [agents, open] = await Promise.all([listAgents(db), findStillOpen(db, lastIds)]);
    return ticks.map((tick) => {
      const { agent, lastTaskId } = tick.schedule;
      if (!agents.some(({ name }) => name === agent)) return { ...tick, reason: "no-agent" };
      return lastTaskId !== null && open.has(lastTaskId) ? { ...tick, reason: "overlap" } : tick;
    });
  }

  return async (stopping) => {
    const storing = new Rounds();
    const restingUntil = new Map<string, number>();
    const rest = ({ id }: ScheduleRow): unknown => restingUntil.set(id, performance.now() + REST_MS);
    let failure: { error: unknown } | undefined;

    /** One schedule's fault holds up no other. */
    function fail(schedule: ScheduleRow, error: unknown): void {
      failure ??= { error };
      rest(schedule);
    }

    function startTask(tick: Tick): void {
      const stored = submitTask(store, tickSubmission(tick)).catch((error: unknown) => {
        if (!isScheduleChanged(error)) fail(tick.schedule, error);
      });
      storing.add(tick.schedule.id, stored);
    }

    async function serve(due: ScheduleRow[]): Promise<void> {
      const plan = tickPlanner();
      const planned: Tick[] = [];
      for (const schedule of due) {
        try {
          planned.push(await plan(schedule));
        } catch (error) {
          fail(schedule, error);
        }
      }
      const ticks = await sortOut(planned);
      const skips = ticks.flatMap(({ reason, ...tick }) => (reason ? { ...tick, reason } : []));
      const skipped = await skipTicks(db, skips);
      for (const { schedule, at, reason } of skips) {
        const { id, tenant, name, lastTaskId } = schedule;
        if (skipped.has(id)) log.info({ tenant, schedule: name, at, reason, lastTaskId }, "a tick was skipped");
        else rest(schedule);
      }
      for (const tick of ticks) if (!tick.reason && (await room.take(tick.schedule.tenant))) startTask(tick);
    }

    for (let afterTenant = ""; !stopping?.aborted;) {
      for (const [id, until] of restingUntil) if (until < performance.now()) restingUntil.delete(id);
      const except = { tenants: room.fullTenants(), ids: [...restingUntil.keys()] };
      const due = await findDueSchedules(db, { ...ROUND, afterTenant, except });
      if (due.length === 0 && afterTenant === "") break;
      afterTenant = due[ROUND.inAll - 1]?.tenant ?? "";
      // Those that are being stored stay in their tenant's share, which is what bounds them.
      const fresh = due.filter(({ id }) => !storing.has(id));
      if (fresh.length > 0) await serve(fresh);
      await storing.next();
    }
    if (failure) throw failure.error;
  };
}

/** Holds schedules to the limit on a tenant's queue. A tick that finds it full stays due, and is run late. */
function queueRoom({ db }: Stores, log: Log, maxQueued: number) {
  const rooms = new Map<string, { left: number; countedAt: number }>();
  const isCurrent = ({ countedAt }: { countedAt: number }): boolean => performance.now() - countedAt < REST_MS;
  return {
    fullTenants: () => [...rooms].flatMap(([tenant, room]) => (room.left < 0 && isCurrent(room) ? tenant : [])),
    async take(tenant: string): Promise<boolean> {
      if (maxQueued === Infinity) return true;
      let room = rooms.get(tenant);
      if (!room || !isCurrent(room)) {
        const left = maxQueued - (await countQueued(db, tenant));
        if (left <= 0 && (room?.left ?? 0) >= 0) log.warn({ tenant }, "a tenant's queue is full, so its ticks wait");
        rooms.set(tenant, (room = { left, countedAt: performance.now() }));
      }
      return --room.left >= 0;
    },
  };
}
