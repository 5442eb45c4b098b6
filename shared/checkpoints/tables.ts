import { column, queryBuilder, rowInserter, rowWriter, table, type RowOf } from "../db/index.ts";

const { uuid, text, integer, bigint, typed, orNull, withDefault } = column;

/** Bytes travel in JSON in Postgres's hex form. */
export type Hex = `\\x${string}`;

export function toHex(bytes: Uint8Array): Hex {
  return `\\x${Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength).toString("hex")}`;
}

export function fromHex(hex: Hex): Uint8Array {
  return new Uint8Array(Buffer.from(hex.slice(2), "hex"));
}

export function textOf(hex: Hex): string {
  return Buffer.from(hex.slice(2), "hex").toString();
}

/** The `type` of a value that refers to pieces, which are large values. The other types are LangGraph's own. */
export const IN_PIECES = "pieces";

/** It is written in a batch and read inside JSON or as text, so it is hex both ways. */
const bytes = typed<Hex>("bytea");

/** A thread is a context, so that a task's checkpoints can descend from an earlier task's. */
const located = { thread: text, tenant: text, namespace: text, rootId: uuid };
export type Located = RowOf<typeof located>;

const serialized = { channel: text, type: text, value: bytes };
export type Serialized = RowOf<typeof serialized>;

const givenCheckpoint = {
  ...located,
  id: text,
  parentId: orNull(text),
  scope: uuid,
  /** Set where the checkpoint is that agent's lasting state, and not only a means to resume one task. */
  agent: orNull(text),
  /** JSON, without the channels' values. */
  checkpoint: bytes,
  metadata: bytes,
};

export const checkpoints = table("checkpoints", { ...givenCheckpoint, position: withDefault(bigint) });

/** A value is stored once for each version, however many checkpoints hold it. */
export const values = table("checkpoint_values", { ...located, ...serialized, version: text });

export const writes = table("checkpoint_writes", {
  ...located,
  ...serialized,
  checkpointId: text,
  graphTask: text,
  index: integer,
  path: text,
});

export const query = queryBuilder<typeof checkpoints | typeof values | typeof writes>();

// The rest goes into the task store's batches, so that checkpoints are written under the run's lease.

export const insertCheckpoint = rowInserter(checkpoints, givenCheckpoint, "on conflict do nothing");

export const insertValue = rowInserter(values, values.columns, "on conflict do nothing");

/** A graph task's first write at an index stands. Errors and interrupts have negative indexes, and the last stands. */
export const putWrite = rowWriter(
  "put-checkpoint-writes",
  writes.columns,
  (rows) => `
    insert into taskfleet.checkpoint_writes
      (thread, tenant, namespace, root_id, channel, type, value, checkpoint_id, graph_task, index, path)
    select distinct on (thread, tenant, namespace, "checkpointId", "graphTask", index)
      thread, tenant, namespace, "rootId", channel, type, value, "checkpointId", "graphTask", index, path
    from (select *, row_number() over () as place from ${rows}) r
    order by thread, tenant, namespace, "checkpointId", "graphTask", index, case when index < 0 then -place else place end
    on conflict (thread, tenant, namespace, checkpoint_id, graph_task, index) do update
      set channel = excluded.channel, type = excluded.type, value = excluded.value where excluded.index < 0`,
);

export const deleteThread = rowWriter(
  "delete-checkpoint-threads",
  { thread: text, tenant: text },
  (rows) => `
    with gone as (select * from ${rows}),
      writes as (delete from taskfleet.checkpoint_writes where (thread, tenant) in (table gone)),
      vals as (delete from taskfleet.checkpoint_values where (thread, tenant) in (table gone))
    delete from taskfleet.checkpoints where (thread, tenant) in (table gone)`,
);
