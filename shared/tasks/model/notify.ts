import type { TaskEvent } from "../../../sdk/client/events.ts";
import { derivedId } from "../../db/index.ts";
import { Refusal } from "../../errors.ts";
import { isConfirmation } from "../../tools/index.ts";
import { insertDelivery, putWebhook, type DeliveryType, type Subscriber, type Target } from "../../webhooks/index.ts";
import type { TaskRef, TaskRow } from "./task.ts";
import type { Tree } from "./tree.ts";

// Deliveries are written by the change that causes them, so neither can commit without the other.

const MAX_WEBHOOKS_OF_TASK = 10;

interface Notice {
  type: DeliveryType;
  /** Left out for an approval that no task waits for, of which only standing webhooks hear. */
  about?: { task: TaskRow; eventId: number };
  approvalId?: string;
  /** Standing webhooks do not hear of it. */
  onlyForCaller?: boolean;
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
  for (const type of endingOf(task)) tell(tree, subscriber, { type, about: { task, eventId: task.lastEvent } });
}

/** Stores a delivery for each thing in a change that a webhook has asked to hear. */
export function notify(tree: Tree): void {
  if (tree.subscribers.size === 0) return;
  for (const notice of noticesOf(tree)) {
    for (const subscriber of tree.subscribers.values()) tell(tree, subscriber, notice);
  }
}

function* noticesOf(tree: Tree): Generator<Notice> {
  for (const { id, type, awaited } of tree.approvalNotices) {
    yield { type, approvalId: id, ...(awaited && { about: { task: tree.root, eventId: tree.root.lastEvent } }) };
  }
  for (const event of tree.outbox.events) {
    const task = tree.tasks.get(event.data.taskId);
    if (event.type === "hitl_request") {
      yield {
        type: "approval.requested",
        about: { task: tree.root, eventId: event.id },
        approvalId: event.data.approvalId,
        // A standing webhook would call the approvers to a confirmation, which is not theirs to decide.
        onlyForCaller: isConfirmation(event.data),
      };
    } else if (task) for (const type of typesOf(event, task)) yield { type, about: { task, eventId: event.id } };
  }
}

function typesOf({ type, data }: TaskEvent, task: TaskRow): DeliveryType[] {
  if (type === "done") return endingOf(task);
  if (type === "artifact") return ["artifact"];
  // A status with an error tells of another attempt, in the same state.
  return type === "status" && !data.error ? [`task.${data.state}`] : [];
}

function endingOf({ state, text, dataJson }: TaskRow): DeliveryType[] {
  const results: DeliveryType[] = [];
  if (state === "completed" && text) results.push("answer");
  if (dataJson !== null && dataJson !== "null") results.push("data");
  return [...results, `task.${state}`];
}

function tell(tree: Tree, subscriber: Subscriber, { type, about, approvalId, onlyForCaller }: Notice): void {
  if (onlyForCaller && subscriber.taskId === null) return;
  const { id: webhookId, url } = subscriber;
  const { id: taskId = null, rootId = null } = about?.task ?? {};
  if (taskId !== (subscriber.taskId ?? rootId) || !subscriber.types.includes(type)) return;
  const { tenant } = tree.ref;
  const moment = about ? momentOf(about.task, about.eventId) : null;
  tree.write(insertDelivery({ tenant, rootId, taskId, approvalId: approvalId ?? null, webhookId, url, type, moment }));
  tree.outbox.webhookUrls.push(url);
}

/** What could change in a task between an event and its post. */
function momentOf(task: TaskRow, lastEvent: number): Partial<TaskRow> {
  const { agent, agentVersion, state, waiting, waitingSince, shownWait } = task;
  const { text, error, usage, attempts, updatedAt } = task;
  const progress = { text, error, usage, attempts, updatedAt, lastEvent };
  return { agent, agentVersion, state, waiting, waitingSince, shownWait, ...progress };
}
