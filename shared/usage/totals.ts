import { sql } from "kysely";
import { deleteInBatches, type Queryable } from "../db/index.ts";
import { FIGURES, QUARTER_MS, usageMoments } from "./tables.ts";

const ENTRIES_AT_ONCE = 5_000;
const COLUMNS = `(tenant, at, agent, model, ${FIGURES.join(", ")})`;
const SUMS = FIGURES.map((name) => `sum(${name})`).join(", ");

// One statement moves the entries, so a report finds each of them in just one place, whatever becomes of this process.
// The totals are written in order of key, so that two workers that do this at once cannot deadlock.
const SUM_ENTRIES = `
  with taken as (
    delete from taskfleet.usage_entries
    where ctid = any(array(select ctid from taskfleet.usage_entries limit ${ENTRIES_AT_ONCE} for update skip locked))
    returning *),
  moments as (
    insert into taskfleet.usage_moments ${COLUMNS}
    select tenant, at, agent, model, ${SUMS} from taken group by 2, 1, 3, 4),
  totals as (
    insert into taskfleet.usage_totals as t ${COLUMNS}
    select tenant, date_bin('${QUARTER_MS} ms', at, timestamptz 'epoch'), agent, model, ${SUMS}
    from taken group by 1, 2, 3, 4 order by 1, 2, 3, 4
    on conflict (tenant, at, agent, model) do update
    set ${FIGURES.map((name) => `${name} = t.${name} + excluded.${name}`).join(", ")})
  select count(*)::integer as count from taken`;

/** Adds the waiting entries to the totals. That changes no report, and only keeps it from having many rows to read. */
export async function sumUsageEntries(db: Queryable, signal?: AbortSignal): Promise<void> {
  while (!signal?.aborted) {
    const { rows } = await db.query<{ count: number }>(SUM_ENTRIES);
    if (rows[0]?.count !== ENTRIES_AT_ONCE) return;
  }
}

export function deleteOldMoments(db: Queryable, cutoff: string, signal?: AbortSignal): Promise<void> {
  return deleteInBatches(db, usageMoments, sql`at < ${cutoff}`, signal);
}
