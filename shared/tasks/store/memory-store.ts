import type { TaskEvent } from "../../../sdk/client/events.ts";
import { applyChange } from "../model/apply-change.ts";
import { addTask, type TaskFields } from "../model/state-machine.ts";
import type { Stored, TreePart, TreeSnapshot } from "../model/stored.ts";
import type { ContextRef, TaskRow } from "../model/task.ts";
import { Tree, type TaskRequest } from "../model/tree.ts";
import type { TaskStore } from "./store.ts";

const NO_TASKS: TreePart = { tasks: [], leases: [], waits: [] };

/** A store that holds one task, in memory only, for replaying a trace. The task is ready to be claimed. */
export function storeInMemory(
  fields: TaskFields & ContextRef & { createdAt: string },
  request: Required<Omit<TaskRequest, "sentBy">>,
): { task: TaskRow; store: TaskStore; events: TaskEvent[] } {
  const { id, tenant, contextId, createdAt: now } = fields;
  const alone = {
    version: null,
    context: null,
    turns: 0,
    otherRoot: null,
    claims: [],
    metadata: null,
    pausedAgents: [],
    subscribers: [],
  };
  const snapshot: TreeSnapshot = { ...NO_TASKS, ...alone, now };
  const stored: Stored = {
    input: () => request.input,
    metadata: () => request.metadata,
    approval: () => null,
    openWait: () => null,
    countOpenWaits: () => 0,
    nextForPerson: () => null,
    lineage: () => NO_TASKS,
    subtree: () => NO_TASKS,
    countDelegated: () => 0,
    hasActiveChild: () => false,
    childrenToRun: () => [],
    mapItems: () => [],
    completedItems: () => [],
    lastExpiryBelow: () => null,
  };
  const tree = new Tree({ tenant, contextId, rootId: id }, snapshot, stored);
  return {
    task: applyChange(tree, () => addTask(tree, fields, request)),
    store: { change: async (_ref, decide) => applyChange(tree, decide), close() {} },
    events: tree.outbox.events,
  };
}
