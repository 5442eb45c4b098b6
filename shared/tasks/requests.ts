import { randomBytes } from "node:crypto";
import { NIL, v7 } from "uuid";
import type { Message, Metadata } from "../../sdk/client/schemas.ts";
import { derivedId } from "../db/derived-id.ts";
import { fingerprint } from "../db/json.ts";
import { sqlState } from "../db/postgres.ts";
import type { TraceContext } from "../telemetry/trace-ids.ts";
import { addWebhook } from "../webhooks/notify.ts";
import type { Target } from "../webhooks/rows.ts";
import { beginBranch, type BranchPoint } from "./branch.ts";
import { addTask } from "./new-task.ts";
import type { StoredTask } from "./reads.ts";
import { Refusal } from "./refusal.ts";
import { refOf, type TaskRef, type TaskRow } from "./rows.ts";
import { addProgress } from "./run-writes.ts";
import { endTask, resolveWait, waitsForPeople } from "./state-machine.ts";
import type { TaskStore } from "./store.ts";
import { releaseFailedWaits } from "./tables.ts";
import type { Tree } from "./tree.ts";
import { offerAgain } from "./versions.ts";

// What a caller can do to a task.

export interface Submission extends TraceContext {
  tenant: string;
  agent: string;
  input: Message;
  metadata: Metadata;
  contextId?: string;
  /** The same key and content give the same task. */
  idempotencyKey?: string;
  webhook?: Target;
  branch?: BranchPoint;
}

const UNIQUE_VIOLATION = "23505";
const FOREIGN_KEY_VIOLATION = "23503";
/** A task may read its whole transcript, so that must have an end. */
const MAX_TURNS = 10_000;

/** Where a submission will be stored. It is known beforehand, so that a caller can listen before anything happens. */
export function submissionRef({ tenant, contextId, idempotencyKey }: Submission): TaskRef {
  const id = idempotencyKey === undefined ? v7() : derivedId(NIL, JSON.stringify([tenant, idempotencyKey]));
  return { id, tenant, contextId: contextId ?? derivedId(id, "context"), rootId: id };
}

/** Resolves once the task is committed. `created` is false for a repeat under an idempotency key. */
export async function submitTask(
  store: TaskStore,
  submission: Submission,
  ref: TaskRef = submissionRef(submission),
): Promise<{ task: TaskRow; created: boolean }> {
  const { agent, input, metadata, contextId, idempotencyKey, webhook, branch } = submission;
  const fromCheckpoint = branch?.checkpointId;
  // The hash is stored, so it covers only what the caller sent. A push config is no part of an A2A message: a repeat
  // that has another adds it.
  const request = {
    agent,
    input,
    metadata,
    contextId,
    fromCheckpoint,
    webhook: webhook?.pushConfig === null ? [webhook.url, webhook.headers, webhook.secret] : undefined,
  };
  const requestHash = idempotencyKey === undefined ? null : fingerprint(request);
  const conflict = (): Refusal =>
    new Refusal("idempotency_conflict", "This idempotency key was already used for a different request");
  try {
    return await store.change(ref, (tree) => {
      const existing = tree.tasks.get(ref.id);
      if (existing && existing.requestHash !== requestHash) throw conflict();
      if (!existing && tree.turns >= MAX_TURNS) {
        throw new Refusal("context_full", `A conversation may have ${MAX_TURNS} turns: go on in a new context`);
      }
      const traceId = submission.traceId ?? randomBytes(16).toString("hex");
      const past = branch && { fromCheckpoint, historyEnd: branch.turns.length };
      const task =
        existing ?? addTask(tree, { id: ref.id, entryAgent: agent, metadata, traceId, requestHash, ...past }, input);
      if (branch && !existing) beginBranch(tree, task, branch);
      if (webhook) addWebhook(tree, task, webhook);
      return { task, created: !existing };
    });
  } catch (error) {
    // One key sent to two contexts at once is not serialized by either context's lock.
    throw sqlState(error) === UNIQUE_VIOLATION ? conflict() : error;
  }
}

/**
 * Answers the oldest open question of a task or of its descendants, or the one named. Resolves with the number of the
 * tree's last event before the answer.
 */
export function answerQuestion(store: TaskStore, ref: TaskRef, answer: Message, questionId?: string): Promise<number> {
  return store.change(ref, (tree) => {
    const waits = waitsForPeople(tree, openTask(tree));
    const question = waits.find(({ id, kind }) => kind === "question" && id === (questionId ?? id));
    if (!question) {
      const hint = waits.some(({ kind }) => kind === "approval")
        ? "; it waits for an approval, which a reply cannot give"
        : "";
      const which = questionId === undefined ? "no open question" : `no open question ${questionId}`;
      throw new Refusal("no_open_question", `Task ${ref.id} has ${which}${hint}`);
    }
    resolveWait(tree, question, "answered", answer);
    tree.record({ ...answer, kind: "answer", agent: tree.tasks.get(question.taskId)?.agent ?? tree.root.agent });
    return tree.root.lastEvent;
  });
}

export function cancelTask(store: TaskStore, ref: TaskRef): Promise<void> {
  return store.change(ref, (tree) => endTask(tree, openTask(tree), { state: "canceled" }));
}

export function retryRef(failed: TaskRef): TaskRef {
  const id = derivedId(failed.id, "retry");
  return { ...refOf(failed), id, rootId: id };
}

/**
 * Makes the task that goes on from a failed one. A task has one retry, so asking again gives the same one. A task that
 * is held has not failed, and is itself offered to the live workers again.
 */
export async function retryTask(store: TaskStore, failed: StoredTask, webhook?: Target): Promise<TaskRef> {
  if (failed.phase === "held") return offerAgain(store, failed, { anew: true }).then(() => refOf(failed));
  if (failed.parentId !== null) {
    throw new Refusal("not_retryable", `Task ${failed.id} was delegated: retry its root, ${failed.rootId}`);
  }
  if (failed.state !== "failed") {
    throw new Refusal("not_retryable", `Only a failed task can be retried, and task ${failed.id} is ${failed.state}`);
  }
  if (failed.failureIsFinal) {
    const message = `A retry of task ${failed.id} could only replay the failure that it has on record. Submit a new task`;
    throw new Refusal("not_retryable", message);
  }
  const ref = retryRef(failed);
  const { id } = ref;
  const stored = store.change(ref, (tree) => {
    if (tree.tasks.has(id)) return;
    const { entryAgent, agent, scope, handedOver, handoffs, historyEnd, metadata, traceId, requestedAt } = failed;
    const inherited = { entryAgent, agent, scope, handedOver, handoffs, historyEnd, metadata, traceId, requestedAt };
    const retry = addTask(
      tree,
      { ...inherited, id, retryOf: failed.id, fromCheckpoint: failed.fromCheckpoint },
      failed.input,
    );
    if (webhook) addWebhook(tree, retry, webhook);
    // A graph does not run again the nodes that made them.
    const events = failed.artifacts.map((artifact) => ({ type: "artifact" as const, data: { artifact } }));
    addProgress(tree, retry, { events, usage: null, rows: [] });
    tree.write(releaseFailedWaits({ rootId: failed.id }));
  });
  await stored.catch((error: unknown) => {
    // The failed task was deleted after it was read.
    throw sqlState(error) === FOREIGN_KEY_VIOLATION ? new Refusal("not_found", `There is no task ${failed.id}`) : error;
  });
  return ref;
}

function openTask(tree: Tree): TaskRow {
  const task = tree.openTask();
  if (!task) throw new Refusal("task_ended", `Task ${tree.ref.id} has already ended`);
  return task;
}
