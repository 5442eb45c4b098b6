import { sql, type RawBuilder } from "kysely";
import {
  MAX_USAGE_ITEMS,
  type UsageFigures,
  type UsageItem,
  type UsageKey,
  type UsageReport,
} from "../../sdk/client/metrics.ts";
import { instantOf } from "../../sdk/client/requests.ts";
import { NOW, queryBuilder, transaction, type Pool, type Queryable } from "../db/index.ts";
import { Refusal } from "../errors.ts";
import { FIGURES, QUARTER_MS } from "./tables.ts";

export interface UsageFilter {
  /** Default: every tenant. */
  tenant?: string;
  agent?: string;
  /** All that the caller may see. Null means every agent. */
  agents: string[] | null;
  model?: string;
  /** From this time, and before that one. */
  since?: string;
  until?: string;
}
type Ranged = UsageFilter & { since: string };

const DEFAULT_DAYS = 30;
const DAY_MS = 86_400_000;
const query = queryBuilder();

/** The figures for each combination of the keys in `by`, in that order, and their total. */
export function readUsage(db: Pool, by: UsageKey[], given: UsageFilter, timeZone: string): Promise<UsageReport> {
  return transaction(db, { oneSnapshot: true, byIndex: true }, async (connection) => {
    const filter = { ...given, since: given.since ?? (await defaultStart(connection, given.until, timeZone)) };
    const days = by.includes("day") ? await daysWithUsage(connection, filter, timeZone) : [];
    const [items, [total = NOTHING]] = await Promise.all([
      readSums(connection, by, filter, days),
      readSums(connection, [], filter, []),
    ]);
    if (items.length > MAX_USAGE_ITEMS) {
      const remedy = "Ask for a shorter range or fewer keys, or for one tenant, agent or model";
      throw new Refusal("invalid_request", `A report may have ${MAX_USAGE_ITEMS} items, and this has more. ${remedy}`);
    }
    return { items, total, since: filter.since, until: filter.until ?? null, timeZone };
  });
}

const NOTHING: UsageFigures = {
  tasks: 0,
  modelCalls: 0,
  inputTokens: 0,
  outputTokens: 0,
  cachedTokens: 0,
  costUsd: 0,
  knownCostUsd: 0,
  unpricedCalls: 0,
};

/**
 * SQL: rows that add up to what the filter means. Those are the totals of every quarter that the range touches, less
 * the moments of the first and the last that lie outside it, and the entries that are not summed yet.
 */
function rowsOf({ tenant, agent, agents, model, since, until }: Ranged): RawBuilder<unknown> {
  const rounded = (time: string, round: (quarters: number) => number): string =>
    new Date(round(Date.parse(time) / QUARTER_MS) * QUARTER_MS).toISOString();
  const [first, last] = [rounded(since, Math.floor), until ? rounded(until, Math.ceil) : "infinity"];
  const end = until ?? "infinity";
  const conditions = [
    ...Object.entries({ tenant, agent, model }).flatMap(([name, value]) =>
      value === undefined ? [] : [sql`${sql.ref(name)} = ${value}`],
    ),
    ...(agents ? [sql`agent = any(${agents})`] : []),
  ];
  const part = (table: string, sign: "" | "-", from: string, to: string) => sql`
    select tenant, at, agent, model, ${sql.raw(FIGURES.map((name) => `${sign}${name} as ${name}`).join(", "))}
    from ${sql.id("taskfleet", table)} where ${sql.join([sql`at >= ${from} and at < ${to}`, ...conditions], sql` and `)}`;
  const parts = [
    part("usage_totals", "", first, last),
    part("usage_moments", "-", first, since),
    part("usage_moments", "-", end, last),
    part("usage_entries", "", since, end),
  ];
  return sql`(${sql.join(parts, sql` union all `)}) used`;
}

