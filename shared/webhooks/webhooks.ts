import { expressionBuilder, type Expression, type ExpressionBuilder, type SqlBool } from "kysely";
import { NIL } from "uuid";
import type { StandingWebhook } from "../../sdk/config.ts";
import { allOf, anyOf, derivedId, writeQueries, type Queryable, type Schema } from "../db/index.ts";
import { putWebhook, query, webhooks } from "./tables.ts";
import { standingTargets, TASK_WEBHOOK, type PushConfig, type Target } from "./targets.ts";

interface TaskIds {
  id: string;
  rootId: string;
}

export async function detachWebhook(db: Queryable, task: TaskIds, name: string): Promise<void> {
  await remove(db, (eb) => eb("id", "=", derivedId(task.id, name)));
}

/** By task id, the webhooks that came with these tasks through the task API. */
export async function readTaskWebhooks(db: Queryable, tasks: TaskIds[]): Promise<Map<string | null, Target>> {
  const rows = await query(db)
    .selectFrom("webhooks")
    .select(["taskId", "url", "format", "types", "secret", "headers", "pushConfig"])
    .where("id", "=", anyOf(tasks.map(({ id }) => derivedId(id, TASK_WEBHOOK))))
    .execute();
  return new Map(rows.map(({ taskId, ...webhook }) => [taskId, { ...webhook, name: TASK_WEBHOOK }]));
}

/** Oldest first. */
export async function readPushConfigs(db: Queryable, { id: taskId, rootId }: TaskIds): Promise<PushConfig[]> {
  const webhooks = query(db)
    .selectFrom("webhooks")
    .select("pushConfig")
    .where((eb) => eb.and({ rootId, taskId }));
  return (await webhooks.orderBy("createdAt").execute()).flatMap(({ pushConfig }) => pushConfig ?? []);
}

/**
 * Records a config's standing webhooks, for the roles that load no config. A lone worker's config may be older than the
 * fleet's, or only a part of it, so it must not `removeOthers`.
 */
export async function registerStandingWebhooks(
  db: Queryable,
  webhooks: StandingWebhook[],
  { removeOthers }: { removeOthers: boolean },
): Promise<void> {
  const rows = standingTargets(webhooks)
    .map((target) => ({ ...target, id: derivedId(NIL, target.name), tenant: null, rootId: null, taskId: null }))
    // In one order, so that two processes that register at once cannot deadlock.
    .toSorted((a, b) => (a.id < b.id ? -1 : 1));
  for (const query of writeQueries(rows.map(putWebhook))) await db.query(query);
  const ids = rows.map(({ id }) => id);
  if (removeOthers) await remove(db, (eb) => eb("rootId", "is", null).and("id", "<>", allOf(ids)));
}

/** Removes webhooks, and cancels their pending deliveries. The sender cancels any that commits after this. */
async function remove(
  db: Queryable,
  which: (eb: ExpressionBuilder<Schema<typeof webhooks>, "webhooks">) => Expression<SqlBool>,
): Promise<void> {
  await query(db)
    .with("removed", (statement) =>
      statement.deleteFrom("webhooks").where(which(expressionBuilder())).returning(["id", "url"]),
    )
    .updateTable("deliveries as d")
    .from("removed")
    .set({ state: "canceled", claimedAt: null })
    .whereRef("d.url", "=", "removed.url")
    .whereRef("d.webhookId", "=", "removed.id")
    .where("d.state", "=", "pending")
    .execute();
}

/** Deletes the webhooks and the deliveries of these task trees. */
export async function deleteTreeWebhooks(db: Queryable, rootIds: string[]): Promise<void> {
  await query(db).deleteFrom("deliveries").where("rootId", "=", anyOf(rootIds)).execute();
  await query(db).deleteFrom("webhooks").where("rootId", "=", anyOf(rootIds)).execute();
}
