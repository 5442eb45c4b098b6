import {
  maxChannelVersion,
  TASKS,
  type Checkpoint,
  type CheckpointMetadata,
  type CheckpointPendingWrite,
  type CheckpointTuple,
  type SerializerProtocol,
} from "@langchain/langgraph-checkpoint";
import { fromHex, type Hex, type StoredCheckpoint } from "../../../shared/checkpoints/index.ts";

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
