import { randomUUID } from "node:crypto";
import { NIL, v7 } from "uuid";
import type { Actor, Message, Metadata } from "../../../sdk/client/schemas.ts";
import { userIdOf } from "../../../sdk/client/memory.ts";
import { derivedId, isUniqueViolation, sqlState, type PendingRow } from "../../db/index.ts";
import { Refusal } from "../../errors.ts";
import { fingerprintWithFiles } from "../../large-values/index.ts";
import type { Target } from "../../webhooks/index.ts";
import { addWebhook } from "../model/notify.ts";
import { addTask } from "../model/state-machine.ts";
import { refOf, type TaskRef, type TaskRow } from "../model/task.ts";
import { delayStart } from "../model/waits.ts";
import { releaseFailedWaits } from "../model/writes.ts";
import type { StoredTask } from "../queries/tasks.ts";
import type { TaskStore } from "../store/store.ts";
import { beginBranch, type BranchPoint } from "./branch.ts";
import { offerAgain } from "./recover.ts";
import { addProgress } from "./write-run.ts";

// The two ways in which a root task comes to be: a submission, and the retry of one that failed.

export interface Submission {
  /** The caller's place in its own trace. */
  traceId?: string;
  parentSpanId?: string;
  tenant: string;
  sentBy?: Actor;
  /** Set if the sender is a user, who may only begin a conversation or go on with one of their own. */
  user?: string;
  agent: string;
  input: Message;
  metadata: Metadata;
  contextId?: string;
  /** The same key and content give the same task. */
  idempotencyKey?: string;
  webhook?: Target;
  branch?: BranchPoint;
  startAt?: string;
  /** A schedule gives these: the task's id, the time that its "today" goes by, and rows to commit with a new task. */
  id?: string;
  requestedAt?: string;
  rows?: PendingRow[];
}

const FOREIGN_KEY_VIOLATION = "23503";
/** A task may read its whole transcript, so that must have an end. */
const MAX_TURNS = 10_000;

/** Where a submission will be stored. It is known beforehand, so that a caller can listen before anything happens. */
export function submissionRef({ id: given, tenant, contextId, idempotencyKey }: Submission): TaskRef {
  const id = given ?? (idempotencyKey === undefined ? v7() : derivedId(NIL, JSON.stringify([tenant, idempotencyKey])));
  return { id, tenant, contextId: contextId ?? derivedId(id, "context"), rootId: id };
}

/**
 * Refuses a sender who may not enter a conversation that has begun. Anybody can choose a new one's id, so a user may hold
 * the one that the tenant's server meant for somebody else. The server therefore has to name the user whom it means.
 */
export function checkEntry(
  contextId: string,
  { owner }: { owner: string | null },
  { user, sentBy, metadata }: Pick<Submission, "user" | "sentBy" | "metadata">,
): void {
  if (user !== undefined && user !== owner) throw noSuchContext(contextId);
  if (owner === null || owner === userIdOf(metadata) || (sentBy?.kind === "person" && sentBy.id === owner)) return;
  const remedy = "To write to that user, give their id as metadata.userId. For anybody else, use another contextId";
  throw new Refusal("context_taken", `The conversation ${JSON.stringify(contextId)} belongs to a user. ${remedy}`);
}

export function noSuchContext(contextId: string): Refusal {
  return new Refusal("not_found", `There is no context ${contextId}`);
}

