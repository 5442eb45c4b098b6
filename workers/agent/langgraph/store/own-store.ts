import { z } from "zod";
import { IN_MEMORY_ITEMS, IN_MEMORY_STORE } from "../../../../shared/checkpoints/index.ts";
import { frames } from "../../context/frame.ts";

const InMemory = z.object({ [IN_MEMORY_ITEMS]: z.instanceof(Map) });
const verdicts = new WeakMap<object, boolean>();

/**
 * The store that a graph was compiled with, if the fleet's would hide items of it. Only an `InMemoryStore` that is empty when
 * its graph first runs is known to have none. LangGraph's server replaces any, and so does an agent that serves as it does.
 */
export function keptStoreOf(graph: object): object | undefined {
  const store: unknown = Reflect.get(graph, "store");
  const agent = frames.getStore()?.run.agent;
  if (typeof store !== "object" || store === null || (agent?.graph && agent.exposesState)) return undefined;
  const isKept = verdicts.get(store) ?? !isEmptyInMemory(store);
  verdicts.set(store, isKept);
  return isKept ? store : undefined;
}

function isEmptyInMemory(store: object): boolean {
  return IN_MEMORY_STORE.test(store.constructor.name) && InMemory.safeParse(store).data?.[IN_MEMORY_ITEMS].size === 0;
}
