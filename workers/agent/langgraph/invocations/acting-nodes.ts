import { nodesIn } from "../../../../shared/checkpoints/index.ts";
import type { StoredState } from "../../history/stored-state.ts";

/** The names of the nodes in which a task has had an effect or a wait, in this run or an earlier one. */
export class ActingNodes {
  readonly #names = new Set<string>();
  #unread: StoredState | undefined;

  constructor(stored: StoredState) {
    this.#unread = stored;
  }

  /** Is given a node's namespace, or the key of one of its calls. Both name the nodes around it too. */
  add(path: string): void {
    for (const node of nodesIn(path)) this.#names.add(node);
  }

  has(node: string): boolean {
    const stored = this.#unread;
    this.#unread = undefined;
    if (stored) {
      const puts = [...stored.steps.values()].filter(({ kind }) => kind === "put");
      for (const { key } of [...stored.effects, ...stored.waits.values(), ...puts]) this.add(key);
    }
    return this.#names.has(node);
  }
}
