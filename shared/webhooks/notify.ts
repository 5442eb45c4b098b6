import type { TaskEvent } from "../../sdk/client/events.ts";
import { derivedId } from "../db/derived-id.ts";
import { Refusal } from "../tasks/refusal.ts";
import type { TaskRef, TaskRow } from "../tasks/rows.ts";
import type { Tree } from "../tasks/tree.ts";
import { insertDelivery, putWebhook } from "./rows.ts";
import type { ApprovalEventType, DeliveryType, Moment, Subscriber, Target } from "./rows.ts";

// Deliveries are written by the change that causes them, so neither can commit without the other.

const MAX_WEBHOOKS_OF_TASK = 10;

interface Notice {
  type: DeliveryType;
  task: TaskRow;
  eventId: number;
  approvalId?: string;
}

/** Adds a webhook to a task of the tree. If the task has ended, the webhook is told so rather than nothing. */
export function addWebhook(tree: Tree, { id: taskId, tenant, rootId }: TaskRef, target: Target): void {
  const subscriber = { id: derivedId(taskId, target.name), taskId, url: target.url, types: target.types };
  const isNew = !tree.subscribers.has(subscriber.id);
  tree.subscribers.set(subscriber.id, subscriber);
  if ([...tree.subscribers.values()].filter((other) => other.taskId === taskId).length > MAX_WEBHOOKS_OF_TASK) {
    throw new Refusal("invalid_request", `A task may have ${MAX_WEBHOOKS_OF_TASK} webhooks: delete one first`);
  }
  tree.write(putWebhook({ ...target, ...subscriber, tenant, rootId }));
  const task = tree.tasks.get(taskId);
  if (!isNew || task?.phase !== "ended") return;
  for (const type of endingOf(task)) tell(tree, subscriber, { type, task, eventId: task.lastEvent });
}

/** Runs at the end of every change, and stores a delivery for each thing in it that a webhook has asked to hear. */
export function notify(tree: Tree): void {
  if (tree.subscribers.size === 0) return;
  for (const notice of noticesOf(tree)) {
    for (const subscriber of tree.subscribers.values()) tell(tree, subscriber, notice);
  }
}

function* noticesOf(tree: Tree): Generator<Notice> {
  for (const { id, state } of tree.settledApprovals) {
    yield { type: settlementType(state), task: tree.root, eventId: tree.root.lastEvent, approvalId: id };
  }
  for (const event of tree.outbox.events) {
    const task = tree.tasks.get(event.data.taskId);
    if (event.type === "hitl_request") {
      yield { type: "approval.requested", task: tree.root, eventId: event.id, approvalId: event.data.approvalId };
    } else if (task) for (const type of typesOf(event, task)) yield { type, task, eventId: event.id };
  }
}

function typesOf({ type, data }: TaskEvent, task: TaskRow): DeliveryType[] {
  if (type === "done") return endingOf(task);
  if (type === "artifact") return ["artifact"];
  // A status with an error tells of another attempt, in the same state.
  return type === "status" && !data.error ? [`task.${data.state}`] : [];
}

function endingOf({ state, text }: TaskRow): DeliveryType[] {
  return state === "completed" && text ? ["answer", "task.completed"] : [`task.${state}`];
}

function tell(tree: Tree, subscriber: Subscriber, { type, task, eventId, approvalId }: Notice): void {
  const { id: webhookId, url } = subscriber;
  const { id: taskId, tenant, rootId } = task;
  if (taskId !== (subscriber.taskId ?? rootId) || !subscriber.types.includes(type)) return;
  const moment = momentOf(task, eventId);
  tree.write(insertDelivery({ tenant, rootId, taskId, approvalId: approvalId ?? null, webhookId, url, type, moment }));
  tree.outbox.webhookUrls.push(url);
}

function momentOf(task: TaskRow, lastEvent: number): Moment {
  const { agent, agentVersion, state, waiting, waitingSince, shownWait } = task;
  const { text, error, usage, attempts, updatedAt } = task;
  const progress = { text, error, usage, attempts, updatedAt, lastEvent };
  return { agent, agentVersion, state, waiting, waitingSince, shownWait, ...progress };
}

export function settlementType(state: string): ApprovalEventType {
  return state === "expired" ? "approval.expired" : "approval.decided";
}

/**
 * For the approval of a direct MCP call, which has no tree: the body of a CTE that tells the standing webhooks of each
 * row of `approvals`, a query that gives `id` and `tenant`.
 */
export const notifyStanding = (approvals: string, type: ApprovalEventType): string => `
  insert into taskfleet.deliveries (tenant, approval_id, webhook_id, url, type)
  select a.tenant, a.id, w.id, w.url, '${type}'
  from (${approvals}) a, taskfleet.webhooks w where w.root_id is null and '${type}' = any(w.types)`;
