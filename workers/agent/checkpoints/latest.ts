import type { Queryable } from "../../../shared/db/postgres.ts";
import { startingScope } from "../../../shared/tasks/branch.ts";
import type { TaskRow } from "../../../shared/tasks/rows.ts";

/** The id of the checkpoint that was last stored under a scope. */
export async function findLatest(db: Queryable, scope: string, namespace: string): Promise<string | undefined> {
  const { rows } = await db.query<{ id: string }>({
    name: "latest-checkpoint",
    text: "select id from taskfleet.checkpoints where scope = $1 and namespace = $2 order by position desc limit 1",
    values: [scope, namespace],
  });
  return rows[0]?.id;
}

export interface LastCompleted {
  scope: string;
  /** The task, and those that it retried. Its state holds their turns, and every turn up to `historyEnd`. */
  taskIds: string[];
  historyEnd: number;
}

/** The root task that the agent last completed in this context, if it left a state. A branch has its copied past. */
export async function findLastCompleted(db: Queryable, task: TaskRow): Promise<LastCompleted | undefined> {
  if (task.fromCheckpoint !== null && task.handoffs === 0) {
    return { scope: startingScope(task), taskIds: [], historyEnd: task.historyEnd ?? 0 };
  }
  if (!task.historyEnd) return undefined;
  const { rows } = await db.query<LastCompleted>({
    name: "last-completed",
    text: `
      with roots as (select * from taskfleet.tasks where context_id = $1 and tenant = $2 and parent_id is null)
      select scope, history_end as "historyEnd", array(select id::text from roots where scope = t.scope) as "taskIds"
      from roots t
      where agent = $3 and state = 'completed' and exists (select from taskfleet.checkpoints where scope = t.scope)
      order by updated_at desc limit 1`,
    values: [task.contextId, task.tenant, task.agent],
  });
  return rows[0];
}
