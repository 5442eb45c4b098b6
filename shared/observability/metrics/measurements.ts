import { sql } from "kysely";
import type { MetricsWindow } from "../../../sdk/client/metrics.ts";
import { column, fromNow, NOW, queryBuilder, table, toJson, type Queryable } from "../../db/index.ts";
import type { Counts } from "./histogram.ts";

/** Each window has rows of its own, so that any of them is read from under a hundred for each agent. */
export const windows: Record<MetricsWindow, { stepSeconds: number; steps: number }> = {
  "15m": { stepSeconds: 10, steps: 90 },
  "1h": { stepSeconds: 60, steps: 60 },
  "24h": { stepSeconds: 900, steps: 96 },
  "7d": { stepSeconds: 7_200, steps: 84 },
};

export interface Measurement {
  tenant: string;
  agent: string;
  ended: Counts;
  latency: Counts;
  firstToken: Counts;
  /** `nanoUsd`, in billionths of a dollar, and `unpricedCalls`. */
  spent: Counts;
  backlog: number;
  oldestWaitMs: number;
}

const counts = column.jsonb<Counts>();

/** One row for each tenant, agent and span of `step` seconds, so that reading a window never touches the tasks. */
export const measurements = table("measurements", {
  step: column.integer,
  tenant: column.text,
  at: column.time,
  agent: column.text,
  ended: counts,
  latency: counts,
  firstToken: counts,
  spent: column.withDefault(counts),
  backlog: column.integer,
  oldestWaitMs: column.typed<number>("double precision"),
});
const query = queryBuilder<typeof measurements>();

export function emptyMeasurement(tenant: string, agent: string): Measurement {
  return { tenant, agent, ended: {}, latency: {}, firstToken: {}, spent: {}, backlog: 0, oldestWaitMs: 0 };
}

// In order of key, so that two processes that write at once cannot deadlock.
const ADD = `
  insert into taskfleet.measurements as m
  select step, tenant, to_timestamp(floor(extract(epoch from now()) / step) * step), agent,
    ended, latency, "firstToken", backlog, "oldestWaitMs", spent
  from unnest($2::integer[]) step, json_to_recordset($1) as r(
    tenant text, agent text, ended jsonb, latency jsonb, "firstToken" jsonb, backlog integer, "oldestWaitMs" float,
    spent jsonb)
  order by step, tenant, agent
  on conflict (step, tenant, at, agent) do update set
    ended = taskfleet.add_counts(m.ended, excluded.ended),
    latency = taskfleet.add_counts(m.latency, excluded.latency),
    first_token = taskfleet.add_counts(m.first_token, excluded.first_token),
    spent = taskfleet.add_counts(m.spent, excluded.spent),
    backlog = greatest(m.backlog, excluded.backlog),
    oldest_wait_ms = greatest(m.oldest_wait_ms, excluded.oldest_wait_ms)`;

/** Adds to the present step of every window. Each tenant and agent may be given once. */
export async function addMeasurements(db: Queryable, added: Measurement[]): Promise<void> {
  if (added.length === 0) return;
  await db.query(ADD, [toJson(added), Object.values(windows).map(({ stepSeconds }) => stepSeconds)]);
}

/** A window's rows, and the database's time. Times are milliseconds since 1970. */
export async function readMeasurements(db: Queryable, tenant: string, window: MetricsWindow) {
  const { stepSeconds: step, steps } = windows[window];
  const rows = await query(db)
    .selectFrom("measurements")
    .selectAll()
    .where((eb) => eb.and({ step, tenant }))
    .where("at", ">", fromNow(-step * steps * 1_000))
    .execute();
  const { now } = await query(db).selectNoFrom(NOW.as("now")).executeTakeFirstOrThrow();
  return { now: Date.parse(now), rows: rows.map((row) => ({ ...row, at: Date.parse(row.at) })) };
}

export async function forgetOldMeasurements(db: Queryable): Promise<void> {
  const steps = Math.max(...Object.values(windows).map((window) => window.steps));
  await query(db)
    .deleteFrom("measurements")
    .where("at", "<", sql<string>`now() - step * ${steps} * interval '1 s'`)
    .execute();
}
