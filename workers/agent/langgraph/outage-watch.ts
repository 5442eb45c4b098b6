import { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import { isCauseOf } from "../history/forget.ts";
import { OUTAGE_WATCH } from "../models/fleet-model.ts";
import { Outage } from "../outage.ts";
import { causesOf } from "../run/run-failure.ts";
import type { Run } from "../run/run.ts";

/**
 * An outage of the fleet's model is thrown at `createAgent`'s middleware, which may have another model to try. If none
 * handles it, this ends the run as it leaves the model's node. Further out, a `catch` or a tool that wraps a sub-agent
 * would make an answer of it, where waiting gives the right one.
 */
export class OutageWatch extends BaseCallbackHandler {
  readonly name = OUTAGE_WATCH;
  override readonly awaitHandlers = true;
  readonly #run: Run;

  constructor(run: Run) {
    super();
    this.#run = run;
  }

  override async handleChainError(error: unknown): Promise<void> {
    if (!causesOf(error).some((cause) => cause instanceof Outage)) return;
    const struck = this.#run.history.open.filter(({ entries }) =>
      [...entries].some((entry) => isCauseOf(error, entry)),
    );
    // The next run must ask again. If the code has already acted on the failure, that stays, and takes its course.
    const stays = struck.map((timeline) => timeline.forget(error)).includes(true);
    if (!stays) await this.#run.stop(error);
  }
}
