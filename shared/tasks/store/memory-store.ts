import type { TaskEvent } from "../../../sdk/client/events.ts";
import { Message } from "../../../sdk/client/schemas.ts";
import { applyChange } from "../model/apply-change.ts";
import { addTask, type TaskFields } from "../model/state-machine.ts";
import { refOf, type TaskRef, type TaskRow } from "../model/task.ts";
import { Tree } from "../model/tree.ts";
import type { TaskStore } from "./store.ts";

/** A store that holds one task, in memory only, for replaying a trace. The task is ready to be claimed. */
export function storeInMemory(
  fields: TaskFields & Pick<TaskRef, "tenant" | "contextId"> & { createdAt: string },
  input: Message,
): { task: TaskRow; store: TaskStore; events: TaskEvent[] } {
  const nothing = { tasks: [], leases: [], waits: [], otherTree: [], subscribers: [], pausedAgents: [], liveCode: [] };
  const snapshot = { ...nothing, now: fields.createdAt, turns: 0, input, approval: null };
  const tree = new Tree(refOf({ ...fields, rootId: fields.id }), snapshot);
  return {
    task: applyChange(tree, () => addTask(tree, fields, input)),
    store: { change: async (_ref, decide) => applyChange(tree, decide), close() {} },
    events: tree.outbox.events,
  };
}
