import type { Run } from "../run/run.ts";
import type { KeptState } from "./checkpoints/kept-state.ts";
import { findLatest } from "./checkpoints/latest.ts";

/** Decides which checkpoint a graph goes on from: this task's own if it has one, and else the conversation's. */
export class StartingPoint {
  readonly #run: Run;
  readonly #keptState: KeptState;
  #begun: Promise<string | undefined> | undefined;

  constructor(run: Run, keptState: KeptState) {
    this.#run = run;
    this.#keptState = keptState;
  }

  /** Whether an earlier run stored a checkpoint, from which the graph goes on with no input. */
  async begun(): Promise<boolean> {
    const { runtime, claim } = this.#run;
    if (runtime.playback) return claim.resumed;
    this.#begun ??= claim.resumed ? this.#findOwn("") : Promise.resolve(undefined);
    return (await this.#begun) !== undefined;
  }

  /** The id of a namespace's checkpoint. `written` says that this run has stored one there. */
  async latest(namespace: string, written: boolean): Promise<string | undefined> {
    if (written) return this.#findOwn(namespace);
    if (namespace === "" && (await this.begun())) return this.#begun;
    const own = namespace !== "" && this.#run.claim.resumed ? await this.#findOwn(namespace) : undefined;
    // A subgraph that keeps its own state has no graph task's id in its namespace.
    if (own !== undefined || namespace.includes(":")) return own;
    return this.#keptState.checkpointIn(namespace);
  }

  #findOwn(namespace: string): Promise<string | undefined> {
    const run = this.#run;
    return run.read(findLatest(run.runtime.db, run.claim.task.scope, namespace));
  }
}
