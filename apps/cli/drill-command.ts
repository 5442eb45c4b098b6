import { randomInt } from "node:crypto";
import { runDrill, type DrillReport } from "../drill/drill.ts";

const VIOLATIONS_SHOWN = 10;

export async function drillCommand(options: {
  tasks: number;
  seed?: string;
  together?: boolean;
  json?: boolean;
}): Promise<never> {
  const { tasks, together = false, seed = String(randomInt(1_000_000)) } = options;
  const interrupt = new AbortController();
  for (const name of ["SIGINT", "SIGTERM"]) process.once(name, () => interrupt.abort());
  const startedAt = performance.now();
  const progress = (line: string): void => {
    console.error(`${String(Math.round((performance.now() - startedAt) / 1000)).padStart(4)} s  ${line}`);
  };

  const report = await runDrill({ tasks, seed, together, progress, signal: interrupt.signal }).catch(
    (error: unknown) => {
      if (!interrupt.signal.aborted) throw error;
      console.error("The drill was interrupted.");
      return process.exit(130);
    },
  );
  const text = options.json ? JSON.stringify(report) : inWords(report);
  await new Promise((resolve) => process.stdout.write(`${text}\n`, resolve));
  process.exit(report.violations.length > 0 ? 1 : 0);
}

function inWords(report: DrillReport): string {
  const { recoveryMsP95: p95, leaseMs, violations } = report;
  const rows = {
    Faults: report.faults.length,
    "Replies dropped": report.repliesDropped,
    "Replies of 503": report.replies503,
    Races: report.races,
    Sleeps: report.sleeps,
    Ticks: report.ticks,
    "Writes elsewhere": report.secondDatabaseWrites,
    "Signals that won": report.signalsWon,
    "Timeouts that won": report.timeoutsWon,
    "Held by a deploy": report.held,
    Accepted: report.accepted,
    Finished: report.finished,
    Lost: report.lost,
    "Duplicate effects": report.duplicateEffects,
    "Stream gaps": report.streamGaps,
    "Wrong results": report.wrongResults,
    "Webhook gaps": report.webhookGaps,
    "Recovery, p95": p95 === null ? "no killed worker held a task" : `${p95} ms (${(p95 / leaseMs).toFixed(2)} leases)`,
  };
  const verdict = violations.length > 0 ? `FAILED with ${violations.length} violations` : "Passed";
  return [
    "",
    ...Object.entries(rows).map(([name, value]) => `${name.padEnd(19)}${value}`),
    "",
    ...violations.slice(0, VIOLATIONS_SHOWN),
    `${verdict}. For the same tasks and order of faults, add --seed ${report.seed}`,
  ].join("\n");
}
