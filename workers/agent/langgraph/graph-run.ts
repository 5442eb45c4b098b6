import { setImmediate } from "node:timers/promises";
import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { GraphInterrupt, type LangGraphRunnableConfig } from "@langchain/langgraph";
import { INTERRUPT, RESUME, WRITES_IDX_MAP, type CheckpointTuple } from "@langchain/langgraph-checkpoint";
import { TaskError, type AgentContext, type Failure } from "../../../sdk/index.ts";
import { rootFrame } from "../context/agent-context.ts";
import type { Frame, OpenWait, Place } from "../context/frame.ts";
import { describePause } from "../history/divergence.ts";
import { graphTaskOf } from "../history/keys.ts";
import { never, type Run } from "../run/run.ts";
import { FleetCheckpointer } from "./checkpoints/checkpointer.ts";
import type { KeptState } from "./checkpoints/kept-state.ts";
import { findNamespaces } from "./checkpoints/latest.ts";
import { FLEET_WAIT } from "./graph-interrupts.ts";
import { checkpointsLeadingHere, currentNode, isInterrupted, onEachRetry } from "./node-config.ts";
import { NodeEnds } from "./node-ends.ts";
import { StartingPoint } from "./stored-checkpoints.ts";
import { pauseCaught, Suspensions } from "./suspensions.ts";

export interface GraphOptions {
  keptState: KeptState;
  everyStep: boolean;
  /** Called with each checkpoint of this task that the graph is about to resume from. It says why it cannot. */
  checkResumable(tuple: CheckpointTuple): Failure | undefined;
}

export type GraphConfig = Pick<LangGraphRunnableConfig, "configurable" | "signal"> & { durability: "sync" };

/** One run of a LangGraph graph: its checkpoints, and the keys and pauses of the calls that its nodes make. */
export class GraphRun {
  readonly #run: Run;
  readonly #start: StartingPoint;
  readonly #frame: Frame;
  readonly #checkpointer: FleetCheckpointer;
  /** Ids of the checkpoints that are stored or in the journal, and the namespaces that this run has written to. */
  readonly #known = new Set<string>();
  readonly #written = new Set<string>();
  readonly #outside: Place = { prefix: "", uses: new Map() };
  readonly #places = new WeakMap<object, Place>();
  readonly #suspensions = new Suspensions();
  /** The graph tasks that have made a call after their own `interrupt()` threw. */
  readonly #leaving = new Set<string>();
  /** Whether each wait that has been thrown had been overtaken by another call. */
  #allOvertaken = true;

