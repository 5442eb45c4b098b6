import { randomUUID } from "node:crypto";
import type { Task } from "../../../sdk/client/schemas.ts";
import type { Trace } from "../../../sdk/client/traces.ts";
import { addTask } from "../../../shared/tasks/new-task.ts";
import type { TaskRow } from "../../../shared/tasks/rows.ts";
import { reconcile } from "../../../shared/tasks/state-machine.ts";
import type { TaskStore } from "../../../shared/tasks/store.ts";
import { Tree } from "../../../shared/tasks/tree.ts";
import type { Segment } from "./segments.ts";

export interface LoneTask {
  row: TaskRow;
  store: TaskStore;
  artifacts: () => Task["artifacts"];
}

/** A segment's task, ready to claim, in a tree that is only ever in memory. */
export function loneTask({ task, agent, handedOver }: Segment, { tenant, requestedAt }: Trace["replay"]): LoneTask {
  const { id, contextId, traceId, metadata, input } = task;
  const nothing = { tasks: [], leases: [], waits: [], rival: [], subscribers: [], pausedAgents: [], liveCode: [] };
  const snapshot = { ...nothing, now: task.createdAt, turns: 0, input };
  const tree = new Tree({ id, tenant, contextId, rootId: id }, snapshot);
  const fields = { id, entryAgent: agent, scope: randomUUID(), traceId, metadata, handedOver, requestedAt };
  const row = addTask(tree, fields, input);
  reconcile(tree);
  return {
    row,
    store: {
      async change(_ref, decide) {
        const result = decide(tree);
        reconcile(tree);
        return result;
      },
      close() {},
    },
    artifacts: () => tree.outbox.events.flatMap(({ type, data }) => (type === "artifact" ? data.artifact : [])),
  };
}
