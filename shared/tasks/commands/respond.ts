import { Message } from "../../../sdk/client/schemas.ts";
import { Refusal } from "../../errors.ts";
import type { Target } from "../../webhooks/index.ts";
import { addWebhook } from "../model/notify.ts";
import { endTask, resolveWait, waitsForPeople } from "../model/state-machine.ts";
import type { TaskRef, TaskRow } from "../model/task.ts";
import { Tree } from "../model/tree.ts";
import type { TaskStore } from "../store/store.ts";

// What a caller can do to a task that is open.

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

/** Adds a webhook to a task that exists. It is done under the tree's lock, so that it misses no later event. */
export function attachWebhook(store: TaskStore, task: TaskRef, target: Target): Promise<void> {
  return store.change(task, (tree) => addWebhook(tree, task, target));
}

function openTask(tree: Tree): TaskRow {
  const task = tree.openTask();
  if (!task) throw new Refusal("task_ended", `Task ${tree.ref.id} has already ended`);
  return task;
}
