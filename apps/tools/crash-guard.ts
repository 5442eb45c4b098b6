import { setTimeout as sleep } from "node:timers/promises";
import { isDatabaseOutage, type Queryable } from "../../shared/db/postgres.ts";
import type { CallReply } from "../../shared/tools/call-protocol.ts";

// A call that kills the tool service would be sent again until its task's deadline, and kill every replica in turn.
// So a call that is being repeated is counted in Postgres before it runs, and counted off when it ends. What remains
// is the number of times that a process died under it. A call's first try is not counted, and costs nothing.

/** A call that has been in this many crashes runs apart from other repeated calls, so that the guilty one can be told. */
const SUSPECT_CRASHES = 2;
const MAX_TURN_WAIT_MS = 5_000;
const COUNT_RETRY_MS = 200;

/** The runs of a call that began and did not end. */
export interface Unfinished {
  runs: number;
  /** Whether one of them has lately shown that it is alive. */
  running: boolean;
}

/** An `Unfinished` as JSON, or null. */
export const unfinishedAt = (taskId: string, key: string): string => `
  (select json_build_object('runs', runs, 'running', running_until > now())
   from taskfleet.unfinished_calls where task_id = ${taskId} and key = ${key})`;

export type CrashGuard = (
  call: { tool: string; taskId: string; key: string; unfinished: Unfinished | null },
  run: () => Promise<CallReply>,
) => Promise<CallReply>;

const ROW = "task_id = $1 and key = $2";
const COUNT = `
  insert into taskfleet.unfinished_calls as c values ($1, $2, 1, now() + $3 * interval '1 ms')
  on conflict (task_id, key) do update set runs = c.runs + 1, running_until = excluded.running_until`;
const RENEW = `update taskfleet.unfinished_calls set running_until = now() + $3 * interval '1 ms' where ${ROW}`;
const COUNT_OFF = `
  with cleared as (delete from taskfleet.unfinished_calls where ${ROW} and (runs <= 1 or $3))
  update taskfleet.unfinished_calls set runs = runs - 1 where ${ROW} and not (runs <= 1 or $3)`;

export function createCrashGuard(db: Queryable, leaseMs: number): CrashGuard {
  const takeTurn = createTurns(Math.min(MAX_TURN_WAIT_MS, leaseMs / 2));

  /** A count that an outage left standing would look like a crash, so it is tried until Postgres is back. */
  async function countOff(values: unknown[]): Promise<void> {
    await db.query(COUNT_OFF, values).catch((error: unknown) => {
      if (isDatabaseOutage(error)) void sleep(COUNT_RETRY_MS, values, { ref: false }).then(countOff);
    });
  }

  return async ({ tool, taskId, key, unfinished }, run) => {
    const { runs = 0, running = false } = unfinished ?? {};
    if (runs > SUSPECT_CRASHES) {
      if (running) return notYet("It may still be running");
      return { status: "halt", code: "tool_crashed", message: `The tool service died in ${runs} runs of ${tool}` };
    }
    const leave = await takeTurn({ alone: runs === SUSPECT_CRASHES });
    if (!leave) return notYet("It waits to run apart from a call that may have killed the tool service");

    let reply: CallReply | undefined;
    try {
      await db.query(COUNT, [taskId, key, leaseMs]);
      const heartbeat = setInterval(() => void db.query(RENEW, [taskId, key, leaseMs]).catch(() => {}), leaseMs / 3);
      try {
        return (reply = await run());
      } finally {
        clearInterval(heartbeat);
        // A reply such as "still running" does not show that the tool's code is harmless.
        await countOff([taskId, key, reply?.status === "ok" || reply?.status === "error"]);
      }
    } finally {
      leave();
    }
  };

  function notYet(why: string): CallReply {
    return { status: "later", code: "tool_service_unavailable", message: `The call has no result yet. ${why}` };
  }
}

/** A readers-writer lock that serves in order of arrival. It gives the way to leave, or nothing after `waitMs`. */
function createTurns(waitMs: number): (want: { alone: boolean }) => Promise<(() => void) | undefined> {
  // Those that have their turn, and then those that wait.
  const line = new Set<{ alone: boolean; begin(): void }>();

  function advance(): void {
    let isFirst = true;
    for (const turn of line) {
      if (isFirst || !turn.alone) turn.begin();
      if (turn.alone) return;
      isFirst = false;
    }
  }

  return ({ alone }) =>
    new Promise((resolve) => {
      function leave(): void {
        line.delete(turn);
        advance();
      }
      function begin(): void {
        clearTimeout(timer);
        resolve(leave);
      }
      const timer = setTimeout(() => {
        resolve(undefined);
        leave();
      }, waitMs);
      const turn = { alone, begin };
      line.add(turn);
      advance();
    });
}
