import { faultInData } from "../../../shared/agents/index.ts";
import { replyToTask, type Reply } from "../../../shared/approvals/index.ts";
import { Refusal } from "../../../shared/errors.ts";
import type { Caller } from "../../../shared/keys/index.ts";
import { digestAhead } from "../../../shared/large-values/index.ts";
import { submitOperation } from "../../../shared/observability/index.ts";
import {
  cancelTask,
  readTaskRow,
  submissionRef,
  submitTask,
  type StoredTask,
  type Submission,
  type TaskRef,
  type TaskRow,
} from "../../../shared/tasks/index.ts";
import { submissionBy, type TaskRequest } from "../access/confine.ts";
import type { Follower } from "../feed/follower.ts";
import type { Services } from "../services.ts";
import { checkMessage, checkMetadata } from "./check-request.ts";
import { findAllowedAgent, findTask } from "./find.ts";

// What every binding does with a caller's message.

/** A task as it was when a message reached it, and its tree's events from then on. */
export interface Followed {
  caller: Caller;
  task: StoredTask;
  follower: Follower;
  /** The event after which the follower begins. */
  after: number;
  /** Whether this message made the task. */
  created: boolean;
}

export async function submit(services: Services, caller: Caller, request: TaskRequest): Promise<StoredTask> {
  const submission = await admitRequest(services, caller, request);
  const { task, created } = await accept(services, submission, submissionRef(submission));
  return created ? newTask(task, submission) : findTask(services, caller, task.id);
}

export async function submitAndFollow(
  services: Services,
  caller: Caller,
  request: TaskRequest,
  signal: AbortSignal,
): Promise<Followed> {
  const submission = await admitRequest(services, caller, request);
  const { feed } = services;
  const ref = submissionRef(submission);
  const { follower, result } = await feed.followNew(ref.rootId, signal, () => accept(services, submission, ref));
  if (result.created) return { caller, task: newTask(result.task, submission), follower, after: 0, created: true };
  follower.close();
  const task = await findTask(services, caller, ref.id);
  const after = task.lastEvent;
  return { caller, task, follower: feed.follow(task.rootId, after, signal), after, created: false };
}

/** Resolves with the number of an event after which the reply's consequences come. */
export function answer(services: Services, task: TaskRow, reply: Reply): Promise<number> {
  checkMessage(reply.message);
  return replyToTask(services, task, reply);
}

/** Follows a task from the event after `after`, which a message of the caller's has just caused. */
export async function followFrom(
  services: Services,
  caller: Caller,
  id: string,
  after: number,
  signal: AbortSignal,
): Promise<Followed> {
  const task = await findTask(services, { tenant: caller.tenant }, id);
  return { caller, task, follower: services.feed.follow(task.rootId, after, signal), after, created: false };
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

function newTask(row: TaskRow, { input, metadata, sentBy }: Submission): StoredTask {
  return { ...row, input, metadata, sentBy: sentBy ?? null, artifacts: [], unserved: false };
}

/** Every new task of every binding passes here, so that none can leave out what its caller may not do. */
async function admitRequest(services: Services, caller: Caller, request: TaskRequest): Promise<Submission> {
  const { forUsers } = await findAllowedAgent(services, caller, request.agent);
  // A user who is given a scope goes on with the same front end, and the agent must still know who they are.
  const own = forUsers && Object.keys(request.metadata).length === 0 ? caller.person?.metadata : undefined;
  const submission = submissionBy(caller, { ...request, metadata: own ?? request.metadata });
  checkMessage(submission.input);
  checkMetadata(submission.metadata);
  return submission;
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
