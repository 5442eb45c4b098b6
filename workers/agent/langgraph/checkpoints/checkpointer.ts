import { isDeepStrictEqual } from "node:util";
import type { RunnableConfig } from "@langchain/core/runnables";
import {
  BaseCheckpointSaver,
  maxChannelVersion,
  TASKS,
  WRITES_IDX_MAP,
  type ChannelVersions,
  type Checkpoint,
  type CheckpointListOptions,
  type CheckpointMetadata,
  type CheckpointPendingWrite,
  type CheckpointTuple,
  type PendingWrite,
  type SerializerProtocol,
} from "@langchain/langgraph-checkpoint";
import {
  deleteThread,
  fromHex,
  insertCheckpoint,
  insertValue,
  putWrite,
  readCheckpoints,
  toHex,
  type Hex,
  type Located,
  type Serialized,
  type StoredCheckpoint,
} from "../../../../shared/checkpoints/index.ts";
import type { PendingRow, Queryable } from "../../../../shared/db/index.ts";

/** Whoever the checkpointer works for. It decides when rows are stored. */
export interface CheckpointHost {
  owner: { tenant: string; scope: string; rootId: string };
  /** The agent whose lasting state the checkpoints are. Only those are listed, and can be branched from. */
  stateOf?: string;
  read<Result>(query: (db: Queryable) => Promise<Result>): Promise<Result>;
  /** The id of the checkpoint that a namespace goes on from. */
  latest(thread: string, namespace: string): Promise<string | undefined>;
  /** Called with the checkpoint that `latest` named. */
  loaded(tuple: CheckpointTuple): Promise<void>;
  addCheckpoint(rows: PendingRow[], about: { id: string; namespace: string; isInput: boolean }): Promise<void>;
  addWrite(row: PendingRow, channel: string, graphTask?: string): void;
  /** Stores the rows so far, if any is of that namespace, so that they can be read back. */
  flush(namespace: string | undefined): Promise<void>;
}

/** Turns checkpoints into rows for its host to buffer, so that they share a commit, and a lease check, with the rest. */
export class FleetCheckpointer extends BaseCheckpointSaver {
  readonly #host: CheckpointHost;

  constructor(host: CheckpointHost) {
    super();
    this.#host = host;
  }

  /** Two tasks can go on from one checkpoint, and must not give different values the same version. */
  override getNextVersion(current: number | undefined): number {
    return Math.floor(current ?? 0) + 1 + Math.random() / 2;
  }

  async getTuple(config: RunnableConfig): Promise<CheckpointTuple | undefined> {
    const host = this.#host;
    const { thread, namespace = "", id: named } = addressOf(config);
    if (thread === undefined) return undefined;
    await host.flush(namespace);
    const id = named || (await host.latest(thread, namespace));
    if (id === undefined) return undefined;
    const [stored] = await host.read((db) => readCheckpoints(db, { tenant: host.owner.tenant, thread, namespace, id }));
    const tuple = stored && (await toTuple(this.serde, stored));
    if (tuple && !named) await host.loaded(tuple);
    return tuple;
  }

  async *list(config: RunnableConfig, options: CheckpointListOptions = {}): AsyncGenerator<CheckpointTuple> {
    const host = this.#host;
    const address = addressOf(config);
    const wanted = Object.entries<unknown>(options.filter ?? {});
    const before = options.before && addressOf(options.before).id;
    const filter = {
      ...address,
      tenant: host.owner.tenant,
      before,
      limit: wanted.length > 0 ? undefined : options.limit,
    };
    await host.flush(address.namespace);
    let left = options.limit ?? Infinity;
    for (const stored of await host.read((db) => readCheckpoints(db, filter))) {
      const tuple = await toTuple(this.serde, stored);
      const metadata: Record<string, unknown> = { ...tuple.metadata };
      if (wanted.every(([key, value]) => isDeepStrictEqual(metadata[key], value)) && left-- > 0) yield tuple;
    }
  }

  async put(
    config: RunnableConfig,
    { channel_values: values, ...checkpoint }: Checkpoint,
    metadata: CheckpointMetadata,
    newVersions: ChannelVersions,
  ): Promise<RunnableConfig> {
    const { id } = checkpoint;
    const located = this.#locate(config);
    const { thread, namespace } = located;
    const rows: PendingRow[] = [];
    for (const [channel, version] of Object.entries(newVersions)) {
      if (!(channel in values)) continue;
      rows.push(
        insertValue({ ...located, ...(await this.#serialize(channel, values[channel])), version: String(version) }),
      );
    }
    rows.push(
      insertCheckpoint({
        ...located,
        id,
        parentId: addressOf(config).id ?? null,
        scope: this.#host.owner.scope,
        agent: this.#host.stateOf ?? null,
        checkpoint: toHex(Buffer.from(JSON.stringify(checkpoint))),
        metadata: (await this.#serialize("", metadata)).value,
      }),
    );
    await this.#host.addCheckpoint(rows, { id, namespace, isInput: metadata.source === "input" });
    return { configurable: { thread_id: thread, checkpoint_ns: namespace, checkpoint_id: id } };
  }

  async putWrites(config: RunnableConfig, writes: PendingWrite[], graphTask: string, path = ""): Promise<void> {
    const located = this.#locate(config);
    const checkpointId = addressOf(config).id;
    if (checkpointId === undefined) throw new Error("Writes need the checkpoint_id that they belong to");
    // All are serialized before any is added. Otherwise the journal could be written between two of them, and after a
    // crash LangGraph would take half of a graph task's writes for the whole.
    const serialized = await Promise.all(writes.map(([channel, value]) => this.#serialize(channel, value)));
    for (const [place, write] of serialized.entries()) {
      const index = WRITES_IDX_MAP[write.channel] ?? place;
      this.#host.addWrite(
        putWrite({ ...located, ...write, checkpointId, graphTask, index, path }),
        write.channel,
        graphTask,
      );
    }
  }

  async deleteThread(thread: string): Promise<void> {
    await this.#host.flush(undefined);
    this.#host.addWrite(deleteThread({ thread, tenant: this.#host.owner.tenant }), "");
    await this.#host.flush(undefined);
  }

  #locate(config: RunnableConfig): Located {
    const { thread, namespace = "" } = addressOf(config);
    if (thread === undefined) throw new Error("A checkpoint needs a thread_id");
    const { tenant, rootId } = this.#host.owner;
    return { thread, tenant, namespace, rootId };
  }

  async #serialize(channel: string, value: unknown): Promise<Serialized> {
    const [type, bytes] = await this.serde.dumpsTyped(value);
    return { channel, type, value: toHex(bytes) };
  }
}

function addressOf({ configurable = {} }: RunnableConfig): { thread?: string; namespace?: string; id?: string } {
  const text = (value: unknown): string | undefined => (typeof value === "string" ? value : undefined);
  return {
    thread: text(configurable.thread_id),
    namespace: text(configurable.checkpoint_ns),
    id: text(configurable.checkpoint_id),
  };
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
