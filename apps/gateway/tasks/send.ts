import { isFinal, type Message } from "../../../sdk/client/schemas.ts";
import { faultInData } from "../../../shared/agents/index.ts";
import { Refusal } from "../../../shared/errors.ts";
import { digestAhead } from "../../../shared/large-values/index.ts";
import { submitOperation } from "../../../shared/observability/index.ts";
import {
  answerQuestion,
  cancelTask,
  readTaskRow,
  submissionRef,
  submitTask,
  type StoredTask,
  type Submission,
  type TaskRef,
  type TaskRow,
} from "../../../shared/tasks/index.ts";
import type { Follower } from "../feed/follower.ts";
import type { Services } from "../services.ts";
import { checkMessage, checkMetadata } from "./check-request.ts";
import { findTask } from "./find.ts";

// What every binding does with a caller's message.

/** A task as it was when a message reached it, and its tree's events from then on. */
export interface Followed {
  task: StoredTask;
  follower: Follower;
  /** The event after which the follower begins. */
  after: number;
  /** Whether this message made the task. */
  created: boolean;
}

export async function submit(services: Services, submission: Submission): Promise<StoredTask> {
  checkSubmission(submission);
  const { task, created } = await accept(services, submission, submissionRef(submission));
  return created ? newTask(task, submission) : findTask(services, task, task.id);
}

export async function submitAndFollow(
  services: Services,
  submission: Submission,
  signal: AbortSignal,
): Promise<Followed> {
  checkSubmission(submission);
  const { feed } = services;
  const ref = submissionRef(submission);
  const { follower, result } = await feed.followNew(ref.rootId, signal, () => accept(services, submission, ref));
  if (result.created) return { task: newTask(result.task, submission), follower, after: 0, created: true };
  follower.close();
  const task = await findTask(services, ref, ref.id);
  const after = task.lastEvent;
  return { task, follower: feed.follow(task.rootId, after, signal), after, created: false };
}

/** Resolves with the number of the tree's last event before the answer. */
export function answer({ store }: Services, task: TaskRow, message: Message, questionId?: string): Promise<number> {
  checkMessage(message);
  if (isFinal(task.state)) throw new Refusal("task_ended", `Task ${task.id} has already ended: it is ${task.state}`);
  return answerQuestion(store, task, message, questionId);
}

/** Follows a task from the event after `after`, which a message of the caller's has just caused. */
export async function followFrom(
  services: Services,
  { id, tenant }: Pick<StoredTask, "id" | "tenant">,
  after: number,
  signal: AbortSignal,
): Promise<Followed> {
  const task = await findTask(services, { tenant }, id);
  return { task, follower: services.feed.follow(task.rootId, after, signal), after, created: false };
}

/** Stores a new task, unless its data does not fit its agent or its tenant's queue is full. */
async function accept(services: Services, submission: Submission, ref: TaskRef): ReturnType<typeof submitTask> {
  const startedAt = Date.now();
  await checkData(services, submission, ref);
  for (const { bytes = "" } of submission.input.files ?? []) await digestAhead(bytes);
  const result = await services.queueLimit(ref, () => submitTask(services.store, submission, ref));
  if (result.created) services.telemetry?.ended(submitOperation(result.task, startedAt, submission.parentSpanId));
  return result;
}

async function checkData({ db, registry }: Services, submission: Submission, { id, tenant }: TaskRef): Promise<void> {
  const agent = await registry.agent(submission.agent);
  const fault = agent && faultInData(agent, submission.input.data);
  if (fault === undefined) return;
  // A repeat must learn that the first was accepted, though a deploy has changed the schema since.
  if (submission.idempotencyKey !== undefined && (await readTaskRow(db, tenant, id))) return;
  throw new Refusal("invalid_request", fault);
}

function newTask(row: TaskRow, { input, metadata }: Submission): StoredTask {
  return { ...row, input, metadata, artifacts: [], unserved: false };
}

function checkSubmission({ input, metadata }: Submission): void {
  checkMessage(input);
  checkMetadata(metadata);
}

/** Canceling twice is no error, so that a caller whose reply was lost can simply ask again. */
export async function cancel(services: Services, task: TaskRef): Promise<StoredTask> {
  await cancelTask(services.store, task).catch((error: unknown) => {
    if (!(error instanceof Refusal && error.code === "task_ended")) throw error;
  });
  const ended = await findTask(services, task, task.id);
  if (ended.state === "canceled") return ended;
  throw new Refusal("task_ended", `Task ${task.id} has already ended: it is ${ended.state}`);
}
