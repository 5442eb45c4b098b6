import { validate as isUuid } from "uuid";
import type { Message } from "../../../sdk/client/schemas.ts";
import { Refusal } from "../../errors.ts";
import { RemoteConfirmation } from "../../tools/index.ts";
import type { Target } from "../../webhooks/index.ts";
import { addWebhook } from "../model/notify.ts";
import { endTask, resolveWait } from "../model/state-machine.ts";
import type { OpenWait, TaskRef, TaskRow } from "../model/task.ts";
import type { Tree } from "../model/tree.ts";
import type { TaskStore } from "../store/store.ts";

// What a caller can do to a task that is open.

/**
 * Answers the oldest open question of a task or of its descendants, or the one named. Resolves with the number of the
 * tree's last event before the answer. `ref.shownWait` is what the task showed when the answer arrived.
 */
export function answerQuestion(
  store: TaskStore,
  ref: TaskRef & Partial<Pick<TaskRow, "shownWait">>,
  answer: Message,
  questionId?: string,
): Promise<number> {
  return store.change(ref, (tree) => {
    const task = openTask(tree, ref);
    const question = findQuestion(tree, task, questionId);
    if (!question || (question.id !== (questionId ?? ref.shownWait) && confirmsElsewhere(tree, question))) {
      const hint = task.waiting === "approval" ? "; it waits for an approval, which a reply cannot give" : "";
      const which = questionId === undefined ? "no open question" : `no open question ${questionId}`;
      throw new Refusal("no_open_question", `Task ${ref.id} has ${which}${hint}`);
    }
    resolveWait(tree, question, "answered", answer);
    tree.record({ ...answer, kind: "answer", agent: tree.tasks.get(question.taskId)?.agent ?? tree.root.agent });
    return tree.root.lastEvent;
  });
}

/** A remote agent's confirmation is a question here. Like our own, it takes no answer that was meant for something else. */
function confirmsElsewhere(tree: Tree, { id }: OpenWait): boolean {
  const wait = tree.findWait(id);
  return wait?.kind === "question" && RemoteConfirmation.safeParse(wait.request.data).success;
}

function findQuestion(tree: Tree, task: TaskRow, named: string | undefined): OpenWait | undefined {
  const isBelow = ({ taskId }: OpenWait): boolean => tree.lineage(taskId).includes(task);
  if (named === undefined && task.waiting === "approval") {
    // The approval that the task shows may hide a younger question, anywhere below it.
    tree.loadSubtree(task);
    const waits = tree.openTasks().flatMap((each) => tree.waitsOf(each));
    return waits.filter((wait) => wait.kind === "question" && isBelow(wait)).sort((a, b) => (a.id < b.id ? -1 : 1))[0];
  }
  const id = named ?? task.shownWait;
  const wait = id !== null && isUuid(id) ? tree.findWait(id) : null;
  if (wait?.kind !== "question") return undefined;
  tree.loadLineage(wait.taskId);
  return isBelow(wait) ? wait : undefined;
}

export function cancelTask(store: TaskStore, ref: TaskRef): Promise<void> {
  return store.change(ref, (tree) => endTask(tree, openTask(tree, ref), { state: "canceled" }));
}

/** Adds a webhook to a task that exists. It is done under the tree's lock, so that it misses no later event. */
export function attachWebhook(store: TaskStore, task: TaskRef, target: Target): Promise<void> {
  return store.change(task, (tree) => addWebhook(tree, task, target));
}

function openTask(tree: Tree, { id }: TaskRef): TaskRow {
  const task = tree.openTask(id);
  if (!task) throw new Refusal("task_ended", `Task ${id} has already ended`);
  return task;
}
