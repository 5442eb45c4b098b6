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
  type DeltaChannelHistory,
  type PendingWrite,
  type SerializerProtocol,
} from "@langchain/langgraph-checkpoint";
import {
  deleteThread,
  fromHex,
  IN_PIECES,
  insertCheckpoint,
  insertValue,
  INTERRUPT_CHANNEL,
  putWrite,
  readCheckpoints,
  textOf,
  toHex,
  type Hex,
  type Located,
  type Serialized,
  type StoredCheckpoint,
} from "../../../../shared/checkpoints/index.ts";
import type { PendingRow, Lifetime } from "../../../../shared/db/index.ts";
import { hideReferences, type PieceWriter } from "../../../../shared/large-values/index.ts";
import { readDeltaHistory } from "./delta-history.ts";
import { deserialize, serialize, type Read } from "./stored-values.ts";

/** Whoever the checkpointer works for. It decides when rows are stored. */
export interface CheckpointHost {
  owner: { tenant: string; scope: string; rootId: string };
  /** The agent whose lasting state the checkpoints are. Only those are listed, and can be branched from. */
  stateOf?: string;
  read: Read;
  /** Its rows are to be stored with those of the checkpoints, or sooner. */
  pieces: PieceWriter;
  /** Is told why a value cannot be stored. LangGraph would run further steps before it looked at that error. */
  refuse(error: unknown): Promise<never>;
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
  /** Lasting state is what later tasks go on from, and outlives its own. */
  readonly #lifetime: Lifetime;

  constructor(host: CheckpointHost) {
    super();
    this.#host = host;
    this.#lifetime = host.stateOf === undefined ? "tree" : "context";
  }

  /** Two tasks can go on from one checkpoint, and must not give different values the same version. */
  override getNextVersion(current: number | undefined): number {
    return Math.floor(current ?? 0) + 1 + Math.random() / 2;
  }

  async getTuple(config: RunnableConfig): Promise<CheckpointTuple | undefined> {
    const host = this.#host;
    const stored = await this.#find(config);
    if (!stored) return undefined;
    for (const { type, value } of stored.values)
      if (type === IN_PIECES) host.pieces.found(textOf(value), this.#lifetime);
    const tuple = await toTuple(this.serde, host.read, stored);
    if (!addressOf(config).id) await host.loaded(tuple);
    return tuple;
  }

  override async getDeltaChannelHistory(options: {
    config: RunnableConfig;
    channels: string[];
  }): Promise<Record<string, DeltaChannelHistory>> {
    const { read, owner } = this.#host;
    const stored = await this.#find(options.config);
    const histories: Record<string, DeltaChannelHistory> = {};
    for (const channel of options.channels) {
      histories[channel] = stored
        ? await readDeltaHistory(read, { ...stored, tenant: owner.tenant }, channel)
        : { writes: [] };
    }
    return histories;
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
      const tuple = await toTuple(this.serde, host.read, stored);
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
        metadata: toHex((await this.serde.dumpsTyped(metadata))[1]),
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

  async #find(config: RunnableConfig): Promise<StoredCheckpoint | undefined> {
    const host = this.#host;
    const { thread, namespace = "", id: named } = addressOf(config);
    if (thread === undefined) return undefined;
    await host.flush(namespace);
    const id = named || (await host.latest(thread, namespace));
    if (id === undefined) return undefined;
    return (await host.read((db) => readCheckpoints(db, { tenant: host.owner.tenant, thread, namespace, id })))[0];
  }

  async #serialize(channel: string, value: unknown): Promise<Serialized> {
    const host = this.#host;
    // `findInterrupted` looks for an interrupt's id in its row.
    const cut = (json: unknown): string =>
      channel === INTERRUPT_CHANNEL ? hideReferences(JSON.stringify(json)) : host.pieces.cut(json, this.#lifetime);
    try {
      return serialize(channel, value, cut);
    } catch (error) {
      return host.refuse(error);
    }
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

export async function toTuple(
  serde: SerializerProtocol,
  read: Read,
  stored: StoredCheckpoint,
): Promise<CheckpointTuple> {
  const load = <Value>(hex: Hex): Promise<Value> => serde.loadsTyped("json", fromHex(hex));
  const at = (id: string): CheckpointTuple["config"] => ({
    configurable: { thread_id: stored.thread, checkpoint_ns: stored.namespace, checkpoint_id: id },
  });

  const checkpoint: Checkpoint = { ...(await load<Checkpoint>(stored.checkpoint)), channel_values: {} };
  const values = await deserialize(read, stored.values);
  for (const [place, { channel }] of stored.values.entries()) checkpoint.channel_values[channel] = values[place];
  if (checkpoint.v < 4 && stored.parentId !== null) {
    const versions = Object.values(checkpoint.channel_versions);
    checkpoint.channel_values[TASKS] = await deserialize(read, stored.sends);
    checkpoint.channel_versions[TASKS] = versions.length > 0 ? maxChannelVersion(...versions) : 1;
  }
  const written = await deserialize(read, stored.writes);
  const pendingWrites = stored.writes.map(({ graphTask, channel }, place): CheckpointPendingWrite => [
    graphTask,
    channel,
    written[place],
  ]);
  const metadata = await load<CheckpointMetadata>(stored.metadata);
  const parent = stored.parentId === null ? {} : { parentConfig: at(stored.parentId) };
  return { config: at(stored.id), checkpoint, metadata, pendingWrites, ...parent };
}
