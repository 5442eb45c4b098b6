import { BaseMessage } from "@langchain/core/messages";
import { Overwrite } from "@langchain/langgraph";
import { DeltaSnapshot, emptyCheckpoint, type CheckpointTuple } from "@langchain/langgraph-checkpoint";
import { channelsFromCheckpoint, LastValue, type BaseChannel } from "@langchain/langgraph/channels";
import {
  CHANNEL_KIND,
  countUpdates,
  DELTA_KIND,
  INTERNAL_CHANNELS,
  PREVIOUS_CHANNEL,
  readUpdates,
  REDUCING_KINDS,
} from "../../../../shared/checkpoints/index.ts";
import type { Queryable } from "../../../../shared/db/index.ts";
import { retoldTask } from "../../context/conversation.ts";
import type { Run } from "../../run/run.ts";
import { channelsOf, type Channels } from "../graph-shape.ts";
import type { FleetCheckpointer } from "./checkpointer.ts";
import { fromJson } from "./from-json.ts";
import { mergeValues, type Sides } from "./merge-values.ts";
import { deserialize, type Read } from "./stored-values.ts";
import { toJson } from "./to-json.ts";

const INTERNAL = new RegExp(INTERNAL_CHANNELS);

export interface Merge {
  run: Run;
  db: Queryable;
  checkpointer: FleetCheckpointer;
  /** The compiled graph. */
  graph: unknown;
  /** The tasks that completed while this one was open. */
  overtakers: string[];
}

export interface Fork {
  namespace: string;
  base: CheckpointTuple | undefined;
  theirs: CheckpointTuple;
  ours: CheckpointTuple;
}

/** The values to put over our checkpoint, so that it also holds what the other tasks did since the two parted. */
export async function mergeStates(merge: Merge, fork: Fork): Promise<Record<string, unknown>> {
  const { run, db, checkpointer, overtakers } = merge;
  const { namespace } = fork;
  const { log } = run.runtime;
  const { task } = run.claim;
  const specs = channelsOf(merge.graph, namespace) ?? plainChannels(fork);
  const [base, theirs, ours] = await Promise.all(
    [fork.base, fork.theirs, fork.ours].map((tuple) => readState(checkpointer, specs, tuple)),
  );
  const read: Read = (query) => run.read(query(db));
  const included = new Set([...overtakers, task.id, task.retryOf]);
  const merged: Record<string, unknown> = {};

  for (const [channel, spec] of Object.entries(specs)) {
    if (INTERNAL.test(channel) && channel !== PREVIOUS_CHANNEL) continue;
    const versionIn = (tuple?: CheckpointTuple) => tuple?.checkpoint.channel_versions[channel];
    const sides = { base: base?.get(channel), theirs: theirs?.get(channel), ours: ours?.get(channel) };
    const isChanged = sides.theirs !== undefined && versionIn(fork.theirs) !== versionIn(fork.base);
    // A task that was handed to the graph may begin from messages that retell its own request.
    if (!(isChanged || isMessages(sides.theirs))) continue;
    const of = { namespace, channel };
    const [stored, theirWrites] = await run.read(
      Promise.all([readUpdates(db, task, of), countUpdates(db, task, of, overtakers)]),
    );
    const updates = await Promise.all(stored.map((step) => deserialize(read, step)));
    const value = mergeValues(
      { ...sides, reduced: await askReducer(spec, sides, updates) },
      {
        writes: { theirs: theirWrites, ours: updates.flat().length },
        onNumberReplaced: () =>
          log.warn(
            { agent: task.agent, channel },
            "two tasks that overlapped both changed a number, and the later one's stands; if it is a sum, give the channel a reducer",
          ),
      },
    );
    const tidied = isMessages(value) ? withoutRepeats(value, included) : value;
    // A snapshot needs no ancestors, and theirs are not this checkpoint's.
    merged[channel] = spec[CHANNEL_KIND] === DELTA_KIND ? new DeltaSnapshot(tidied) : tidied;
  }
  return merged;
}

/** A delta channel's value is rebuilt from the checkpoint's ancestors, and an unwritten channel has its default. */
async function readState(saver: FleetCheckpointer, specs: Channels, tuple: CheckpointTuple | undefined) {
  const options = tuple && { saver, config: tuple.config };
  const channels = await channelsFromCheckpoint(specs, tuple?.checkpoint ?? emptyCheckpoint(), options);
  const filled = Object.entries(channels).filter(([, channel]) => channel.isAvailable());
  return new Map(filled.map(([name, channel]) => [name, channel.get()]));
}

async function askReducer(
  spec: BaseChannel,
  { base, theirs, ours }: Sides,
  updates: unknown[][],
): Promise<Sides["reduced"]> {
  // An overwrite goes past the reducer. Messages are matched by their ids, which a reducer would make up anew.
  const hasIds = isMessages(ours) && ours.every(({ id }) => id);
  if (
    !REDUCING_KINDS.includes(spec[CHANNEL_KIND]) ||
    hasIds ||
    updates.flat().some((update) => Overwrite.isInstance(update))
  ) {
    return undefined;
  }
  // A reducer may alter the value that it is given.
  const copy = (value: unknown): Promise<unknown> => fromJson(toJson(value, { lenient: true }));
  const reduce = async (start: unknown, steps: unknown[][]): Promise<unknown> => {
    const channel = spec.fromCheckpoint(await copy(start));
    try {
      for (const step of steps) channel.update(step);
      return channel.get();
    } catch {
      // The reducer takes updates of another type than its value, or refuses these on the other tasks' value.
      return undefined;
    }
  };
  const replayed = await reduce(theirs, updates);
  return replayed === undefined ? undefined : { replayed, restored: await reduce(ours, [[await copy(base)]]) };
}

function isMessages(value: unknown): value is BaseMessage[] {
  return Array.isArray(value) && value.length > 0 && value.every((item) => BaseMessage.isInstance(item));
}

/** Each side was told of the other's request from the transcript, and both may have been told of a third. */
function withoutRepeats(messages: BaseMessage[], taskIds: Set<string | null>): BaseMessage[] {
  const needed = messages.filter((message) => !taskIds.has(retoldTask(message) ?? ""));
  return [...new Map(needed.map((message) => [message.id ?? message, message])).values()];
}

function plainChannels({ theirs }: Fork): Channels {
  return Object.fromEntries(Object.keys(theirs.checkpoint.channel_values).map((name) => [name, new LastValue()]));
}
