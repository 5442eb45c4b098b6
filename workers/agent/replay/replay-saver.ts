import type { RunnableConfig } from "@langchain/core/runnables";
import { MemorySaver, WRITES_IDX_MAP, type PendingWrite } from "@langchain/langgraph-checkpoint";
import { NodeEnds } from "../langgraph/node-ends.ts";
import type { Suspensions } from "../langgraph/suspensions.ts";
import type { Run } from "../run/run.ts";

/** One run's way to the checkpoints of a replay. As on a worker, a node's result waits for what the node has left open. */
export class ReplaySaver extends MemorySaver {
  readonly #nodeEnds: NodeEnds;
  readonly #suspensions: Suspensions;

  constructor({ serde, storage, writes }: MemorySaver, run: Run, suspensions: Suspensions) {
    super(serde);
    this.storage = storage;
    this.writes = writes;
    this.#nodeEnds = new NodeEnds(run);
    this.#suspensions = suspensions;
  }

  override async put(...checkpoint: Parameters<MemorySaver["put"]>): Promise<RunnableConfig> {
    await this.#nodeEnds.allStored();
    return super.put(...checkpoint);
  }

  override async putWrites(config: RunnableConfig, writes: PendingWrite[], graphTask: string): Promise<void> {
    if (writes.every(([channel]) => channel in WRITES_IDX_MAP) || this.#suspensions.haltsTask(graphTask))
      return super.putWrites(config, writes, graphTask);
    this.#suspensions.returned.add(graphTask);
    this.#nodeEnds.add(graphTask, () => void super.putWrites(config, writes, graphTask));
  }
}
