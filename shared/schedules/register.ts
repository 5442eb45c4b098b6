import { sql } from "kysely";
import { allOf, type Queryable } from "../db/index.ts";
import { DEFAULT_TENANT } from "../keys/index.ts";
import type { CheckedSchedule } from "./definition.ts";
import { findSchedule, newRow, readNow, redefine } from "./schedules.ts";
import { query } from "./tables.ts";

export interface Registration {
  /** The fleet's, for a schedule that names none. */
  timezone: string;
  /**
   * Which schedules that the config lacks are deleted: those of its earlier versions, or of every config. A lone
   * worker's config may be older than the fleet's, or only a part of it, so it removes none.
   */
  remove: "none" | "own" | "all";
}

/**
 * Brings the stored schedules into step with a config's, in the caller's transaction. Each keeps its pause and its next
 * tick. One that the API made under the same name becomes the config's.
 */
export async function registerSchedules(
  db: Queryable,
  { agents, schedules }: { agents: { name: string }[]; schedules: CheckedSchedule[] },
  { timezone, remove }: Registration,
): Promise<void> {
  // Processes that start together go one after the other, so that they cannot deadlock.
  await db.query("select pg_advisory_xact_lock(hashtextextended('taskfleet/schedules', 0))");
  const configAgents = agents.map(({ name }) => name);
  const now = await readNow(db);
  for (const schedule of schedules) {
    const definition = { ...schedule, timezone: schedule.timezone ?? timezone };
    await query(db)
      .insertInto("schedules")
      .values({ ...newRow(DEFAULT_TENANT, definition, now), configAgents })
      .onConflict((conflict) => conflict.columns(["tenant", "name"]).doUpdateSet({ configAgents }))
      .execute();
    await redefine(db, await findSchedule(db, { tenant: DEFAULT_TENANT, agents: null }, schedule.name), definition);
  }
  if (remove === "none") return;
  // Other configs may serve agents on the same database. One that shares an agent with this one is an earlier version.
  await query(db)
    .deleteFrom("schedules")
    .where("configAgents", "is not", null)
    .where("name", "<>", allOf(schedules.map(({ name }) => name)))
    .$if(remove === "own", (others) => others.where(sql<boolean>`config_agents && ${configAgents}`))
    .execute();
}
