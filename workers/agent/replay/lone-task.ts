import { randomUUID } from "node:crypto";
import type { Task } from "../../../sdk/client/schemas.ts";
import type { Trace } from "../../../sdk/client/traces.ts";
import { storeInMemory, type TaskRow, type TaskStore } from "../../../shared/tasks/index.ts";
import type { Segment } from "./segments.ts";

export interface LoneTask {
  row: TaskRow;
  store: TaskStore;
  artifacts: () => Task["artifacts"];
}

/** A segment's task, ready to claim, in a tree that is only ever in memory. */
export function loneTask({ task, agent, handedOver }: Segment, { tenant, requestedAt }: Trace["replay"]): LoneTask {
  const { id, contextId, traceId, metadata, input, createdAt } = task;
  const fields = { id, tenant, contextId, entryAgent: agent, scope: randomUUID(), traceId, handedOver };
  const { task: row, store, events } = storeInMemory({ ...fields, createdAt, requestedAt }, { input, metadata });
  return {
    row,
    store,
    artifacts: () => events.flatMap(({ type, data }) => (type === "artifact" ? data.artifact : [])),
  };
}
