import { listLiveWorkers } from "../../shared/agents/index.ts";
import type { Queryable } from "../../shared/db/index.ts";
import { listLeases, readPhases } from "../../shared/tasks/index.ts";

/** A run in progress, and the process of the worker that has it. */
export interface ProbedRun {
  taskId: string;
  number: number;
  pid: number | undefined;
}

/** What the drill must know of a fleet's runs, and cannot learn from its API. */
export interface RunProbe {
  runs(): Promise<ProbedRun[]>;
  /** Those of these runs whose task has since ended, or has been claimed `again`. */
  movedOn(runs: ProbedRun[]): Promise<{ taskId: string; again: boolean }[]>;
}

export function probeRuns(db: Queryable): RunProbe {
  return {
    async runs() {
      const [leases, workers] = await Promise.all([listLeases(db), listLiveWorkers(db)]);
      return leases.map(({ workerId, ...lease }) => ({
        ...lease,
        pid: workers.find(({ id }) => id === workerId)?.pid,
      }));
    },
    async movedOn(runs) {
      const numbers = new Map(runs.map(({ taskId, number }) => [taskId, number]));
      return (await readPhases(db, [...numbers.keys()])).flatMap(({ id, phase, lastLease }) => {
        const again = lastLease > (numbers.get(id) ?? Infinity);
        return again || phase === "ended" ? { taskId: id, again } : [];
      });
    },
  };
}
