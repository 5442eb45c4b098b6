import type { Message } from "../../sdk/client/schemas.ts";
import type { TaskOrigin, TaskProgress, TaskRow } from "./rows.ts";
import { noUsage } from "./usage.ts";
import { addMilestone } from "./spans.ts";
import type { Tree } from "./tree.ts";

type NewTask = Pick<TaskOrigin, "id" | "traceId" | "entryAgent" | "metadata"> & Partial<TaskOrigin & TaskProgress>;

/** Adds a task that is ready to run. */
export function addTask(tree: Tree, fields: NewTask, input: Message): TaskRow {
  const { tenant, contextId, rootId } = tree.ref;
  const task: TaskRow = {
    tenant,
    contextId,
    rootId,
    parentId: null,
    depth: 0,
    retryOf: null,
    fromCheckpoint: null,
    requestHash: null,
    createdAt: tree.now,
    requestedAt: tree.now,
    agent: fields.entryAgent,
    agentVersion: null,
    misfits: [],
    scope: fields.id,
    handedOver: null,
    historyEnd: null,
    state: "submitted",
    phase: "ready",
    turn: null,
    waiting: null,
    waitingSince: null,
    shownWait: null,
    jobId: null,
    dueAt: tree.now,
    text: null,
    error: null,
    failureIsFinal: false,
    usage: noUsage(),
    account: null,
    lastEvent: 0,
    lastLease: 0,
    attempts: 0,
    failures: 0,
    crashes: 0,
    outages: 0,
    handoffs: 0,
    children: 0,
    spentMs: 0,
    resumedAt: null,
    firstTokenAt: null,
    updatedAt: tree.now,
    ...fields,
  };
  tree.add(task, input);
  tree.emit(task, { type: "status", data: { state: "submitted" } });
  addMilestone(tree, task, "submitted");
  return task;
}
