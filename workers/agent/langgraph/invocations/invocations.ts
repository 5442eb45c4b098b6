import type { LangGraphRunnableConfig } from "@langchain/langgraph";
import { Pregel } from "@langchain/langgraph/pregel";
import { CHECKPOINTER_KEY, RUN_LOOP, SETTLE_OPTIONS } from "../../../../shared/checkpoints/index.ts";
import { noteGraphStart } from "../answer/speech.ts";
import { FleetStore } from "../store/fleet-store.ts";
import { keptStoreOf } from "../store/own-store.ts";
import { markUnstored } from "../store/unstored-graphs.ts";
import { Breakpoints, type BreakpointOptions, type CompiledGraph } from "./breakpoints.ts";
import { InvocationSaver } from "./invocation-saver.ts";
import type { GraphLoop } from "./node-retries.ts";

// A node may invoke any graph, even one that it compiles on the spot, and the outer graph's shape does not show that.
// Yet the fleet must know each graph's cache, breakpoints, guards and untracked channels, and what its nodes start. LangGraph has
// no public hook for this, so two of its methods are wrapped. A graph that runs outside a task is left alone.

type InvocationConfig = LangGraphRunnableConfig & BreakpointOptions;

interface GraphMethods {
  [SETTLE_OPTIONS]: (this: CompiledGraph, config: InvocationConfig) => unknown[];
  [RUN_LOOP]: (this: CompiledGraph, given: { loop: GraphLoop; config: InvocationConfig }) => unknown;
}

const wrapped = new WeakSet<object>();

/** An app may load another copy of LangGraph than the fleet does, so the graph's own classes are searched too. */
export function watchInvocations(compiled: object): void {
  const graph: unknown = "graph" in compiled ? compiled.graph : compiled;
  for (const start of [graph, Pregel.prototype]) {
    for (let owner = start; typeof owner === "object" && owner !== null; owner = Reflect.getPrototypeOf(owner)) {
      if (hasGraphMethods(owner) && !wrapped.has(owner)) wrap(owner);
    }
  }
}

function hasGraphMethods(prototype: object): prototype is GraphMethods {
  return Object.hasOwn(prototype, SETTLE_OPTIONS) && Object.hasOwn(prototype, RUN_LOOP);
}

function wrap(prototype: GraphMethods): void {
  wrapped.add(prototype);
  const { [SETTLE_OPTIONS]: settle, [RUN_LOOP]: runLoop } = prototype;
  prototype[SETTLE_OPTIONS] = function (config) {
    noteGraphStart(this, config);
    const outer = saverIn(config);
    const isUnstored = outer && Reflect.get(this, "checkpointer") === false;
    const options = settle
      .call(this, isUnstored ? markUnstored(config) : config)
      .map((option) => withoutFleetStore(option, this));
    return outer ? adapt(options, this, config, outer) : options;
  };
  prototype[RUN_LOOP] = function (given) {
    saverIn(given.config)?.host.retries.watchCalls(given.loop);
    return runLoop.call(this, given);
  };
}

/**
 * A graph wraps its store in an `AsyncBatchedStore`, which makes all calls from one asynchronous context, so that nobody
 * could tell which node made one. It also drops a put's `index`, and throws on `batch` and `listNamespaces`. A graph that
 * finds no store among its options leaves `config.store` as it is.
 */
function withoutFleetStore(option: unknown, graph: object): unknown {
  return option instanceof FleetStore ? keptStoreOf(graph) : option;
}

export function saverIn({ configurable }: InvocationConfig): InvocationSaver | undefined {
  const saver: unknown = configurable?.[CHECKPOINTER_KEY];
  return saver instanceof InvocationSaver ? saver : undefined;
}

function adapt(options: unknown[], graph: CompiledGraph, config: InvocationConfig, outer: InvocationSaver): unknown[] {
  const { run, caches, retries } = outer.host;
  const breakpoints = new Breakpoints(run, graph, config);
  if (!options.includes(outer)) breakpoints.refuseUnstored();
  retries.watch(config);
  return options.map((option) => {
    if (option === outer) return outer.enter(graph, breakpoints);
    return graph.cache && option === graph.cache ? caches.inPlaceOf(graph.cache) : option;
  });
}
