import type { Queryable } from "../../db/index.ts";
import type { Log } from "../../log.ts";
import { repeat } from "../../repeat.ts";
import { readLoad, toNanos, type Milestone, type SpanRow } from "../../tasks/index.ts";
import { binOf, count } from "./histogram.ts";
import { addMeasurements, emptyMeasurement, type Measurement } from "./measurements.ts";

const WRITE_MS = 1_000;
const SAMPLE_MS = 5_000;

export interface Tally {
  add(milestone: Milestone): void;
  addSpan(tenant: string, span: SpanRow): void;
  stop(): Promise<void>;
}

/**
 * Counts what this process commits, and adds it to the stored measurements once a second. Counting in the tasks' own
 * transactions would have every process queue for the same few rows.
 */
export function startTally(db: Queryable, log: Log): Tally {
  const pending = new Map<string, Measurement>();

  function write(): Promise<void> {
    const measurements = [...pending.values()];
    pending.clear();
    return addMeasurements(db, measurements);
  }
  const writing = repeat("store measurements", WRITE_MS, log, write);

  function measurementOf(tenant: string, agent: string): Measurement {
    const key = `${agent}\n${tenant}`;
    const measurement = pending.get(key) ?? emptyMeasurement(tenant, agent);
    pending.set(key, measurement);
    return measurement;
  }

  return {
    add({ type, task: { tenant, agent, state }, waitedMs }) {
      if (type === "submitted") return;
      const measurement = measurementOf(tenant, agent);
      if (type === "first-token") return count(measurement.firstToken, binOf(waitedMs));
      count(measurement.ended, state);
      if (state === "completed") count(measurement.latency, binOf(waitedMs));
    },
    addSpan(tenant, { agent, detail: { costUsd } }) {
      if (costUsd === undefined) return;
      const { spent } = measurementOf(tenant, agent);
      if (costUsd === null) count(spent, "unpricedCalls");
      else spent.nanoUsd = (spent.nanoUsd ?? 0) + toNanos(costUsd);
    },
    async stop() {
      await writing.stop();
      await write().catch((error: unknown) => log.debug({ err: error }, "the last measurements were not stored"));
    },
  };
}

/** Gateways do this, because the backlog matters most while there is no worker. */
export function sampleBacklog(db: Queryable, log: Log): { stop(): Promise<void> } {
  return repeat("sample the backlog", SAMPLE_MS, log, async () => {
    const waiting = (await readLoad(db)).filter(({ backlog }) => backlog > 0);
    await addMeasurements(
      db,
      waiting.map((load) => ({ ...emptyMeasurement(load.tenant, load.agent), ...load })),
    );
  });
}
