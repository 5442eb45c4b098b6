import { NIL } from "uuid";
import { column, rowWriter } from "../db/index.ts";
import { copyReferredValues } from "../large-values/index.ts";
import { CONTROL_CHANNELS, PER_CALL_NAMESPACE } from "./langgraph-internals.ts";
import { IN_PIECES, values, writes } from "./tables.ts";

const VERSIONS = "json_each_text(convert_from(c.checkpoint, 'utf8')::json->'channel_versions')";

const HOLDS_WANTED = `(v.thread, v.tenant, v.namespace, v.channel, v.version)
  = (c.thread, c.tenant, c.namespace, wanted.key, wanted.value)`;

/**
 * Copies a checkpoint to a new thread, for a branch. The last checkpoint of each subgraph that keeps its own state goes
 * with it: the same task's, or else a completed task's. Its pending writes stay behind, since the branch does something
 * else next. A delta channel stores no value, and LangGraph rebuilds it from the checkpoint's ancestors. So those are
 * copied too, under no scope, with what they hold of such channels.
 */
export const copyCheckpoints = rowWriter(
  "copy-checkpoints",
  {
    tenant: column.text,
    /** The two threads. */
    source: column.text,
    target: column.text,
    checkpointId: column.text,
    /** Whether the checkpoint is the state that a completed task left. */
    finished: column.boolean,
    /** The scopes of the source's completed tasks. */
    completed: column.typed<string[]>("uuid[]"),
    /** Where the copies go. */
    scope: column.uuid,
    rootId: column.uuid,
  },
  (rows) => `
    with recursive copies as (select * from ${rows}),
    chosen as (
      select distinct on (r."rootId", c.namespace) c.*, r.target, r.scope as new_scope, r."rootId" as new_root
      from copies r
      join taskfleet.checkpoints point
        on (point.thread, point.tenant, point.namespace, point.id) = (r.source, r.tenant, '', r."checkpointId")
      join taskfleet.checkpoints c on (c.thread, c.tenant, c.agent) = (point.thread, point.tenant, point.agent)
        and c.namespace !~ '${PER_CALL_NAMESPACE}' and (c.position <= point.position or r.finished and c.scope = point.scope)
      where c.scope in (point.scope, '${NIL}') or c.scope = any(r.completed)
      order by r."rootId", c.namespace, c.scope = point.scope desc, c.position desc),
    lineage as (
      select *, false as is_ancestor, array(
        select wanted.key from ${VERSIONS} wanted where wanted.key !~ '${CONTROL_CHANNELS}' and not exists (
          select from taskfleet.checkpoint_values v where ${HOLDS_WANTED})) as valueless
      from chosen c
      union all
      select parent.*, c.target, '${NIL}', c.new_root, true, c.valueless
      from lineage c join taskfleet.checkpoints parent
        on (parent.thread, parent.tenant, parent.namespace, parent.id) = (c.thread, c.tenant, c.namespace, c.parent_id)
      where cardinality(c.valueless) > 0),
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

/** Gives a branch the pieces of the values that `copyCheckpoints` has given it. */
export const copyCheckpointPieces = copyReferredValues(
  "copy-checkpoint-pieces",
  [values, writes]
    .map(
      ({ name }) => `select convert_from(value, 'utf8') from taskfleet.${name}
        where (thread, tenant, type) = (r.target, r.tenant, '${IN_PIECES}')`,
    )
    .join(" union all "),
);
