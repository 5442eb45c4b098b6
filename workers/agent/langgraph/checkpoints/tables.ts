import { rowInserter, rowWriter, type Columns } from "../../../../shared/db/row-writer.ts";

/** Bytes travel in JSON in Postgres's hex form. */
export type Hex = `\\x${string}`;

export function toHex(bytes: Uint8Array): Hex {
  return `\\x${Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength).toString("hex")}`;
}

export function fromHex(hex: Hex): Uint8Array {
  return new Uint8Array(Buffer.from(hex.slice(2), "hex"));
}

/** A thread is a context, so that a task's checkpoints can descend from an earlier task's. */
export interface Located {
  thread: string;
  tenant: string;
  namespace: string;
  rootId: string;
}

const located: Columns<Located> = { thread: "text", tenant: "text", namespace: "text", rootId: "uuid" };

interface CheckpointRow extends Located {
  id: string;
  parentId: string | undefined;
  scope: string;
  agent: string | undefined;
  /** JSON, without the channels' values. */
  checkpoint: Hex;
  metadata: Hex;
}

export const insertCheckpoint = rowInserter<CheckpointRow>(
  "checkpoints",
  { ...located, id: "text", parentId: "text", scope: "uuid", agent: "text", checkpoint: "bytea", metadata: "bytea" },
  "on conflict do nothing",
);

export interface Serialized {
  channel: string;
  type: string;
  value: Hex;
}

const serialized: Columns<Serialized> = { channel: "text", type: "text", value: "bytea" };

/** A value is stored once for each version, however many checkpoints hold it. */
export const insertValue = rowInserter<Located & Serialized & { version: string }>(
  "checkpoint_values",
  { ...located, ...serialized, version: "text" },
  "on conflict do nothing",
);

type WriteRow = Located & Serialized & { checkpointId: string; graphTask: string; index: number; path: string };

/** A graph task's first write at an index stands. Errors and interrupts have negative indexes, and the last stands. */
export const putWrite = rowWriter<WriteRow>(
  "put-checkpoint-writes",
  { ...located, ...serialized, checkpointId: "text", graphTask: "text", index: "integer", path: "text" },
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

export const deleteThread = rowWriter<{ thread: string; tenant: string }>(
  "delete-checkpoint-threads",
  { thread: "text", tenant: "text" },
  (rows) => `
    with gone as (select * from ${rows}),
      writes as (delete from taskfleet.checkpoint_writes where (thread, tenant) in (table gone)),
      vals as (delete from taskfleet.checkpoint_values where (thread, tenant) in (table gone))
    delete from taskfleet.checkpoints where (thread, tenant) in (table gone)`,
);
