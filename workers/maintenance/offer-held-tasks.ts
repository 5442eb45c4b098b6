import { hasOtherBuilds, type AgentCode } from "../../shared/agents/index.ts";
import type { Backend } from "../../shared/backend.ts";
import { offerHeldTasks } from "../../shared/tasks/index.ts";

/** Finds what a build held that came and went between two passes. */
const PASSES_BETWEEN_LOOKS = 60;

/**
 * Gives one pass that offers held tasks to this worker's code. Only another build can hold a task that this one has yet
 * to try, so the tasks are read at the start and while another build is live, and otherwise seldom.
 */
export function heldTaskOfferer(stores: Pick<Backend, "db" | "store">, code: AgentCode[]): () => Promise<void> {
  let passesToSkip = 0;

  return async () => {
    const isDeploying = await hasOtherBuilds(stores.db, code);
    if (!isDeploying && passesToSkip-- > 0) return;
    const offered = await offerHeldTasks(stores, code);
    // One more look follows the last pass that had a reason.
    passesToSkip = isDeploying || offered > 0 ? 0 : PASSES_BETWEEN_LOOKS;
  };
}