/** The count that has each task once in a group. A filter narrows a group just as a key does. */
function taskCount(by: UsageKey[], { agent, agents, model }: UsageFilter): string {
  const ofAgent = by.includes("agent") || agent !== undefined || agents !== null;
  if (by.includes("model") || model !== undefined) return ofAgent ? "tasks_of_pair" : "tasks_of_model";
  return ofAgent ? "tasks_of_agent" : "tasks";
}

async function readSums(db: Queryable, by: UsageKey[], filter: Ranged, days: Day[]): Promise<UsageItem[]> {
  const [names, starts] = [days.map(({ name }) => name), days.map(({ start }) => start)];
  const keys: Record<UsageKey, RawBuilder<unknown>> = {
    day: sql`(${names}::text[])[width_bucket(at, ${starts}::timestamptz[])] as day`,
    tenant: sql`tenant`,
    agent: sql`agent`,
    model: sql`nullif(model, '') as model`,
  };
  const tasks = sql.ref(taskCount(by, filter));
  const figures = sql`
    sum(${tasks})::float as tasks, sum(model_calls)::float as model_calls, sum(input_tokens)::float as input_tokens,
    sum(output_tokens)::float as output_tokens, sum(cached_tokens)::float as cached_tokens,
    case when sum(unpriced_calls) = 0 then sum(nano_usd)::float / 1e9 end as cost_usd,
    sum(nano_usd)::float / 1e9 as known_cost_usd, sum(unpriced_calls)::float as unpriced_calls`;
  const places = sql.raw(by.map((_key, place) => place + 1).join());
  const { rows } = await sql<UsageItem>`
    select ${sql.join([...by.map((key) => keys[key]), figures])} from ${rowsOf(filter)}
    ${by.length > 0 ? sql`group by ${places}` : sql``}
    having sum(${tasks}) > 0 or sum(model_calls) > 0 or sum(input_tokens + output_tokens) > 0
    ${by.length > 0 ? sql`order by ${places}` : sql``} limit ${MAX_USAGE_ITEMS + 1}`.execute(query(db));
  return rows;
}

// Days are reckoned here and not by Postgres, which may lack the name that Node has for the fleet's time zone.

interface Day {
  name: string;
  start: string;
}

function dayOf(ms: number, timeZone: string): string {
  return new Date(ms).toLocaleDateString("sv-SE", { timeZone });
}

function dayAfter(day: string, days: number): string {
  return new Date(Date.parse(day) + days * DAY_MS).toISOString().slice(0, 10);
}

async function defaultStart(db: Queryable, until: string | undefined, timeZone: string): Promise<string> {
  const { now } = await query(db).selectNoFrom(NOW.as("now")).executeTakeFirstOrThrow();
  // A range that ends in the future still has the last days up to today.
  const lastDay = dayOf(Math.min(Date.parse(now), until ? Date.parse(until) - 1 : Infinity), timeZone);
  return instantOf(dayAfter(lastDay, 1 - DEFAULT_DAYS), timeZone, "start");
}

/** From the first that has any to the last, so that a range of centuries costs no more than the days that it finds. */
async function daysWithUsage(db: Queryable, filter: Ranged, timeZone: string): Promise<Day[]> {
  const extent = sql<Record<"first" | "last", string | null>>`
    select min(at) as first, max(at) as last from ${rowsOf(filter)}`;
  const [{ first, last } = { first: null, last: null }] = (await extent.execute(query(db))).rows;
  if (first === null || last === null) return [];
  const days: Day[] = [];
  const lastDay = dayOf(Date.parse(last), timeZone);
  for (let name = dayOf(Date.parse(first), timeZone); name <= lastDay; name = dayAfter(name, 1)) {
    // Where the clocks go back over midnight, `instantOf` gives the second one, and the day has begun with the first.
    let start = Date.parse(instantOf(name, timeZone, "start"));
    while (dayOf(start - QUARTER_MS, timeZone) === name) start -= QUARTER_MS;
    days.push({ name, start: new Date(start).toISOString() });
  }
  return days;
}
