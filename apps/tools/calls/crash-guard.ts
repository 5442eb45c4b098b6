import { setTimeout as sleep } from "node:timers/promises";
import { isDatabaseOutage, type Queryable } from "../../../shared/db/index.ts";
import { countOffRun, countRun, renewRun, type CountedCall } from "../../../shared/ledger/index.ts";
import type { CallReply } from "../../../shared/tools/index.ts";
import type { CrashGuard } from "../call.ts";

// A call that kills the tool service would be sent again until its task's deadline, and kill every replica in turn.
// So the ledger counts the deaths under a call that is being repeated, and the call is given up after a few. A call's
// first try is not counted, and costs nothing.

/** A call that has been in this many crashes runs apart from other repeated calls, so that the guilty one can be told. */
const ISOLATE_AFTER_CRASHES = 2;
const MAX_TURN_WAIT_MS = 5_000;
const COUNT_RETRY_MS = 200;

export function createCrashGuard(db: Queryable, leaseMs: number): CrashGuard {
  const takeTurn = createTurns(Math.min(MAX_TURN_WAIT_MS, leaseMs / 2));

  /** A count that an outage left standing would look like a crash, so it is tried until Postgres is back. */
  async function countOff(call: CountedCall, all: boolean): Promise<void> {
    await countOffRun(db, call, { all }).catch((error: unknown) => {
      if (isDatabaseOutage(error)) void sleep(COUNT_RETRY_MS, null, { ref: false }).then(() => countOff(call, all));
    });
  }

  return async ({ tool, unfinished, ...call }, run) => {
    const { runs = 0, running = false } = unfinished ?? {};
    if (runs > ISOLATE_AFTER_CRASHES) {
      if (running) return notYet("It may still be running");
      return { status: "halt", code: "tool_crashed", message: `The tool service died in ${runs} runs of ${tool}` };
    }
    const leave = await takeTurn({ alone: runs === ISOLATE_AFTER_CRASHES });
    if (!leave) return notYet("It waits to run apart from a call that may have killed the tool service");

    let reply: CallReply | undefined;
    try {
      await countRun(db, call, leaseMs);
      const heartbeat = setInterval(() => void renewRun(db, call, leaseMs).catch(() => {}), leaseMs / 3);
      try {
        return (reply = await run());
      } finally {
        clearInterval(heartbeat);
        // A reply such as "still running" does not show that the tool's code is harmless.
        await countOff(call, reply?.status === "ok" || reply?.status === "error");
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
