import { sql } from "kysely";
import { isFinal, type Actor } from "../../../sdk/client/schemas.ts";
import type { Pool } from "../../db/index.ts";
import { Refusal } from "../../errors.ts";
import { readTaskWebhooks } from "../../webhooks/index.ts";
import { endTask } from "../model/state-machine.ts";
import { query } from "../model/tables.ts";
import type { TaskRef } from "../model/task.ts";
import { scanTasks, type Found, type TaskFilter } from "../queries/task-filter.ts";
import { readSomeTasks } from "../queries/tasks.ts";
import type { TaskStore } from "../store/store.ts";
import { retryRef, retryTask } from "./submit.ts";

// Retrying or canceling all the tasks of a filter. Each task is a change of its own, just as if it had been named, and the
// action stores nothing else. So it may be cut off anywhere, and a repeat finds only what is left to do.
//
// Both go from the oldest to the newest. Retries thus keep their order in a conversation, and a parent is canceled before
// its children, whose ends it would otherwise act on.

/** The most changes that an action has in the store at once. The store takes tenants in turn. */
const AT_ONCE = 64;

export interface BulkAction {
  db: Pool;
  store: TaskStore;
  filter: TaskFilter;
  dryRun: boolean;
}

/** Runs `store`, which adds the task, or refuses to. */
type Admit = <Stored>(task: TaskRef, store: () => Promise<Stored>) => Promise<Stored>;

/** Yields how many more have been retried, after each batch. Tasks that fail once it has begun are left alone. */
export async function* retryAll(action: BulkAction, admit: Admit, sentBy: Actor): AsyncGenerator<number, void> {
  const { db, store, filter, dryRun } = action;
  if ((filter.state ?? "failed") !== "failed" || filter.parentId) return;
  const start = await now(db);
  // A change may be stamped with a time that is a moment in the past, so the cut-off alone could let one of these in.
  const made = new Set<string>();
  const isRetryable = ({ id, updatedAt, failureIsFinal, retriedAs }: Found): boolean =>
    !failureIsFinal && retriedAs === null && Date.parse(updatedAt) <= Date.parse(start) && !made.has(id);

  for await (const { found } of scanBefore(db, { ...filter, state: "failed", parentId: null }, start)) {
    const ids = found.filter(isRetryable).map(({ id }) => id);
    yield dryRun ? ids.length : 0;
    for await (const tasks of dryRun ? [] : readSomeTasks(db, ids, AT_ONCE)) {
      const webhooks = await readTaskWebhooks(db, tasks);
      yield* tally(
        tasks.map(async (failed) => {
          const webhook = webhooks.get(failed.id);
          const retry = await admit(retryRef(failed), () => retryTask(store, failed, { webhook, sentBy }));
          made.add(retry.id);
          return retry.created;
        }),
      );
    }
  }
}

/** The same for cancels. A task that ends with an ancestor which is canceled is not counted. */
export async function* cancelAll({ db, store, filter, dryRun }: BulkAction): AsyncGenerator<number, void> {
  const { state = "open", agent } = filter;
  if (state !== "open" && isFinal(state)) return;
  const cancel = (ref: TaskRef): Promise<boolean> =>
    store.change(ref, (tree) => {
      const task = tree.openTask(ref.id);
      // It may have begun, been answered or changed hands since it was found.
      if (!task || (state !== "open" && task.state !== state) || task.agent !== (agent ?? task.agent)) return false;
      endTask(tree, task, { state: "canceled" });
      return true;
    });

  const parents = new Set<string>();
  for await (const { found } of scanBefore(db, { ...filter, state }, await now(db))) {
    for (const { id, children } of found) if (children > 0) parents.add(id);
    const tops = found.filter(({ ancestors }) => !ancestors.some((id) => parents.has(id)));
    yield dryRun ? tops.length : 0;
    while (!dryRun && tops.length > 0) yield* tally(tops.splice(0, AT_ONCE).map(cancel));
  }
}

function scanBefore(db: Pool, filter: TaskFilter, start: string): ReturnType<typeof scanTasks> {
  const until = filter.until && Date.parse(filter.until) < Date.parse(start) ? filter.until : start;
  return scanTasks(db, { ...filter, until }, "asc");
}

async function now(db: Pool): Promise<string> {
  const time = query(db).selectNoFrom(sql<string>`clock_timestamp()`.as("now"));
  return (await time.executeTakeFirstOrThrow()).now;
}

/** Yields how many of these changes were made, and then throws if one failed. A task that was erased is no failure. */
async function* tally(changes: Promise<boolean>[]): AsyncGenerator<number, void> {
  const results = await Promise.allSettled(changes);
  yield results.filter((result) => result.status === "fulfilled" && result.value).length;
  for (const result of results) {
    if (result.status === "rejected" && !(result.reason instanceof Refusal)) throw result.reason;
  }
}
