import { countTime, enforceTime } from "./budgets.ts";
import { advanceMaps } from "./maps.ts";
import { notify } from "./notify.ts";
import { reconcile } from "./state-machine.ts";
import { Tree } from "./tree.ts";

/**
 * The six steps that every change to a task tree goes through. They run in memory, under the context's lock, and
 * leave the rows to write in the tree and what to announce in its outbox. If one throws, nothing is written.
 */
export function applyChange<Result>(tree: Tree, decide: (tree: Tree) => Result): Result {
  // 1. Charge the budgets for the time since the last change, while the leases are still as they were.
  countTime(tree);
  // 2. Make the change itself: a submission, a claim, a run's write, an answer, a cancel.
  const result = decide(tree);
  // 3. Fail the tasks whose time budget is spent. This follows the change, so that an answer in it is kept.
  enforceTime(tree);
  // 4. Start the items that maps now have room for, and wake the tasks whose maps are done.
  advanceMaps(tree);
  // 5. Derive the states, their events and the jobs to add from the phases and waits.
  reconcile(tree);
  // 6. Store a delivery for each event that a webhook has asked for.
  notify(tree);
  return result;
}
