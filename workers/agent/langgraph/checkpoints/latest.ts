import type { Queryable } from "../../../../shared/db/postgres.ts";
import { startingScope } from "../../../../shared/tasks/branch.ts";
import type { TaskRow } from "../../../../shared/tasks/rows.ts";
import type { Hex, Serialized } from "./tables.ts";

// Finds checkpoints by the tasks that stored them.

/** The id of the checkpoint that was last stored under a scope. */
export async function findLatest(db: Queryable, scope: string, namespace: string): Promise<string | undefined> {
  const { rows } = await db.query<{ id: string }>({
    name: "latest-checkpoint",
    text: "select id from taskfleet.checkpoints where scope = $1 and namespace = $2 order by position desc limit 1",
    values: [scope, namespace],
  });
  return rows[0]?.id;
}

/** The graph's own, which is "", and those of its subgraphs. */
export async function findNamespaces(db: Queryable, scope: string): Promise<string[]> {
  const { rows } = await db.query<{ namespace: string }>(
    "select distinct namespace from taskfleet.checkpoints where scope = $1",
    [scope],
  );
  return rows.map(({ namespace }) => namespace);
}

/** A root task of one agent that left a state, or the past that a branch was given. */
export interface Completed {
  /** The task, and those that it retried. */
  taskIds: string[];
  historyEnd: number;
  /** The position of its reply in the transcript. */
  repliedAt: number;
  /** The last checkpoint of the graph, under "", and of each subgraph that keeps its own state. */
  checkpoints: Record<string, string>;
  /** Of the graph's last checkpoint. */
  metadata: Hex;
}

/** A subgraph that keeps its own state has no graph task's id in its namespace. */
const IS_KEPT = "namespace !~ ':'";

const stateIn = (scope: string): string => `
  select json_object_agg(namespace, id) as checkpoints, min(metadata::text) filter (where namespace = '') as metadata
  from (select distinct on (namespace) namespace, id, metadata from taskfleet.checkpoints
        where scope = ${scope} and ${IS_KEPT} order by namespace, position desc) last
  having bool_or(namespace = '')`;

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
    lateral (${stateIn("t.scope")}) state
  where t.context_id = $1 and t.tenant = $2 and t.agent = $3 and t.state = 'completed'
  order by reply.position desc limit 1`;

/** The task that this task's agent last completed in its context. */
export async function findLastCompleted(db: Queryable, task: TaskRow): Promise<Completed | undefined> {
  const values = [task.contextId, task.tenant, task.agent];
  return (await db.query<Completed>({ name: "last-completed", text: LAST_COMPLETED, values })).rows[0];
}

/** The tasks that this task's agent has completed since it began. The transcript knows those that retention has deleted. */
export async function findOvertakers(db: Queryable, task: TaskRow): Promise<string[]> {
  const { rows } = await db.query<{ ids: string[] }>(
    `select ${triesOf("(reply.turn->>'taskId')::uuid")} as ids from taskfleet.turns reply
     where context_id = $1 and tenant = $2 and position > $3 and turn->>'state' = 'completed' and turn->>'agent' = $4`,
    [task.contextId, task.tenant, task.historyEnd, task.agent],
  );
  return rows.flatMap(({ ids }) => ids);
}

/** The state that the context was given, if it began as a branch of this task's agent. */
export async function findBranchPast(db: Queryable, task: TaskRow): Promise<Completed | undefined> {
  const { rows } = await db.query<{ id: string; historyEnd: number }>(
    `select id, history_end as "historyEnd"
     from (select * from taskfleet.tasks where context_id = $1 and tenant = $2 and parent_id is null
           order by created_at limit 1) first
     where from_checkpoint is not null and entry_agent = $3`,
    [task.contextId, task.tenant, task.agent],
  );
  const [first] = rows;
  if (!first) return undefined;
  // A task's first scope is its id.
  const scope = startingScope({ scope: first.id });
  const [state] = (await db.query<Pick<Completed, "checkpoints" | "metadata">>(stateIn("$1"), [scope])).rows;
  return state && { ...state, taskIds: [], historyEnd: first.historyEnd, repliedAt: 0 };
}

/** What one task did to the state of a graph or of a subgraph. */
export interface Stretch {
  namespace: string;
  /** The checkpoint that the task went on from. */
  baseId: string | null;
  lastId: string;
}

/** Leaves out the checkpoints that the fleet added, which an earlier run may have stored just before it was cut off. */
export async function findStretches(db: Queryable, scope: string): Promise<Stretch[]> {
  const { rows } = await db.query<Stretch>(
    `select namespace, (array_agg(parent_id order by position))[1] as "baseId",
       (array_agg(id order by position desc))[1] as "lastId"
     from taskfleet.checkpoints
     where scope = $1 and ${IS_KEPT} and convert_from(metadata, 'utf8')::json->'taskfleet' is null
     group by namespace`,
    [scope],
  );
  return rows;
}

const WRITES = `
  taskfleet.checkpoints c join taskfleet.checkpoint_writes w
    on (w.thread, w.tenant, w.namespace, w.checkpoint_id) = (c.thread, c.tenant, c.namespace, c.id)`;

export interface ChannelRef {
  namespace: string;
  channel: string;
}

/** What a task's nodes wrote to a channel, step by step, in the order in which LangGraph applied it. */
export async function readUpdates(db: Queryable, task: TaskRow, of: ChannelRef): Promise<Serialized[][]> {
  const { rows } = await db.query<{ step: Serialized[] }>(
    `select json_agg(json_build_object('channel', channel, 'type', type, 'value', value)
       order by path collate "C", graph_task collate "C", index) as step
     from ${WRITES} where c.scope = $1 and c.namespace = $2 and w.channel = $3
     group by c.position order by c.position`,
    [task.scope, of.namespace, of.channel],
  );
  return rows.map(({ step }) => step);
}

/** How many times other tasks of a task's context wrote to a channel. */
export async function countUpdates(db: Queryable, task: TaskRow, of: ChannelRef, taskIds: string[]): Promise<number> {
  const { rows } = await db.query<{ count: number }>(
    `select count(*)::integer from ${WRITES}
     where c.thread = $1 and c.tenant = $2 and c.agent = $3 and c.namespace = $4 and w.channel = $5
       and c.root_id = any($6)`,
    [task.contextId, task.tenant, task.agent, of.namespace, of.channel, taskIds],
  );
  return rows[0]?.count ?? 0;
}
