import {
  INTERRUPT,
  maxChannelVersion,
  TASKS,
  type Checkpoint,
  type CheckpointMetadata,
  type CheckpointPendingWrite,
  type CheckpointTuple,
  type SerializerProtocol,
} from "@langchain/langgraph-checkpoint";
import type { Queryable } from "../../../../shared/db/postgres.ts";
import { fromHex, type Hex, type Serialized } from "./tables.ts";

export interface CheckpointFilter {
  tenant: string;
  thread?: string;
  namespace?: string;
  id?: string;
  before?: string;
  limit?: number;
}

export interface StoredCheckpoint {
  thread: string;
  namespace: string;
  id: string;
  parentId: string | null;
  checkpoint: Hex;
  metadata: Hex;
  values: Serialized[];
  writes: (Serialized & { graphTask: string })[];
  /** What the parent's tasks sent, which checkpoints older than format 4 do not hold themselves. */
  sends: Serialized[];
}

const BESIDE = "thread = c.thread and tenant = c.tenant and namespace = c.namespace";
const WRITE_ORDER = `order by path collate "C", graph_task collate "C", index`;

const READ_CHECKPOINTS = `
  select thread, namespace, id, parent_id as "parentId", checkpoint::text, metadata::text,
    (select coalesce(json_agg(v), '[]') from json_each_text(versions) wanted, lateral (
      select channel, type, value from taskfleet.checkpoint_values
      where ${BESIDE} and channel = wanted.key and version = wanted.value) v) as values,
    (select coalesce(json_agg(w), '[]') from (
      select graph_task as "graphTask", channel, type, value from taskfleet.checkpoint_writes
      where ${BESIDE} and checkpoint_id = c.id ${WRITE_ORDER}) w) as writes,
    (select coalesce(json_agg(w), '[]') from (
      select channel, type, value from taskfleet.checkpoint_writes
      where format < 4 and ${BESIDE} and checkpoint_id = c.parent_id and channel = '${TASKS}' ${WRITE_ORDER}) w) as sends
  from taskfleet.checkpoints c,
    lateral (select convert_from(checkpoint, 'utf8')::json as body) parsed,
    lateral (select body->'channel_versions' as versions, (body->>'v')::integer as format) parts
  where tenant = $1 and ($2::text is null or thread = $2) and ($3::text is null or namespace = $3)
    and ($4::text is null or id = $4) and ($5::text is null or id < $5 collate "C")
  order by id collate "C" desc limit $6`;

/** Newest first. */
export async function readCheckpoints(db: Queryable, filter: CheckpointFilter): Promise<StoredCheckpoint[]> {
  const { tenant, thread, namespace, id, before, limit } = filter;
  return (await db.query<StoredCheckpoint>(READ_CHECKPOINTS, [tenant, thread, namespace, id, before, limit])).rows;
}

export interface Interrupted {
  graphTask: string;
  /** As JSON, with their ids. Those of a subgraph are raised by each graph task around it too. */
  interrupts: string;
  finished: boolean;
}

/** The graph tasks of a scope that have stopped at an interrupt, whether or not they have gone on since. */
export async function findInterrupted(db: Queryable, scope: string): Promise<Interrupted[]> {
  const { rows } = await db.query<Interrupted>(
    `select w.* from taskfleet.checkpoints c, lateral (
       select graph_task as "graphTask", bool_or(index >= 0) as finished,
         string_agg(encode(value, 'escape'), '') filter (where channel = '${INTERRUPT}') as interrupts
       from taskfleet.checkpoint_writes where ${BESIDE} and checkpoint_id = c.id group by graph_task) w
     where c.scope = $1 and w.interrupts is not null`,
    [scope],
  );
  return rows;
}

export async function toTuple(serde: SerializerProtocol, stored: StoredCheckpoint): Promise<CheckpointTuple> {
  const load = <Value = unknown>(type: string, hex: Hex): Promise<Value> => serde.loadsTyped(type, fromHex(hex));
  const at = (id: string): CheckpointTuple["config"] => ({
    configurable: { thread_id: stored.thread, checkpoint_ns: stored.namespace, checkpoint_id: id },
  });

  const checkpoint: Checkpoint = { ...(await load<Checkpoint>("json", stored.checkpoint)), channel_values: {} };
  for (const { channel, type, value } of stored.values) checkpoint.channel_values[channel] = await load(type, value);
  if (checkpoint.v < 4 && stored.parentId !== null) {
    const versions = Object.values(checkpoint.channel_versions);
    checkpoint.channel_values[TASKS] = await Promise.all(stored.sends.map(({ type, value }) => load(type, value)));
    checkpoint.channel_versions[TASKS] = versions.length > 0 ? maxChannelVersion(...versions) : 1;
  }
  const pendingWrites: CheckpointPendingWrite[] = [];
  for (const { graphTask, channel, type, value } of stored.writes) {
    pendingWrites.push([graphTask, channel, await load(type, value)]);
  }
  const metadata = await load<CheckpointMetadata>("json", stored.metadata);
  const parent = stored.parentId === null ? {} : { parentConfig: at(stored.parentId) };
  return { config: at(stored.id), checkpoint, metadata, pendingWrites, ...parent };
}
