import type { Run } from "../run.ts";
import { findLastCompleted, findLatest, type LastCompleted } from "./latest.ts";

/** The state that a graph keeps from one task of a conversation to the next. */
export class KeptState {
  readonly #run: Run;
  #lastCompleted: Promise<LastCompleted | undefined> | undefined;

  constructor(run: Run) {
    this.#run = run;
  }

  /** The task whose state the graph starts from. */
  lastCompleted(): Promise<LastCompleted | undefined> {
    const run = this.#run;
    const { task } = run.claim;
    const follows = task.parentId === null && !run.runtime.playback;
    return (this.#lastCompleted ??= follows
      ? run.read(findLastCompleted(run.runtime.db, task))
      : Promise.resolve(undefined));
  }

  async checkpointIn(namespace: string): Promise<string | undefined> {
    const previous = await this.lastCompleted();
    return previous && this.#run.read(findLatest(this.#run.runtime.db, previous.scope, namespace));
  }
}
