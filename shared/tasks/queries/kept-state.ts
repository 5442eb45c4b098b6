import { sql } from "kysely";
import { stateLeftIn, type LeftState } from "../../checkpoints/index.ts";
import type { Queryable } from "../../db/index.ts";
import { query } from "../model/tables.ts";
import { startingScope, type TaskRow } from "../model/task.ts";
import { rootsOf } from "./tasks.ts";

// A graph goes on from the state that its last completed task in the context left. These queries find such tasks.

/** A root task of one agent that left a state, or the past that a branch was given. */
export interface Completed extends LeftState {
  /** The task, and those that it retried. */
  taskIds: string[];
  historyEnd: number;
  /** The position of its reply in the transcript. */
  repliedAt: number;
}

/** The id of a task, and of those that it retried. */
const triesOf = (taskId: string): string => `
  array(with recursive tries (id) as (
      select ${taskId}
      union all
      select retry_of from tries join taskfleet.tasks using (id) where retry_of is not null)
    select id::text from tries)`;

// The transcript has the order in which tasks completed, and an index by which the last is found without the others.
// "offset 0" keeps the planner to that index.
const LAST_COMPLETED = `
  select t.history_end as "historyEnd", reply.position as "repliedAt", state.*, ${triesOf("t.id")} as "taskIds"
  from (select position, turn from taskfleet.turns
        where context_id = $1 and tenant = $2 order by position desc offset 0) reply,
    lateral (select * from taskfleet.tasks
             where id = (reply.turn->>'taskId')::uuid and reply.turn->>'kind' = 'reply' offset 0) t,
    lateral (${stateLeftIn("t.scope")}) state
  where t.context_id = $1 and t.tenant = $2 and t.agent = $3 and t.state = 'completed'
  order by reply.position desc limit 1`;

/** The task that this task's agent last completed in its context. */
export async function findLastCompleted(db: Queryable, task: TaskRow): Promise<Completed | undefined> {
  const values = [task.contextId, task.tenant, task.agent];
  return (await db.query<Completed>({ name: "last-completed", text: LAST_COMPLETED, values })).rows[0];
}

/** The tasks that this task's agent has completed since it began. The transcript knows those that retention has deleted. */
export async function findOvertakers(db: Queryable, task: TaskRow): Promise<string[]> {
  const { contextId, tenant, agent, historyEnd } = task;
  const rows = await query(db)
    .selectFrom("turns as reply")
    .select(sql.raw<string[]>(triesOf("(reply.turn->>'taskId')::uuid")).as("ids"))
    .where((eb) => eb.and({ contextId, tenant }))
    .where("position", ">", historyEnd ?? 0)
    .where(sql`turn->>'state'`, "=", "completed")
    .where(sql`turn->>'agent'`, "=", agent)
    .execute();
  return rows.flatMap(({ ids }) => ids);
}

/** The state that the context was given, if it began as a branch of this task's agent. */
export async function findBranchPast(db: Queryable, task: TaskRow): Promise<Completed | undefined> {
  const first = await rootsOf(db, task)
    .select(["id", "historyEnd", "fromCheckpoint", "entryAgent"])
    .orderBy("createdAt")
    .limit(1)
    .executeTakeFirst();
  if (!first?.fromCheckpoint || first.entryAgent !== task.agent) return undefined;
  // A task's first scope is its id.
  const [state] = (await db.query<LeftState>(stateLeftIn("$1"), [startingScope({ scope: first.id })])).rows;
  return state && { ...state, taskIds: [], historyEnd: first.historyEnd ?? 0, repliedAt: 0 };
}
