import { AsyncLocalStorageProviderSingleton } from "@langchain/core/singletons";
import type { LangGraphRunnableConfig } from "@langchain/langgraph";
import { z } from "zod";
import {
  CHECKPOINT_MAP_KEY,
  INTERRUPT_COUNTER,
  NO_INTERRUPT_YET,
  RESUME_VALUES,
  SCRATCHPAD_KEY,
} from "../../../shared/checkpoints/index.ts";

// Reads what LangGraph keeps for the node that is executing.

const CheckpointMap = z.record(z.string(), z.string());

/** One for each execution of a node, with all the tries that its retry policy gives it. */
export interface Scratchpad {
  [INTERRUPT_COUNTER]: number;
  [RESUME_VALUES]: unknown[];
}

function nodeConfig(): LangGraphRunnableConfig | undefined {
  // oxlint-disable-next-line typescript/no-unsafe-return -- LangChain gives it no type
  return AsyncLocalStorageProviderSingleton.getRunnableConfig();
}

/** Its namespace holds its graph task's id, which is the same on every replay of a stored checkpoint. */
export function currentNode(): { namespace: string; scratchpad: Scratchpad } | undefined {
  const { checkpoint_ns: namespace, [SCRATCHPAD_KEY]: scratchpad }: Record<string, unknown> =
    nodeConfig()?.configurable ?? {};
  return isScratchpad(scratchpad) ? { namespace: String(namespace), scratchpad } : undefined;
}

function isScratchpad(value: unknown): value is Scratchpad {
  return typeof value === "object" && value !== null && INTERRUPT_COUNTER in value;
}

/** The current checkpoint of each graph that the code runs in, by namespace. */
export function checkpointsLeadingHere(): Record<string, string> {
  return CheckpointMap.parse(nodeConfig()?.configurable?.[CHECKPOINT_MAP_KEY] ?? {});
}

/**
 * Calls `listener` whenever the node's retry policy starts it again. LangGraph gives a try's number in the node's config,
 * but that is lost inside any runnable that the node invokes. So this watches the counter that each new try resets.
 */
export function onEachRetry(scratchpad: Scratchpad, listener: () => void): void {
  let counter = scratchpad[INTERRUPT_COUNTER];
  Object.defineProperty(scratchpad, INTERRUPT_COUNTER, {
    get: () => counter,
    set(value: number) {
      counter = value;
      if (value === NO_INTERRUPT_YET) listener();
    },
  });
}

/** Whether the node's own `interrupt()` has thrown, so that the code which is executing is in a `catch` or a `finally`. */
export function isInterrupted(scratchpad: Scratchpad): boolean {
  return scratchpad[INTERRUPT_COUNTER] >= scratchpad[RESUME_VALUES].length;
}
