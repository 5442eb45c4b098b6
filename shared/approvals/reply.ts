import { isFinal, type Message } from "../../sdk/client/schemas.ts";
import { asStored, fingerprint, type Queryable } from "../db/index.ts";
import { Refusal } from "../errors.ts";
import type { Caller } from "../keys/index.ts";
import {
  answerQuestion,
  readApproval,
  readExchanges,
  readLogExtent,
  settleApproval,
  type ApprovalRow,
  type TaskRow,
} from "../tasks/index.ts";
import { isConfirmation } from "../tools/index.ts";
import { verdictOf, type Stores } from "./decide.ts";
import { checkMayDecide } from "./who-decides.ts";
import { isYes } from "./yes.ts";

// What a caller's reply does to a task, on every binding: it answers a question, or it confirms or corrects a call.

/** A comment is read with every list of approvals. The agent gets the whole reply. */
const MAX_COMMENT = 2_000;

export interface Reply {
  message: Message;
  sender: Caller;
  /** The question or confirmation that its sender means. */
  questionId?: string | undefined;
  /** False for a client that gives different messages one `messageId`. */
  deduplicate?: boolean | undefined;
}

/**
 * `task` must be as it was read when the reply arrived. A reply that names nothing can reach only the confirmation that was
 * shown then, so of two copies that race, the second cannot confirm the next call. Resolves with the number of an event of
 * the tree's after which the reply's consequences come.
 */
export async function replyToTask(stores: Stores, task: TaskRow, reply: Reply): Promise<number> {
  const { db, store } = stores;
  const { message, questionId, deduplicate = true } = reply;
  const shown = task.waiting === "question" ? (task.shownWait ?? undefined) : undefined;
  const confirmation = await findConfirmation(db, task, questionId ?? shown);
  const lastEvent = async (): Promise<number> => (await readLogExtent(db, task)).last;
  const isRepeat = async (): Promise<boolean> =>
    (deduplicate || (confirmation !== undefined && isYes(message))) && wasGiven(db, task, message);

  if (questionId === undefined && (await isRepeat())) return lastEvent();
  try {
    if (isFinal(task.state)) throw new Refusal("task_ended", `Task ${task.id} has already ended: it is ${task.state}`);
    // A message with an id may have a copy on its way, which must not answer the next question.
    if (!confirmation) return await answerQuestion(store, task, message, questionId ?? (message.messageId && shown));
    const after = await lastEvent();
    await confirmOrCorrect(stores, confirmation, reply);
    return after;
  } catch (error) {
    if (error instanceof Refusal && (await isRepeat())) return lastEvent();
    throw error;
  }
}

/** Whether the task's tree has taken a message with this id and this content. */
export async function wasGiven(db: Queryable, task: TaskRow, message: Message): Promise<boolean> {
  if (message.messageId === undefined) return false;
  const content = ({ text, data, files }: Message): string => fingerprint(asStored({ text, data, files }));
  const turns = await readExchanges(db, task.tenant, [{ ...task, id: task.rootId }]);
  return turns.some((turn) => turn.messageId === message.messageId && content(turn) === content(message));
}

async function findConfirmation(db: Queryable, task: TaskRow, id?: string): Promise<ApprovalRow | undefined> {
  const approval = id === undefined ? undefined : await readApproval(db, task.tenant, id);
  if (!approval || !isConfirmation(approval.request) || approval.task?.rootId !== task.rootId) return undefined;
  // A child has only its own, and the one that it shows of its descendants'.
  return task.parentId === null || approval.task.id === task.id || id === task.shownWait ? approval : undefined;
}

async function confirmOrCorrect(stores: Stores, confirmation: ApprovalRow, { message, sender }: Reply): Promise<void> {
  checkMayDecide(sender, confirmation);
  const { messageId: _id, ...correction } = message;
  const comment = message.text.slice(0, MAX_COMMENT).toWellFormed() || undefined;
  const isTaken = await (isYes(message)
    ? settleApproval(stores, confirmation, "approved", verdictOf({ decision: "approve" }, sender), message)
    : settleApproval(
        stores,
        confirmation,
        "rejected",
        { ...verdictOf({ decision: "reject", comment }, sender), correction },
        message,
      ));
  if (isTaken) return;
  const { state } = (await readApproval(stores.db, confirmation.tenant, confirmation.id)) ?? confirmation;
  const what = `The confirmation ${confirmation.id} is already ${state === "pending" ? "expired" : state}`;
  throw new Refusal("no_open_question", `${what}, so this reply was not taken`);
}
