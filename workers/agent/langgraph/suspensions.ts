import { TaskError } from "../../../sdk/index.ts";

/** Where a graph's run has thrown the fleet's pauses, which its nodes can catch as they can any exception. */
export class Suspensions {
  /** Each node's namespace, with the key of its wait. It holds the ids of its graph task and of those around it. */
  readonly #nodes = new Map<string, string>();
  readonly #graphs = new Set<string>();

  add(key: string, node: string, graphsAround: string[]): void {
    this.#nodes.set(node, key);
    for (const graph of graphsAround) this.#graphs.add(graph);
  }

  /** The key of a wait that was thrown in this node, or in a graph that it runs. */
  waitIn(node: string): string | undefined {
    for (const [inner, key] of this.#nodes) if (`${inner}|`.startsWith(`${node}|`)) return key;
    return undefined;
  }

  /** Whether this graph task has met a pause, so that it can have a result only by swallowing that. */
  haltsTask(id: string): boolean {
    return [...this.#nodes.keys()].some((node) => node.includes(`:${id}`));
  }

  /** Likewise, whether the graph of this namespace can end its step only so. */
  haltsGraph(namespace: string): boolean {
    return this.#graphs.has(namespace);
  }
}

export function pauseCaught(): TaskError {
  const message =
    "A node caught the exception by which the graph pauses for a person or another agent. " +
    "Catch only ToolError, and rethrow the rest";
  return new TaskError(message, { code: "pause_caught" });
}
