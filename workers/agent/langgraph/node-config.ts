import { AsyncLocalStorageProviderSingleton } from "@langchain/core/singletons";
import type { LangGraphRunnableConfig } from "@langchain/langgraph";
import { z } from "zod";
import {
  CALL_COUNTER,
  CHECKPOINT_MAP_KEY,
  INTERRUPT_COUNTER,
  NO_INTERRUPT_YET,
  RESUME_VALUES,
  SCRATCHPAD_KEY,
  SUBGRAPH_COUNTER,
} from "../../../shared/checkpoints/index.ts";

// Reads what LangGraph keeps for the node that is executing.

const CheckpointMap = z.record(z.string(), z.string());

/** One for each execution of a node, with all the tries that its retry policy gives it. */
export interface Scratchpad {
  [INTERRUPT_COUNTER]: number;
  [RESUME_VALUES]: unknown[];
  [SUBGRAPH_COUNTER]: number;
  [CALL_COUNTER]: number;
}

interface NodeExecution {
  /** It holds its graph task's id, which is the same on every replay of a stored checkpoint. */
  namespace: string;
  scratchpad: Scratchpad;
}

export function nodeConfig(): LangGraphRunnableConfig | undefined {
  // oxlint-disable-next-line typescript/no-unsafe-return -- LangChain gives it no type
  return AsyncLocalStorageProviderSingleton.getRunnableConfig();
}

export function currentNode(): NodeExecution | undefined {
  return nodeOf(nodeConfig());
}

export function nodeOf(config: LangGraphRunnableConfig | undefined): NodeExecution | undefined {
  const { checkpoint_ns: namespace, [SCRATCHPAD_KEY]: scratchpad }: Record<string, unknown> =
    config?.configurable ?? {};
  return isScratchpad(scratchpad) ? { namespace: String(namespace), scratchpad } : undefined;
}

function isScratchpad(value: unknown): value is Scratchpad {
  return typeof value === "object" && value !== null && INTERRUPT_COUNTER in value;
}

/** The current checkpoint of each graph that the code runs in, by namespace. */
export function checkpointsLeadingHere(): Record<string, string> {
  return CheckpointMap.parse(nodeConfig()?.configurable?.[CHECKPOINT_MAP_KEY] ?? {});
}

/** Throws if LangGraph has given up the try that the code belongs to, as it does at a node's timeout. */
export function throwIfAbandoned(): void {
  nodeConfig()?.signal?.throwIfAborted();
}

const retryListeners = new WeakMap<Scratchpad, (() => void)[]>();

/**
 * Calls `listener` whenever the node's retry policy starts it again. LangGraph gives a try's number in the node's config,
 * but that is lost inside any runnable that the node invokes. So this watches the counter that each new try resets.
 */
export function onEachRetry(scratchpad: Scratchpad, listener: () => void): void {
  const known = retryListeners.get(scratchpad);
  if (known) return void known.push(listener);
  const listeners = [listener];
  retryListeners.set(scratchpad, listeners);
  let counter = scratchpad[INTERRUPT_COUNTER];
  Object.defineProperty(scratchpad, INTERRUPT_COUNTER, {
    get: () => counter,
    set(value: number) {
      counter = value;
      if (value === NO_INTERRUPT_YET) for (const each of listeners) each();
    },
  });
}

/** Whether the node's own `interrupt()` has thrown, so that the code which is executing is in a `catch` or a `finally`. */
export function isInterrupted(scratchpad: Scratchpad): boolean {
  return scratchpad[INTERRUPT_COUNTER] >= scratchpad[RESUME_VALUES].length;
}