/** Resolves once the task is committed. `created` is false for a repeat under an idempotency key. */
export async function submitTask(
  store: TaskStore,
  submission: Submission,
  ref: TaskRef = submissionRef(submission),
): Promise<{ task: TaskRow; created: boolean }> {
  const { agent, input, metadata, contextId, idempotencyKey, webhook, branch, startAt, sentBy } = submission;
  const fromCheckpoint = branch?.checkpointId;
  // The hash is stored and compared by later releases, so it covers only what the caller sent. An A2A push config is
  // left out: it is no part of the message, so a repeat with another config is the same request, and adds that config.
  const request = {
    agent,
    input,
    metadata,
    contextId,
    fromCheckpoint,
    startAt,
    webhook: webhook?.pushConfig === null ? [webhook.url, webhook.headers, webhook.secret] : undefined,
  };
  const requestHash = idempotencyKey === undefined ? null : fingerprintWithFiles(request);
  const conflict = (): Refusal =>
    new Refusal("idempotency_conflict", "This idempotency key was already used for a different request");
  const kind = branch ? "branch" : contextId === undefined ? "opening" : "submission";
  try {
    return await store.change(
      ref,
      (tree) => {
        const existing = tree.tasks.get(ref.id);
        if (existing && existing.requestHash !== requestHash) throw conflict();
        if (!existing && tree.context) checkEntry(ref.contextId, tree.context, submission);
        if (!existing && tree.turns >= MAX_TURNS) {
          throw new Refusal("context_full", `A conversation may have ${MAX_TURNS} turns: go on in a new context`);
        }
        const traceId = submission.traceId ?? randomUUID().replaceAll("-", "");
        const past = branch && { fromCheckpoint, historyEnd: branch.turns };
        const later = startAt !== undefined && tree.until(startAt) > 0 ? { requestedAt: startAt } : undefined;
        const requestedAt = submission.requestedAt ?? tree.now;
        const owner = tree.context ? tree.context.owner : (submission.user ?? null);
        const fields = { id: ref.id, entryAgent: agent, owner, traceId, requestHash, requestedAt, ...past, ...later };
        const task = existing ?? addTask(tree, fields, { input, metadata, sentBy });
        if (later && !existing) delayStart(tree, task, later.requestedAt);
        if (branch && !existing) beginBranch(tree, task, branch);
        if (webhook) addWebhook(tree, task, webhook);
        if (!existing) submission.rows?.forEach((row) => tree.write(row));
        return { task, created: !existing };
      },
      kind,
    );
  } catch (error) {
    // One key sent to two contexts at once is not serialized by either context's lock.
    throw isUniqueViolation(error) ? conflict() : error;
  }
}

export function retryRef(failed: TaskRef): TaskRef {
  const id = derivedId(failed.id, "retry");
  return { ...refOf(failed), id, rootId: id };
}

/**
 * Makes the task that goes on from a failed one. A task has one retry, so asking again gives the same one. A task that
 * is held has not failed, and is itself offered to the live workers again.
 */
export async function retryTask(
  store: TaskStore,
  failed: StoredTask,
  { webhook, sentBy }: Pick<Submission, "webhook" | "sentBy"> = {},
): Promise<TaskRef & { created: boolean }> {
  if (failed.phase === "held")
    return offerAgain(store, failed, { anew: true }).then(() => ({ ...refOf(failed), created: false }));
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
    if (tree.tasks.has(id)) return false;
    const { entryAgent, agent, scope, handedOver, handoffs, historyEnd, traceId, requestedAt } = failed;
    const inherited = { entryAgent, agent, scope, handedOver, handoffs, historyEnd, traceId, requestedAt };
    const retry = addTask(
      tree,
      { ...inherited, id, retryOf: failed.id, owner: failed.owner, fromCheckpoint: failed.fromCheckpoint },
      { input: failed.input, metadata: failed.metadata, sentBy },
    );
    if (webhook) addWebhook(tree, retry, webhook);
    // A graph goes on from its checkpoint, so the nodes that made the failed task's artifacts will not make them again.
    const events = failed.artifacts.map((artifact) => ({ type: "artifact" as const, data: { artifact } }));
    addProgress(tree, retry, { events, usage: null, rows: [] });
    tree.write(releaseFailedWaits({ rootId: failed.id }));
    return true;
  });
  const created = await stored.catch((error: unknown) => {
    // The failed task was deleted after it was read.
    throw sqlState(error) === FOREIGN_KEY_VIOLATION ? new Refusal("not_found", `There is no task ${failed.id}`) : error;
  });
  return { ...ref, created };
}
