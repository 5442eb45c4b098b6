import { NIL } from "uuid";
import type { StandingWebhook } from "../../sdk/config.ts";
import { derivedId } from "../db/derived-id.ts";
import type { Queryable } from "../db/postgres.ts";
import { writeQueries } from "../db/row-writer.ts";
import type { TaskRef } from "../tasks/rows.ts";
import type { TaskStore } from "../tasks/store.ts";
import { addWebhook } from "./notify.ts";
import { putWebhook, type PushConfig, type Target } from "./rows.ts";
import { standingTargets, TASK_WEBHOOK } from "./targets.ts";

/** Adds a webhook to a task that exists. It is done under the tree's lock, so that it misses no later event. */
export function attachWebhook(store: TaskStore, task: TaskRef, target: Target): Promise<void> {
  return store.change(task, (tree) => addWebhook(tree, task, target));
}

export async function detachWebhook(db: Queryable, task: TaskRef, name: string): Promise<void> {
  await remove(db, "id = $1", derivedId(task.id, name));
}

/** The webhook that came with a task through the task API. */
export async function readTaskWebhook(db: Queryable, task: TaskRef): Promise<Target | undefined> {
  const { rows } = await db.query<Target>(
    `select $2::text as name, url, format, types, secret, headers, push_config as "pushConfig"
     from taskfleet.webhooks where id = $1`,
    [derivedId(task.id, TASK_WEBHOOK), TASK_WEBHOOK],
  );
  return rows[0];
}

/** Oldest first. */
export async function readPushConfigs(db: Queryable, task: TaskRef): Promise<PushConfig[]> {
  const { rows } = await db.query<{ config: PushConfig }>(
    `select push_config as config from taskfleet.webhooks
     where root_id = $1 and task_id = $2 and push_config is not null order by created_at`,
    [task.rootId, task.id],
  );
  return rows.map(({ config }) => config);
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
  if (removeOthers) await remove(db, "root_id is null and id <> all($1)", ids);
}

/** The sender cancels any delivery that commits after this. */
async function remove(db: Queryable, condition: string, value: unknown): Promise<void> {
  await db.query(
    `with removed as (delete from taskfleet.webhooks where ${condition} returning id, url)
     update taskfleet.deliveries d set state = 'canceled', claimed_at = null
     from removed where d.url = removed.url and d.webhook_id = removed.id and d.state = 'pending'`,
    [value],
  );
}

/** The secret of every webhook that has none of its own: the setting, or else the one that the migration made. */
export async function readFleetSecret(db: Queryable, setting: string | undefined): Promise<string> {
  if (setting !== undefined) return setting;
  const { rows } = await db.query<{ value: string }>("select value from taskfleet.secrets where name = 'webhooks'");
  if (!rows[0]) throw new Error("taskfleet.secrets has lost the webhook secret: set TASKFLEET_WEBHOOK_SECRET");
  return rows[0].value;
}
