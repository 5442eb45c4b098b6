import { BaseMessage } from "@langchain/core/messages";
import { Overwrite } from "@langchain/langgraph";
import { DeltaSnapshot, emptyCheckpoint, type CheckpointTuple } from "@langchain/langgraph-checkpoint";
import { channelsFromCheckpoint, LastValue, type BaseChannel } from "@langchain/langgraph/channels";
import { z } from "zod";
import { retoldTask } from "../../context/conversation.ts";
import type { Run } from "../../run/run.ts";
import type { FleetCheckpointer } from "./checkpointer.ts";
import { countUpdates, readUpdates } from "./latest.ts";
import { mergeValues, type Sides } from "./merge-values.ts";
import { fromHex, type Serialized } from "./tables.ts";

/** LangGraph's own channels say what runs next. `__previous__` is the state of the functional API. */
const INTERNAL = /^(?:__(?!previous__$)|branch:|join:)/;
const REDUCING = new Set(["BinaryOperatorAggregate", "DeltaChannel", "Topic"]);

type Channels = Record<string, BaseChannel>;

export interface Merge {
  run: Run;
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
  const { run, checkpointer, overtakers } = merge;
  const { namespace } = fork;
  const { db, log } = run.runtime;
  const { task } = run.claim;
  const specs = channelsOf(merge.graph, namespace) ?? plainChannels(fork);
  const [base, theirs, ours] = await Promise.all(
    [fork.base, fork.theirs, fork.ours].map((tuple) => readState(checkpointer, specs, tuple)),
  );
  const load = ({ type, value }: Serialized): Promise<unknown> => checkpointer.serde.loadsTyped(type, fromHex(value));
  const included = new Set([...overtakers, task.id, task.retryOf]);
  const merged: Record<string, unknown> = {};

  for (const [channel, spec] of Object.entries(specs)) {
    const versionIn = (tuple?: CheckpointTuple) => tuple?.checkpoint.channel_versions[channel];
    const sides = { base: base?.get(channel), theirs: theirs?.get(channel), ours: ours?.get(channel) };
    const isChanged = sides.theirs !== undefined && versionIn(fork.theirs) !== versionIn(fork.base);
    // A task that was handed to the graph may begin from messages that retell its own request.
    if (INTERNAL.test(channel) || !(isChanged || isMessages(sides.theirs))) continue;
    const of = { namespace, channel };
    const [stored, theirWrites] = await run.read(
      Promise.all([readUpdates(db, task, of), countUpdates(db, task, of, overtakers)]),
    );
    const updates = await Promise.all(stored.map((step) => Promise.all(step.map(load))));
    const value = mergeValues(
      { ...sides, reduced: await askReducer(checkpointer, spec, sides, updates) },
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
    merged[channel] = spec.lc_graph_name === "DeltaChannel" ? new DeltaSnapshot(tidied) : tidied;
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
  { serde }: FleetCheckpointer,
  spec: BaseChannel,
  { base, theirs, ours }: Sides,
  updates: unknown[][],
): Promise<Sides["reduced"]> {
  // An overwrite goes past the reducer. Messages are matched by their ids, which a reducer would make up anew.
  const hasIds = isMessages(ours) && ours.every(({ id }) => id);
  if (!REDUCING.has(spec.lc_graph_name) || hasIds || updates.flat().some((update) => Overwrite.isInstance(update))) {
    return undefined;
  }
  // A reducer may alter the value that it is given.
  const copy = async (value: unknown): Promise<unknown> => serde.loadsTyped(...(await serde.dumpsTyped(value)));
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

const Compiled = z.object({
  channels: z.record(z.string(), z.unknown()),
  nodes: z.record(z.string(), z.object({ subgraphs: z.array(z.unknown()).optional() })),
});
/** LangChain's `createAgent` keeps its graph in a field. */
const AnyGraph = z.union([Compiled, z.object({ graph: Compiled }).transform(({ graph }) => graph)]);

/** Undefined for a subgraph that a node invokes without naming it in its `subgraphs`. */
function channelsOf(graph: unknown, namespace: string): Channels | undefined {
  let owner = AnyGraph.safeParse(graph).data;
  for (const node of namespace.split("|").filter(Boolean)) {
    const [only, another] = owner?.nodes[node]?.subgraphs ?? [];
    owner = another ? undefined : AnyGraph.safeParse(only).data;
  }
  const isChannel = (entry: [string, unknown]): entry is [string, BaseChannel] =>
    typeof entry[1] === "object" && entry[1] !== null && "lg_is_channel" in entry[1];
  return owner && Object.fromEntries(Object.entries(owner.channels).filter(isChannel));
}

function plainChannels({ theirs }: Fork): Channels {
  return Object.fromEntries(Object.keys(theirs.checkpoint.channel_values).map((name) => [name, new LastValue()]));
}
