import { NIL, v7 } from "uuid";
import { ApprovalState, type Message } from "../../../sdk/client/schemas.ts";
import { derivedId, type Queryable } from "../../db/index.ts";
import { isConfirmation } from "../../tools/index.ts";
import { resolveWait } from "../model/state-machine.ts";
import type { StoredApproval } from "../model/stored.ts";
import { query } from "../model/tables.ts";
import type { ApprovalRequest, TaskRef, Verdict } from "../model/task.ts";
import type { Tree } from "../model/tree.ts";
import { termColumns } from "../model/waits.ts";
import { clearReminder, inheritWait, insertWait } from "../model/writes.ts";
import { readApproval, type ApprovalRow } from "../queries/approvals.ts";
import type { TaskStore } from "../store/store.ts";

// An approval is a wait, whether a task's call or a direct MCP call asks for it, and every one is opened and settled
// by a change in the store. One that has no task is changed in a tree that has no tasks, under a lock of its own.

export interface NewApproval {
  tenant: string;
  scope: string;
  key: string;
  fingerprint: string;
  request: ApprovalRequest;
  task: TaskRef | null;
  expiresInMs?: number | null;
}

/**
 * Opens an approval outside a run's pause, unless its key has one. With `inherit`, the approval is about an
 * earlier task's call, and `task` takes it over if that task has left it open: a retry does so.
 */
export function openApproval(store: TaskStore, approval: NewApproval, { inherit = false } = {}): Promise<void> {
  const { tenant, scope, key, fingerprint, request, task, expiresInMs } = approval;
  return changeApproval(store, approval, (tree, stored) => {
    if (!stored) {
      const id = v7();
      const owner = { taskId: task?.id ?? null, rootId: task?.rootId ?? null, inherited: inherit };
      const times = { createdAt: tree.now, expiresAt: expiresInMs == null ? null : tree.after(expiresInMs) };
      tree.write(
        insertWait({
          id,
          tenant,
          scope,
          key,
          fingerprint,
          kind: "approval",
          request,
          state: "pending",
          ...owner,
          ...times,
          ...termColumns(tree, request),
        }),
      );
      tree.approvalNotices.push({ id, type: "approval.requested", awaited: false });
    } else if (inherit && task && stored.state === "pending" && stored.taskId !== task.id && !stored.awaited) {
      tree.write(inheritWait({ id: stored.id, taskId: task.id, rootId: task.rootId }));
    }
  });
}

/**
 * Records a decision, or an expiry, and wakes the task that waits for it. False if the approval was settled before.
 * Past its time it can only expire, whether or not maintenance has come to it yet. A confirmation's decision is a turn
 * of the transcript, in the words of `reply` if the caller made it by one.
 */
export async function settleApproval(
  stores: { db: Queryable; store: TaskStore },
  approval: ApprovalRow,
  state: ApprovalState,
  verdict: Verdict | null,
  reply?: Message,
): Promise<boolean> {
  const { id, key, task } = approval;
  if (key === null) return false;
  const settled = await changeApproval(stores.store, { ...approval, key }, (tree, stored) => {
    if (stored?.id !== id || stored.state !== "pending") return false;
    if (stored.awaited && stored.taskId !== task?.id) return "inherited";
    if (verdict && stored.expiresAt !== null && tree.until(stored.expiresAt) <= 0) return false;
    resolveWait(tree, { id, kind: "approval", taskId: stored.awaited ? stored.taskId : null }, state, verdict);
    if (verdict && task && isConfirmation(approval.request)) {
      const { agent } = tree.tasks.get(task.id) ?? tree.root;
      tree.record({ ...(reply ?? inWords(state, verdict)), kind: "answer", agent, confirmationId: id });
    }
    return true;
  });
  if (settled !== "inherited") return settled;
  // A retry has taken it over since it was read, and it is that task's tree which must be woken.
  const current = await readApproval(stores.db, approval.tenant, id);
  return current !== undefined && settleApproval(stores, current, state, verdict, reply);
}

function inWords(state: ApprovalState, { comment, arguments: data }: Verdict): Message {
  const verdict = state !== "approved" ? "Declined" : data ? "Confirmed with these arguments" : "Confirmed";
  return { text: `${verdict}${comment ? `: ${comment}` : ""}`, data };
}

/** Stores an approval's reminder, unless that has been done. Its deliveries commit with the mark that says so. */
export async function remindOf(store: TaskStore, approval: ApprovalRow): Promise<void> {
  const { id, key, task } = approval;
  if (key === null) return;
  await changeApproval(store, { ...approval, key }, (tree, stored) => {
    if (stored?.id !== id || stored.state !== "pending" || stored.remindAt === null) return;
    // A retry has taken it over since it was read, so the next pass tells that task's webhooks.
    if (stored.taskId !== (task?.id ?? null)) return;
    // `stored` is from before this commit, which may also hold a decision or the same reminder.
    if (tree.hasClosed(id) || tree.approvalNotices.some((notice) => notice.id === id)) return;
    tree.write(clearReminder({ id }));
    const hasExpired = stored.expiresAt !== null && tree.until(stored.expiresAt) <= 0;
    if (!hasExpired) tree.approvalNotices.push({ id, type: "approval.reminder", awaited: stored.awaited });
  });
}

/** Marks a direct call's approval as used, so that the same call asks anew. */
export async function releaseApproval(db: Queryable, id: string): Promise<void> {
  await query(db).updateTable("waits").set({ key: null }).where("id", "=", id).execute();
}

function changeApproval<Result>(
  store: TaskStore,
  { tenant, scope, key, task }: Pick<NewApproval, "tenant" | "scope" | "key" | "task">,
  decide: (tree: Tree, stored: StoredApproval | null) => Result,
): Promise<Result> {
  const ref = task ?? { id: NIL, rootId: NIL, tenant, contextId: derivedId(scope, key) };
  return store.change(ref, (tree) => decide(tree, tree.stored.approval(scope, key)));
}
