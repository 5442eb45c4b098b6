import type { Figures, Metrics, MetricsPoint, MetricsWindow } from "../../../sdk/client/metrics.ts";
import { listLiveWorkers, type Registry } from "../../agents/index.ts";
import type { Pool } from "../../db/index.ts";
import type { Caller } from "../../keys/index.ts";
import { NANOS_PER_USD, readLoad, sumLoad } from "../../tasks/index.ts";
import { percentiles, sumCounts } from "./histogram.ts";
import { readMeasurements, windows, type Measurement } from "./measurements.ts";

export async function readMetrics(
  { db, registry }: { db: Pool; registry: Registry },
  { tenant, rights }: Caller,
  window: MetricsWindow,
): Promise<Metrics> {
  const [{ now, rows }, loads, workers, registered] = await Promise.all([
    readMeasurements(db, tenant, window),
    readLoad(db, tenant),
    listLiveWorkers(db),
    registry.agents(),
  ]);
  const { stepSeconds, steps } = windows[window];
  const stepMs = stepSeconds * 1_000;
  const from = (Math.floor(now / stepMs) - steps + 1) * stepMs;
  const starts = Array.from({ length: steps }, (_, step) => from + step * stepMs);
  // A tenant learns whether an agent is served, and not how large the deployment is.
  const mostWorkers = rights.includes("deployment") ? Infinity : 1;

  /** With no agent, the whole fleet's. */
  function figuresOf(agent?: string): Figures {
    const own = (row: { agent: string }): boolean => agent === undefined || row.agent === agent;
    const measured = rows.filter((row) => own(row) && row.at >= from);
    const load = sumLoad(loads.filter(own));
    const series = starts.map((at): MetricsPoint => {
      const inStep = measured.filter((row) => row.at === at);
      const point = summarize(inStep, Math.min(stepMs, now - at));
      // The present step may not have been sampled yet.
      const present = at === starts.at(-1) && {
        backlog: Math.max(point.backlog, load.backlog),
        oldestWaitMs: Math.max(point.oldestWaitMs, load.oldestWaitMs),
      };
      return { at: new Date(at).toISOString(), ...point, ...present };
    });
    const serving = workers.filter(({ agents }) => agent === undefined || agents.includes(agent));
    return { ...summarize(measured, now - from), ...load, workers: Math.min(serving.length, mostWorkers), series };
  }

  return {
    window,
    stepSeconds,
    from: new Date(from).toISOString(),
    to: new Date(now).toISOString(),
    total: figuresOf(),
    agents: registered.map(({ name }) => ({ agent: name, ...figuresOf(name) })),
  };
}

function summarize(rows: Measurement[], overMs: number): Omit<MetricsPoint, "at"> {
  const { completed = 0, failed = 0, canceled = 0, rejected = 0 } = sumCounts(rows.map(({ ended }) => ended));
  const { nanoUsd = 0, unpricedCalls = 0 } = sumCounts(rows.map(({ spent }) => spent));
  return {
    completed,
    failed,
    canceled,
    rejected,
    // Counts arrive a second at a time, so a shorter span would overstate the rate.
    throughput: (completed + failed + canceled + rejected) / Math.max(1, overMs / 1_000),
    latencyMs: percentiles(sumCounts(rows.map(({ latency }) => latency))),
    firstTokenMs: percentiles(sumCounts(rows.map(({ firstToken }) => firstToken))),
    costUsd: nanoUsd / NANOS_PER_USD,
    unpricedCalls,
    backlog: rows.reduce((sum, { backlog }) => sum + backlog, 0),
    oldestWaitMs: rows.reduce((most, { oldestWaitMs }) => Math.max(most, oldestWaitMs), 0),
  };
}
