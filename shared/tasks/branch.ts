import { NIL } from "uuid";
import type { Metadata } from "../../sdk/client/schemas.ts";
import { derivedId } from "../db/derived-id.ts";
import type { Queryable } from "../db/postgres.ts";
import { rowWriter } from "../db/row-writer.ts";
import { Refusal } from "./refusal.ts";
import type { TaskRow } from "./rows.ts";
import type { Tree } from "./tree.ts";

// A branch is a new context that begins as a copy of another's past, so nothing that it does can reach the original.

export interface BranchPoint {
  checkpointId: string;
  contextId: string;
  /** The agent whose state it is. */
  agent: string;
  /** Of the task that stored it. */
  entryAgent: string;
  metadata: Metadata;
  /** Whether the checkpoint is the state that a completed task left. */
  finished: boolean;
  /** The positions of the turns before that task, or up to its reply if it is `finished`. */
  turns: number[];
}

const FIND_POINT = `
  select c.id as "checkpointId", c.thread as "contextId", c.agent, t.entry_agent as "entryAgent", t.metadata,
    finished, array(select generate_series(1, case when not finished then t.history_end else (
      select max(position) from taskfleet.turns
      where context_id = c.thread and tenant = c.tenant and turn->>'taskId' = t.id::text) end)) as turns
  from taskfleet.checkpoints c join taskfleet.tasks t on t.id = c.root_id,
    lateral (select t.state = 'completed' and t.scope = c.scope and not exists (
      select from taskfleet.checkpoints where scope = c.scope and namespace = '' and position > c.position) as finished) f
  where c.id = $1 and c.tenant = $2 and c.agent is not null and c.namespace = ''`;

export async function findBranchPoint(db: Queryable, tenant: string, id: string): Promise<BranchPoint | undefined> {
  return (await db.query<BranchPoint>(FIND_POINT, [id, tenant])).rows[0];
}

/** Where a branch's copied checkpoints are. They are apart from its own, from which it would resume with no input. */
export function startingScope({ scope }: Pick<TaskRow, "scope">): string {
  return derivedId(scope, "branch");
}

interface Copy {
  tenant: string;
  source: string;
  target: string;
  checkpointId: string;
  finished: boolean;
  turns: number[];
  scope: string;
  rootId: string;
}

const VERSIONS = "json_each_text(convert_from(c.checkpoint, 'utf8')::json->'channel_versions')";
const HOLDS_WANTED = `(v.thread, v.tenant, v.namespace, v.channel, v.version)
  = (c.thread, c.tenant, c.namespace, wanted.key, wanted.value)`;

/**
 * With the checkpoint go those of subgraphs that keep their own state: the same task's, or else a completed one's.
 * Its pending writes stay behind. A delta channel has no value, and is rebuilt from the ancestors: so they go too,
 * under no scope, with what they hold of such channels.
 */
const copyPast = rowWriter<Copy>(
  "copy-past",
  {
    tenant: "text",
    source: "text",
    target: "text",
    checkpointId: "text",
    finished: "boolean",
    turns: "integer[]",
    scope: "uuid",
    rootId: "uuid",
  },
  (rows) => `
    with recursive copies as (select * from ${rows}),
    chosen as (
      select distinct on (r."rootId", c.namespace) c.*, r.target, r.scope as new_scope, r."rootId" as new_root
      from copies r
      join taskfleet.checkpoints point
        on (point.thread, point.tenant, point.namespace, point.id) = (r.source, r.tenant, '', r."checkpointId")
      join taskfleet.checkpoints c on (c.thread, c.tenant, c.agent) = (point.thread, point.tenant, point.agent)
        and c.namespace !~ ':' and (c.position <= point.position or r.finished and c.scope = point.scope)
      where c.scope in (point.scope, '${NIL}') or c.scope in (
        select scope from taskfleet.tasks where context_id = r.source and tenant = r.tenant and state = 'completed')
      order by r."rootId", c.namespace, c.scope = point.scope desc, c.position desc),
    lineage as (
      select *, false as is_ancestor, array(
        select wanted.key from ${VERSIONS} wanted where wanted.key !~ '^(__|branch:to:)' and not exists (
          select from taskfleet.checkpoint_values v where ${HOLDS_WANTED})) as valueless
      from chosen c
      union all
      select parent.*, c.target, '${NIL}', c.new_root, true, c.valueless
      from lineage c join taskfleet.checkpoints parent
        on (parent.thread, parent.tenant, parent.namespace, parent.id) = (c.thread, c.tenant, c.namespace, c.parent_id)
      where cardinality(c.valueless) > 0),
    copied_turns as (
      insert into taskfleet.turns (context_id, tenant, position, turn)
      select r.target, r.tenant, wanted.place, t.turn
      from copies r, unnest(r.turns) with ordinality wanted (position, place), taskfleet.turns t
      where (t.context_id, t.tenant, t.position) = (r.source, r.tenant, wanted.position)),
    copied_values as (
      insert into taskfleet.checkpoint_values (thread, tenant, namespace, channel, version, root_id, type, value)
      select c.target, v.tenant, v.namespace, v.channel, v.version, c.new_root, v.type, v.value
      from lineage c, ${VERSIONS} wanted, taskfleet.checkpoint_values v
      where ${HOLDS_WANTED} and (not is_ancestor or v.channel = any(valueless))
      on conflict do nothing),
    copied_writes as (
      insert into taskfleet.checkpoint_writes
        (thread, tenant, namespace, checkpoint_id, graph_task, index, path, root_id, channel, type, value)
      select c.target, w.tenant, w.namespace, c.id, w.graph_task, w.index, w.path, c.new_root, w.channel, w.type, w.value
      from lineage c join taskfleet.checkpoint_writes w
        on (w.thread, w.tenant, w.namespace, w.checkpoint_id) = (c.thread, c.tenant, c.namespace, c.id)
      where is_ancestor and w.channel = any(valueless))
    insert into taskfleet.checkpoints (thread, tenant, namespace, id, parent_id, scope, root_id, checkpoint, metadata)
    select target, tenant, namespace, id, parent_id, new_scope, new_root, checkpoint, metadata from lineage`,
);

/** Gives a task that was just added the past of a checkpoint. */
export function beginBranch(tree: Tree, task: TaskRow, point: BranchPoint): void {
  const { checkpointId, contextId, finished, turns } = point;
  if (tree.turns > 0 || tree.rival.length > 0) {
    const message = `A branch begins a new conversation, and ${task.contextId} has begun: leave out contextId`;
    throw new Refusal("invalid_request", message);
  }
  const { tenant, rootId } = task;
  const scope = startingScope(task);
  tree.write(
    copyPast({ tenant, source: contextId, target: task.contextId, checkpointId, finished, turns, scope, rootId }),
  );
  tree.turns = turns.length;
}
