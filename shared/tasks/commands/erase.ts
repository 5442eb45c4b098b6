import { sql } from "kysely";
import { deleteThreads, deleteTreeCheckpoints } from "../../checkpoints/index.ts";
import { anyOf, transaction, type Pool, type Queryable } from "../../db/index.ts";
import { Refusal } from "../../errors.ts";
import { deleteConversationTokens } from "../../keys/index.ts";
import { deleteContextValues, releaseValues } from "../../large-values/index.ts";
import { deleteTreeEffects } from "../../ledger/index.ts";
import { deleteTreeWebhooks } from "../../webhooks/index.ts";
import { query, REF } from "../model/tables.ts";
import type { ContextRef, TaskRef } from "../model/task.ts";
import { hasOpenOutcome } from "../queries/approvals.ts";
import { rootsOf } from "../queries/tasks.ts";
import { waitForContext } from "../store/load-trees.ts";
import type { TaskStore } from "../store/store.ts";
import { cancelTask } from "./respond.ts";

interface Root extends TaskRef {
  entryAgent: string;
  owner: string | null;
  open: boolean;
  /** Whether its tree has an external call that is under way, or whose outcome a person has yet to decide. */
  hasOpenOutcome: boolean;
}

const OF_TREE = ["events", "waits", "map_items", "signals", "steps"] as const;
/** Tasks may keep arriving while the open ones are being canceled. */
const MAX_ROUNDS = 10;

/**
 * Cancels a conversation's open tasks, and deletes all that the fleet holds of it in one transaction. `check` may throw
 * to stop that, and sees every root that is about to be touched. Resolves with false if there was nothing to erase.
 */
export async function eraseContext(
  { db, store }: { db: Pool; store: TaskStore },
  context: ContextRef,
  check: (roots: Root[]) => void,
): Promise<boolean> {
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const { open, deleted } = await deleteIfEnded(db, context, check);
    if (open.length === 0) return deleted > 0;
    // The newest go first, so that none of them is given the turn.
    for (const root of open) await cancelTask(store, root).catch(unlessEnded);
  }
  throw new Refusal("context_busy", "The conversation keeps getting new tasks: stop sending them, and ask again");
}

/** A task that has ended has no lease, so no worker or tool can write for it afterwards. */
function deleteIfEnded(db: Pool, context: ContextRef, check: (roots: Root[]) => void) {
  return transaction(db, {}, async (connection) => {
    await waitForContext(connection, context);
    const roots: Root[] = await rootsOf(connection, context)
      .select([...REF, "entryAgent", "owner", sql<boolean>`phase <> 'ended'`.as("open")])
      .select((eb) => hasOpenOutcome(eb.ref("tasks.id")).as("hasOpenOutcome"))
      .orderBy("createdAt", "desc")
      .execute();
    check(roots);
    const open = roots.filter((root) => root.open);
    if (open.length > 0) return { open, deleted: 0 };
    await deleteTrees(connection, roots);
    await deleteEmptyContexts(connection, [context]);
    const tokens = await deleteConversationTokens(connection, context.tenant, context.contextId);
    return { open, deleted: roots.length + tokens };
  });
}

function unlessEnded(error: unknown): void {
  if (!(error instanceof Refusal && error.code === "task_ended")) throw error;
}

/** Deletes whole trees, which have ended, under their contexts' locks. Their turns stay in the transcript. */
export async function deleteTrees(db: Queryable, roots: TaskRef[]): Promise<void> {
  const ids = roots.map(({ id }) => id);
  // Spans and labels go with their tasks. A row of `remote_tasks` holds only ids, and stays until the other server has been told.
  const tasksAndArtifacts = query(db)
    .with("gone", (statement) => statement.deleteFrom("tasks").where("rootId", "=", anyOf(ids)).returning("id"))
    .deleteFrom("artifacts")
    .where("taskId", "=", sql<string>`any(array(select id from gone))`);
  const taken = query(db).selectFrom("waits").select("signalId").where("rootId", "=", anyOf(ids));
  await query(db)
    .deleteFrom("signals")
    .where("id", "=", sql<string>`any(array(${taken}))`)
    .execute();
  await Promise.all([
    ...OF_TREE.map((table) => query(db).deleteFrom(table).where("rootId", "=", anyOf(ids)).execute()),
    deleteTreeEffects(db, ids),
    deleteTreeWebhooks(db, ids),
    deleteTreeCheckpoints(db, roots),
    releaseValues(db, roots),
    tasksAndArtifacts.execute(),
  ]);
}

const DELETE_UNUSED_TRANSCRIPTS = `
  with empty as materialized (
    select distinct * from unnest($1::text[], $2::text[]) as context (id, tenant)
    where not exists (select from taskfleet.tasks t where t.context_id = context.id and t.tenant = context.tenant)),
  transcripts as (delete from taskfleet.turns where (context_id, tenant) in (table empty))
  select id as "contextId", tenant from empty`;

/** Under their locks, deletes the transcript, checkpoints and large values of each of these contexts that has no task left. */
export async function deleteEmptyContexts(db: Queryable, contexts: ContextRef[]): Promise<void> {
  const columns = [contexts.map(({ contextId }) => contextId), contexts.map(({ tenant }) => tenant)];
  const { rows: empty } = await db.query<ContextRef>(DELETE_UNUSED_TRANSCRIPTS, columns);
  await Promise.all([deleteThreads(db, empty), deleteContextValues(db, empty)]);
}
