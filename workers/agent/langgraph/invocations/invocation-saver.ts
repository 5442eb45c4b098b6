import type { RunnableConfig } from "@langchain/core/runnables";
import { Send } from "@langchain/langgraph";
import {
  BaseCheckpointSaver,
  type ChannelVersions,
  type Checkpoint,
  type CheckpointListOptions,
  type CheckpointMetadata,
  type CheckpointTuple,
  type PendingWrite,
} from "@langchain/langgraph-checkpoint";
import {
  CHANNEL_KIND,
  CLASS_MARK,
  SENDS_CHANNEL,
  START_CHANNEL,
  UNTRACKED_KIND,
} from "../../../../shared/checkpoints/index.ts";
import type { Run } from "../../run/run.ts";
import type { Breakpoints, CompiledGraph } from "./breakpoints.ts";
import type { NodeCaches } from "./node-caches.ts";
import type { NodeRetries } from "./node-retries.ts";

/** What the graphs of one run share. */
export interface InvocationHost {
  run: Run;
  saver: BaseCheckpointSaver;
  caches: NodeCaches;
  retries: NodeRetries;
}

/** The checkpointer of one invocation of a graph or a subgraph. It adds to the run's own all that depends on the graph. */
export class InvocationSaver extends BaseCheckpointSaver {
  readonly host: InvocationHost;
  /** The untracked fields of this graph, and those of the graphs around it that it does not declare. */
  readonly #untracked: string[];
  readonly #breakpoints: Breakpoints | undefined;
  #hasBegun = false;

  constructor(host: InvocationHost, untracked: string[] = [], breakpoints?: Breakpoints) {
    super(host.saver.serde);
    this.host = host;
    this.#untracked = untracked;
    this.#breakpoints = breakpoints;
  }

  /** The checkpointer for a graph that is invoked with this one in its config. */
  enter({ channels }: CompiledGraph, breakpoints: Breakpoints): InvocationSaver {
    const own = Object.keys(channels).filter((name) => channels[name]?.[CHANNEL_KIND] === UNTRACKED_KIND);
    const outer = this.#untracked.filter((name) => !(name in channels));
    return new InvocationSaver(this.host, [...outer, ...own], breakpoints);
  }

  async getTuple(config: RunnableConfig): Promise<CheckpointTuple | undefined> {
    // Later calls come from a node that reads some graph's state.
    const isStart = !this.#hasBegun;
    this.#hasBegun = true;
    const tuple = await this.host.saver.getTuple(config);
    if (tuple && isStart) await this.#breakpoints?.beforeGoingOn(tuple.checkpoint);
    return tuple;
  }

  async put(
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    versions: ChannelVersions,
  ): Promise<RunnableConfig> {
    const ask = this.#breakpoints?.noteAt(checkpoint, metadata);
    const values = { ...checkpoint.channel_values };
    for (const channel of [START_CHANNEL, SENDS_CHANNEL]) {
      if (channel in values) values[channel] = this.#tracked(channel, values[channel]);
    }
    const stored = await this.host.saver.put(config, { ...checkpoint, channel_values: values }, metadata, versions);
    ask?.();
    return stored;
  }

  putWrites(config: RunnableConfig, writes: PendingWrite[], ...task: [id: string, path?: string]): Promise<void> {
    const tracked = writes.map(([channel, value]): PendingWrite => [channel, this.#tracked(channel, value)]);
    return this.host.saver.putWrites(config, tracked, ...task);
  }

  list(config: RunnableConfig, options?: CheckpointListOptions): AsyncGenerator<CheckpointTuple> {
    return this.host.saver.list(config, options);
  }

  deleteThread(thread: string): Promise<void> {
    return this.host.saver.deleteThread(thread);
  }

  override getDeltaChannelHistory(options: { config: RunnableConfig; channels: string[] }) {
    return this.host.saver.getDeltaChannelHistory(options);
  }

  override getNextVersion(current: number | undefined): number {
    return this.host.saver.getNextVersion(current);
  }

  /** LangGraph leaves untracked fields in a graph's input, and in the `Send`s of a checkpoint. */
  #tracked(channel: string, value: unknown): unknown {
    if (this.#untracked.length === 0) return value;
    if (channel === START_CHANNEL) return this.#withoutUntracked(value);
    if (channel !== SENDS_CHANNEL) return value;
    if (Array.isArray(value)) return value.map((each) => this.#tracked(channel, each));
    if (!isSend(value)) return value;
    return Object.assign(new Send(value.node, null), value, { args: this.#withoutUntracked(value.args) });
  }

  #withoutUntracked(state: unknown): unknown {
    if (typeof state !== "object" || state === null || !this.#untracked.some((name) => name in state)) return state;
    return Object.fromEntries(Object.entries(state).filter(([name]) => !this.#untracked.includes(name)));
  }
}

function isSend(value: unknown): value is Send<string, unknown> {
  return typeof value === "object" && value !== null && Reflect.get(value, CLASS_MARK) === "Send";
}
