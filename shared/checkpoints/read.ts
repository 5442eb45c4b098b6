import { sql } from "kysely";
import { anyOf, COUNT, type Queryable } from "../db/index.ts";
import { INTERRUPT_CHANNEL, PER_CALL_NAMESPACE, SENDS_CHANNEL } from "./langgraph-internals.ts";
import { query, type Hex, type Serialized } from "./tables.ts";

// What a graph's run reads: its own checkpoints, and what other tasks of its context did to the state.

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
      where format < 4 and ${BESIDE} and checkpoint_id = c.parent_id and channel = '${SENDS_CHANNEL}' ${WRITE_ORDER}) w) as sends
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
         string_agg(encode(value, 'escape'), '') filter (where channel = '${INTERRUPT_CHANNEL}') as interrupts
       from taskfleet.checkpoint_writes where ${BESIDE} and checkpoint_id = c.id group by graph_task) w
     where c.scope = $1 and w.interrupts is not null`,
    [scope],
  );
  return rows;
}

/** The id of the checkpoint that was last stored under a scope. */
export async function findLatest(db: Queryable, scope: string, namespace: string): Promise<string | undefined> {
  const stored = query(db)
    .selectFrom("checkpoints")
    .select("id")
    .where((eb) => eb.and({ scope, namespace }));
  return (await stored.orderBy("position", "desc").limit(1).executeTakeFirst())?.id;
}

/** The graph's own, which is "", and those of its subgraphs. */
export async function findNamespaces(db: Queryable, scope: string): Promise<string[]> {
  const rows = await query(db)
    .selectFrom("checkpoints")
    .select("namespace")
    .distinct()
    .where("scope", "=", scope)
    .execute();
  return rows.map(({ namespace }) => namespace);
}

/** The state that the checkpoints of one scope leave behind. */
export interface LeftState {
  /** The id of the last checkpoint of the graph, under "", and of each subgraph that keeps its own state. */
  checkpoints: Record<string, string>;
  /** Of the graph's last checkpoint. */
  metadata: Hex;
}

const KEEPS_STATE = `namespace !~ '${PER_CALL_NAMESPACE}'`;

/** SQL: a query that gives a scope's `LeftState`, or no row if it has none. */
export const stateLeftIn = (scope: string): string => `
  select json_object_agg(namespace, id) as checkpoints, min(metadata::text) filter (where namespace = '') as metadata
  from (select distinct on (namespace) namespace, id, metadata from taskfleet.checkpoints
        where scope = ${scope} and ${KEEPS_STATE} order by namespace, position desc) last
  having bool_or(namespace = '')`;

/** SQL: whether anything is stored under a scope. */
export const hasCheckpoints = (scope: string): string =>
  `exists (select from taskfleet.checkpoints where scope = ${scope} offset 0)`;

/** What one task did to the state of a graph or of a subgraph. */
export interface Stretch {
  namespace: string;
  /** The checkpoint that the task went on from. */
  baseId: string | null;
  lastId: string;
}

/** Leaves out the checkpoints that the fleet added, which an earlier run may have stored just before it was cut off. */
export function findStretches(db: Queryable, scope: string): Promise<Stretch[]> {
  return query(db)
    .selectFrom("checkpoints")
    .select("namespace")
    .select(sql<string | null>`(array_agg(parent_id order by position))[1]`.as("baseId"))
    .select(sql<string>`(array_agg(id order by position desc))[1]`.as("lastId"))
    .where("scope", "=", scope)
    .where(sql.raw<boolean>(KEEPS_STATE))
    .where(sql`convert_from(metadata, 'utf8')::json->'taskfleet'`, "is", null)
    .groupBy("namespace")
    .execute();
}

export interface ChannelRef {
  namespace: string;
  channel: string;
}

/** The writes to a channel, as `w`, each with the checkpoint `c` that it follows. */
function writesTo(db: Queryable, { namespace, channel }: ChannelRef) {
  return query(db)
    .selectFrom("checkpoints as c")
    .innerJoin("checkpoint_writes as w", (join) =>
      join.on(
        sql<boolean>`(w.thread, w.tenant, w.namespace, w.checkpoint_id) = (c.thread, c.tenant, c.namespace, c.id)`,
      ),
    )
    .where("c.namespace", "=", namespace)
    .where("w.channel", "=", channel);
}

/** What the nodes of a scope wrote to a channel, step by step, in the order in which LangGraph applied it. */
export async function readUpdates(
  db: Queryable,
  { scope }: { scope: string },
  of: ChannelRef,
): Promise<Serialized[][]> {
  const write = sql`json_build_object('channel', channel, 'type', type, 'value', value)`;
  const rows = await writesTo(db, of)
    .select(sql<Serialized[]>`json_agg(${write} ${sql.raw(WRITE_ORDER)})`.as("step"))
    .where("c.scope", "=", scope)
    .groupBy("c.position")
    .orderBy("c.position")
    .execute();
  return rows.map(({ step }) => step);
}

/** How many times these root tasks wrote to a channel of an agent's state in a context. */
export async function countUpdates(
  db: Queryable,
  { contextId, tenant, agent }: { contextId: string; tenant: string; agent: string },
  of: ChannelRef,
  rootIds: string[],
): Promise<number> {
  const { count } = await writesTo(db, of)
    .select(COUNT)
    .where((eb) => eb.and({ "c.thread": contextId, "c.tenant": tenant, "c.agent": agent }))
    .where("c.rootId", "=", anyOf(rootIds))
    .executeTakeFirstOrThrow();
  return count;
}

/** The graph tasks of a scope that have written to a channel. */
export async function findWriters(db: Queryable, scope: string, of: ChannelRef): Promise<string[]> {
  const rows = await writesTo(db, of).select("w.graphTask").where("c.scope", "=", scope).execute();
  return rows.map(({ graphTask }) => graphTask);
}
