import { GraphInterrupt, isGraphInterrupt, type LangGraphRunnableConfig } from "@langchain/langgraph";
import { CHECKPOINTER_KEY } from "../../../shared/checkpoints/index.ts";
import { rootFrame, type AgentParts } from "../context/agent-context.ts";
import { frames, type Frame, type Place } from "../context/frame.ts";
import { progress } from "../context/report.ts";
import { describePause } from "../history/divergence.ts";
import type { OpenWait } from "../history/entry.ts";
import { graphTaskAt, graphTaskOf } from "../history/keys.ts";
import { never, type Run } from "../run/run.ts";
import { FLEET_WAIT } from "./graph-interrupts.ts";
import { ActingNodes } from "./invocations/acting-nodes.ts";
import { InvocationSaver } from "./invocations/invocation-saver.ts";
import { NodeCaches } from "./invocations/node-caches.ts";
import { NodeRetries } from "./invocations/node-retries.ts";
import { checkpointsLeadingHere, currentNode, isInterrupted, onEachRetry, throwIfAbandoned } from "./node-config.ts";
import type { RunValues } from "./run-values.ts";
import type { GraphCheckpoints } from "./stored-checkpoints.ts";
import { Suspensions } from "./suspensions.ts";

export type GraphConfig = Pick<LangGraphRunnableConfig, "configurable" | "context" | "signal" | "writer"> & {
  durability: "sync";
};

/** If the task has made calls outside any node, an earlier version of the agent made them, which was no graph. */
export function requireGraphHistory(run: Run): Promise<void> {
  return run.requireFit(run.history.timeline(""), "run a graph");
}

/** An adopted tool may have acted already, so the pause of a subgraph beside it must not make it start again. */
function isBesideWait(key: string): boolean {
  const tool = frames.getStore()?.within.findLast(({ entry }) => entry.kind === "call");
  return tool !== undefined && !key.includes(`|${tool.name}|`);
}

/** One run of a LangGraph graph: the keys and the pauses of the calls that its nodes make. */
export class GraphRun {
  readonly frame: Frame;
  readonly #run: Run;
  readonly #checkpoints: GraphCheckpoints;
  readonly #suspensions: Suspensions;
  readonly #acting: ActingNodes;
  readonly #outside: Place = { prefix: "", uses: new Map() };
  readonly #places = new WeakMap<object, Place>();
  /** The namespaces of the nodes that have made a call. */
  readonly #entered = new Set<string>();
  /** Whether a call that comes now follows from the code's own I/O, and not from a `catch` or a `finally`. */
  #pauseIsPast = false;

  constructor(run: Run, parts: AgentParts, checkpoints: GraphCheckpoints, suspensions: Suspensions) {
    this.#run = run;
    this.#checkpoints = checkpoints;
    this.#suspensions = suspensions;
    this.#acting = new ActingNodes(run.stored);
    this.frame = rootFrame(
      run,
      {
        place: () => {
          // A try that has timed out runs on, and its calls would clash with those of the next.
          if (!run.over) throwIfAbandoned();
          return this.#place();
        },
        suspend: (key, wait) => this.#suspend(key, wait),
        stopIfPauseCaught: () => {
          const key = this.#suspensions.waitIn(this.#place().prefix);
          if (key === undefined || isBesideWait(key)) return;
          if (this.#pauseIsPast) run.noteWentOn();
          this.#interrupt(key);
        },
        isLeaving: () => this.#isLeaving(),
        noteEffect: () => this.#acting.add(this.#place().prefix),
        beforeEffect: () => {
          this.#acting.add(this.#place().prefix);
          return checkpoints.beforeEffect();
        },
      },
      parts,
    );
  }

  async invoke<Result>(values: RunValues, start: (config: GraphConfig) => Promise<Result>): Promise<Result> {
    const { request, signal } = this.#run;
    await requireGraphHistory(this.#run);
    const caches = new NodeCaches(this.#run, this.#acting, { isReplay: this.#checkpoints.isReplay === true });
    const retries = new NodeRetries(this.#run, this.#acting);
    const saver = new InvocationSaver({ run: this.#run, saver: this.#checkpoints.saver, caches, retries });
    const writer = (data: unknown): void => progress(this.frame, data);
    const configurable = {
      ...values.configurable,
      thread_id: request.contextId,
      [CHECKPOINTER_KEY]: saver,
      // LangGraph's function `writer()` looks for it here.
      writer,
    };
    const result = await frames
      .run(this.frame, () => start({ ...values, configurable, writer, signal, durability: "sync" }))
      .catch((error: unknown) => {
        // `Promise.any` wraps the pauses of its entrants in an error, which LangGraph takes for the node's failure.
        const isPause = this.#run.waiting && error instanceof AggregateError && error.errors.some(isGraphInterrupt);
        if (!isPause) throw error;
        caches.notePause();
        return this.#run.pauseWhenQuiet();
      });
    caches.notePause();
    return result;
  }

  #place(): Place {
    const node = currentNode();
    if (!node) return this.#outside;
    const known = this.#places.get(node.scratchpad);
    if (known) return known;
    const place: Place = { prefix: node.namespace, uses: new Map() };
    this.#places.set(node.scratchpad, place);
    // A node makes the same calls again when its retry policy runs it again, or that of a node around it does.
    const rewind = (): void => {
      place.uses.clear();
      this.#run.history.timeline(graphTaskAt(place.prefix)).rewind();
    };
    onEachRetry(node.scratchpad, rewind);
    if (this.#entered.has(place.prefix)) rewind();
    this.#entered.add(place.prefix);
    return place;
  }

  /** The node runs again from its top once it has its answer, and what it does on its way out until then must not count. */
  #isLeaving(): boolean {
    const node = currentNode();
    if (!node || !isInterrupted(node.scratchpad)) return false;
    this.#suspensions.leaving.add(graphTaskAt(node.namespace));
    return true;
  }

  /** The node's other branches first go as far as they can. One of them may win a race, and end the node. */
  async #suspend(key: string, wait: OpenWait): Promise<never> {
    const run = this.#run;
    const timeline = run.history.timelineOf(key);
    this.#acting.add(this.#place().prefix);
    // The node's result is stored already, and this timeline is a new one.
    if (this.#suspensions.returned.has(graphTaskOf(key)) && !timeline.hasReturned) run.warnOfDropped(key);
    await run.requireFit(timeline, describePause(wait));
    await timeline.activity.quiet();
    if (timeline.closed || this.#suspensions.returned.has(graphTaskOf(key))) return never();
    await run.waits.judgeBeforeThrow(timeline, key);
    run.waitFor(wait);
    this.#suspensions.allOvertaken &&= timeline.isOvertaken(key);
    setImmediate(() => (this.#pauseIsPast = true));
    return this.#interrupt(key);
  }

  #interrupt(key: string): never {
    this.#suspensions.add(key, this.#place().prefix, Object.keys(checkpointsLeadingHere()));
    throw new GraphInterrupt([{ id: `${FLEET_WAIT}${key}`, value: key }]);
  }
}