  constructor(run: Run, model: BaseChatModel, options: GraphOptions) {
    this.#run = run;
    this.#start = new StartingPoint(run, options.keptState);
    const { task } = run.claim;
    const { journal } = run;
    const nodeEnds = new NodeEnds(run);
    const use = task.parentId === null ? "state" : "replay";
    this.#checkpointer = new FleetCheckpointer({
      owner: task,
      stateOf: use === "state" ? task.agent : undefined,
      read: (query) => run.read(query(run.runtime.db)),
      latest: (_thread, namespace) => this.#start.latest(namespace, this.#written.has(namespace)),
      loaded: async (tuple) => {
        this.#known.add(tuple.checkpoint.id);
        const misfit = options.checkResumable(tuple);
        if (misfit) await run.giveUpAsMisfit(misfit);
      },
      addCheckpoint: async (rows, { id, namespace, isInput }) => {
        await nodeEnds.allStored();
        if (this.#suspensions.haltsGraph(namespace)) {
          // A race that is over swallows the pause of its loser, through no fault of the code. It ends as a function's does.
          await (this.#allOvertaken ? run.pauseWhenQuiet() : run.stop(pauseCaught()));
        }
        for (const row of rows) journal.add(row, use);
        this.#known.add(id);
        this.#written.add(namespace);
        if (options.everyStep && !isInput) await run.save();
      },
      addWrite: (row, channel, graphTask) => {
        const isPause = channel === INTERRUPT || channel === RESUME;
        if (!isPause && graphTask && this.#leaving.has(graphTask)) return void run.stop(pauseCaught());
        // A retry would take the node for done, and go on with nobody asked.
        if (!isPause && graphTask && this.#suspensions.haltsTask(graphTask)) return;
        const add = (): void => {
          // Stored apart from the pause, these would make LangGraph give one question's answer to the next.
          journal.add(row, isPause ? "pause" : use);
          if (options.everyStep) journal.saveSoon();
        };
        if (graphTask && !(channel in WRITES_IDX_MAP)) nodeEnds.add(graphTask, add);
        else add();
      },
      flush: async (namespace) => {
        if (namespace === undefined || this.#written.has(namespace)) await run.save();
      },
    });
    this.#frame = rootFrame(
      run,
      {
        place: () => this.#place(),
        suspend: (key, wait) => this.#suspend(key, wait),
        stopIfPauseCaught: () => {
          const key = this.#suspensions.waitIn(this.#place().prefix);
          if (key !== undefined) this.#interrupt(key);
        },
        isLeaving: () => this.#isLeaving(),
        beforeEffect: () => this.#beforeEffect(),
      },
      model,
    );
  }

  get context(): AgentContext {
    return this.#frame.context;
  }

  /** Whether an earlier run stored a checkpoint, from which the graph goes on with no input. */
  begun(): Promise<boolean> {
    return this.#start.begun();
  }

  async invoke<Result>(start: (config: GraphConfig) => Promise<Result>): Promise<Result> {
    const { request, runtime, signal } = this.#run;
    // Calls outside any node were made by an earlier version of the agent, which was no graph.
    await this.#run.requireFit(this.#run.history.timeline(""), "run a graph");
    if (runtime.rehearsal) return this.#rehearse();
    const checkpointer = runtime.playback?.checkpointer ?? this.#checkpointer;
    // The internal key wins over a checkpointer that the graph was compiled with. A test pins that.
    const configurable = { thread_id: request.contextId, __pregel_checkpointer: checkpointer };
    return runtime.frames.run(this.#frame, () => start({ configurable, signal, durability: "sync" }));
  }

  /** A node is code of any kind, so a rehearsal runs none. It loads the checkpoints that the graph would go on from. */
  async #rehearse(): Promise<never> {
    const run = this.#run;
    const { scope, contextId } = run.claim.task;
    for (const namespace of await findNamespaces(run.runtime.db, scope)) {
      await this.#checkpointer.getTuple({ configurable: { thread_id: contextId, checkpoint_ns: namespace } });
    }
    return run.pauseWhenQuiet();
  }

  #place(): Place {
    const node = currentNode();
    if (!node) return this.#outside;
    const known = this.#places.get(node.scratchpad);
    if (known) return known;
    const place: Place = { prefix: node.namespace, uses: new Map() };
    this.#places.set(node.scratchpad, place);
    // A node that its retry policy runs again makes the same calls again.
    onEachRetry(node.scratchpad, () => {
      place.uses.clear();
      this.#run.history.timelineOf(`${place.prefix}|`).rewind();
    });
    return place;
  }

  /** The node runs again from its top once it has its answer, and what it does on its way out until then must not count. */
  #isLeaving(): boolean {
    const node = currentNode();
    if (!node || !isInterrupted(node.scratchpad)) return false;
    this.#leaving.add(graphTaskOf(`${node.namespace}|`));
    return true;
  }

  /** The node's other branches first go as far as they can. One of them may win a race, and end the node. */
  async #suspend(key: string, wait: OpenWait): Promise<never> {
    const run = this.#run;
    const timeline = run.history.timelineOf(key);
    await run.requireFit(timeline, describePause(wait));
    await timeline.activity.quiet();
    if (timeline.closed) return never();
    run.waitFor(wait);
    this.#allOvertaken &&= timeline.isOvertaken(key);
    return this.#interrupt(key);
  }

  #interrupt(key: string): never {
    this.#suspensions.add(key, this.#place().prefix, Object.keys(checkpointsLeadingHere()));
    throw new GraphInterrupt([{ id: `${FLEET_WAIT}${key}`, value: key }]);
  }

  async #beforeEffect(): Promise<void> {
    if (this.#run.runtime.playback) return;
    const leadingHere = Object.values(checkpointsLeadingHere());
    const allKnown = (): boolean => leadingHere.every((id) => this.#known.has(id));
    // LangGraph does not wait for the checkpoint of a graph's input.
    if (!allKnown()) await setImmediate();
    await this.#run.save();
    if (allKnown()) return;
    const message =
      "A tool with an effect was called in a graph that the fleet does not checkpoint, so a crash could repeat it. " +
      "Compile the subgraph with no checkpointer option, and invoke it with the node's config";
    await this.#run.stop(new TaskError(message, { code: "unsafe_call" }));
  }
}
