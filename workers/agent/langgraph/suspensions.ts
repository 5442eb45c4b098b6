import { AGENT_TOOLS_NODE, hasGraphTask, isWithin, nodesIn } from "../../../shared/checkpoints/index.ts";

/** Where a graph's run has thrown the fleet's pauses, which its nodes can catch as they can any exception. */
export class Suspensions {
  /** The graph tasks that have made a call after their own `interrupt()` threw, as in a `finally`. */
  readonly leaving = new Set<string>();
  /** The graph tasks whose code has returned. A wait that one meets after that is left to `NodeEnds`. */
  readonly returned = new Set<string>();
  /** Whether each call whose pause was thrown had been overtaken by another call, and so may have lost a race. */
  allOvertaken = true;
  /** Whether a graph task has ended with a result or an error, although a pause was thrown in it. */
  wasCaught = false;
  /** Each node's namespace, with the key of its wait. It holds the ids of its graph task and of those around it. */
  readonly #nodes = new Map<string, string>();
  readonly #graphs = new Set<string>();

  add(key: string, node: string, graphsAround: string[]): void {
    this.#nodes.set(node, key);
    for (const graph of graphsAround) this.#graphs.add(graph);
  }

  /**
   * Whether each pause was thrown where an agent runs its tools. LangChain's docs have middleware catch all that is thrown
   * there, so that is no mistake: what it makes of the pause is dropped, and the run pauses all the same.
   */
  get allInTools(): boolean {
    return [...this.#nodes.keys()].every((node) => nodesIn(node).at(-1) === AGENT_TOOLS_NODE);
  }

  /** The key of a wait that was thrown in this node, or in a graph that it runs. */
  waitIn(node: string): string | undefined {
    for (const [inner, key] of this.#nodes) if (isWithin(inner, node)) return key;
    return undefined;
  }

  /** Whether a pause was thrown in this graph task. If the task then has a result, its code has caught the pause. */
  haltsTask(id: string): boolean {
    return [...this.#nodes.keys()].some((node) => hasGraphTask(node, id));
  }

  /** Whether a pause was thrown in the graph of this namespace. If that then ends its step, a node has caught it. */
  haltsGraph(namespace: string): boolean {
    return this.#graphs.has(namespace);
  }
}
