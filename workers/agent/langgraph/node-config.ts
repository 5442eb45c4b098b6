import { AsyncLocalStorageProviderSingleton } from "@langchain/core/singletons";
import type { LangGraphRunnableConfig } from "@langchain/langgraph";
import { z } from "zod";

// What LangGraph keeps for the node that is executing. These names are its own, so tests pin each use of them.

const CheckpointMap = z.record(z.string(), z.string());

/** One for each execution of a node, with all the tries that its retry policy gives it. */
export interface Scratchpad {
  /** The number of the last `interrupt()` in this try, from 0. */
  interruptCounter: number;
  /** The answers that it has. */
  resume: unknown[];
}

function nodeConfig(): LangGraphRunnableConfig | undefined {
  // oxlint-disable-next-line typescript/no-unsafe-return -- LangChain gives it no type
  return AsyncLocalStorageProviderSingleton.getRunnableConfig();
}

/** Its namespace holds its graph task's id, which is the same on every replay of a stored checkpoint. */
export function currentNode(): { namespace: string; scratchpad: Scratchpad } | undefined {
  const { checkpoint_ns: namespace, __pregel_scratchpad: scratchpad }: Record<string, unknown> =
    nodeConfig()?.configurable ?? {};
  return isScratchpad(scratchpad) ? { namespace: String(namespace), scratchpad } : undefined;
}

function isScratchpad(value: unknown): value is Scratchpad {
  return typeof value === "object" && value !== null && "interruptCounter" in value;
}

/** The current checkpoint of each graph that the code runs in, by namespace. */
export function checkpointsLeadingHere(): Record<string, string> {
  return CheckpointMap.parse(nodeConfig()?.configurable?.checkpoint_map ?? {});
}

/** A try's number is lost inside any runnable that the node invokes, but each new try begins by resetting this counter. */
export function onEachRetry(scratchpad: Scratchpad, listener: () => void): void {
  let counter = scratchpad.interruptCounter;
  Object.defineProperty(scratchpad, "interruptCounter", {
    get: () => counter,
    set(value: number) {
      counter = value;
      if (value === -1) listener();
    },
  });
}

/** Whether the node's own `interrupt()` has thrown, so that the code which is executing is in a `catch` or a `finally`. */
export function isInterrupted({ interruptCounter, resume }: Scratchpad): boolean {
  return interruptCounter >= resume.length;
}
