import type * as A2A from "@a2a-js/sdk";
import { z } from "zod";
import type { Turn } from "../../sdk/client/schemas.ts";
import { utc, type Queryable } from "../db/index.ts";
import { dataOf, readAsked, readExchanges, type Asked, type StoredTask } from "../tasks/index.ts";
import { toArtifacts, toHistory, toStatus, toTask } from "./shapes.ts";

export const HistoryLength = z.int().min(0).optional();

/** Reads what these tasks of one tenant have asked, and gives the way to show each as it is now. */
export async function presenter(
  db: Queryable,
  tasks: StoredTask[],
  historyLength?: number,
  abridge?: (turn: Turn) => Turn,
): Promise<(task: StoredTask) => A2A.Task> {
  const shownWaits = tasks.flatMap(({ shownWait }) => shownWait ?? []);
  const [exchanges, asked] = await Promise.all([
    exchangesOf(db, tasks, historyLength, abridge),
    readAsked(db, shownWaits),
  ]);
  return (task) => present(task, exchanges, asked, historyLength);
}

export async function snapshot(db: Queryable, task: StoredTask, historyLength?: number): Promise<A2A.Task> {
  return (await presenter(db, [task], historyLength))(task);
}

/** A task that is known to have asked nothing takes no read. */
export function plainSnapshot(task: StoredTask, historyLength?: number): A2A.Task {
  return present(task, [], [], historyLength);
}

export async function exchangesOf(
  db: Queryable,
  tasks: StoredTask[],
  historyLength?: number,
  abridge?: (turn: Turn) => Turn,
): Promise<Turn[]> {
  const roots = tasks.filter(({ parentId, state }) => parentId === null && state !== "submitted");
  return roots[0] && historyLength !== 0 ? readExchanges(db, roots[0].tenant, roots, abridge) : [];
}

function present(task: StoredTask, exchanges: Turn[], asked: Asked[], historyLength?: number): A2A.Task {
  const { id, state, error, text, artifacts, shownWait, updatedAt } = task;
  const own = exchanges.filter(({ taskId }) => taskId === id);
  return toTask(task, {
    status: toStatus(task, { state, error, asked: asked.find((wait) => wait.id === shownWait), at: utc(updatedAt) }),
    artifacts: toArtifacts(state === "completed" ? (text ?? "") : "", artifacts, dataOf(task).data),
    history: toHistory(task, own, historyLength),
  });
}
