import { sql } from "kysely";
import { Metadata } from "../../../sdk/client/schemas.ts";
import { copyCheckpointPieces, copyCheckpoints, findInHistory } from "../../checkpoints/index.ts";
import type { Queryable } from "../../db/index.ts";
import { Refusal } from "../../errors.ts";
import { query } from "../model/tables.ts";
import { startingScope, type TaskRow } from "../model/task.ts";
import { Tree } from "../model/tree.ts";
import { copyTurns, copyTurnValues } from "../model/writes.ts";

// A branch is a new context that begins as a copy of another's past, so nothing that it does can reach the original.

export interface BranchPoint {
  checkpointId: string;
  contextId: string;
  /** The agent whose state it is. */
  agent: string;
  /** Of the task that stored it. */
  entryAgent: string;
  metadata: Metadata;
  /** Whether the checkpoint is the state that a completed task left. */
  finished: boolean;
  /** How many turns came before that task, or up to its reply if it is `finished`. */
  turns: number;
  /** The scopes of the context's completed tasks. */
  completed: string[];
}

export async function findBranchPoint(db: Queryable, tenant: string, id: string): Promise<BranchPoint | undefined> {
  const checkpoint = await findInHistory(db, tenant, id);
  if (!checkpoint) return undefined;
  const { thread: contextId, rootId, agent } = checkpoint;
  const lastTurn = query(db)
    .selectFrom("turns")
    .select(({ fn }) => fn.max("position").as("position"))
    .where((eb) => eb.and({ contextId, tenant }))
    .where(sql`turn->>'taskId'`, "=", rootId);
  const completedScopes = query(db)
    .selectFrom("tasks")
    .select("scope")
    .where((eb) => eb.and({ contextId, tenant, state: "completed" }));
  const task = await query(db)
    .selectFrom("tasks")
    .select(["entryAgent", "metadata", "state", "scope", "historyEnd", lastTurn.as("lastTurn")])
    .select(sql<string[]>`array(${completedScopes})`.as("completed"))
    .where("id", "=", rootId)
    .executeTakeFirst();
  if (!task) return undefined;
  const { entryAgent, metadata, completed } = task;
  const finished = task.state === "completed" && task.scope === checkpoint.scope && checkpoint.isLast;
  const turns = (finished ? task.lastTurn : task.historyEnd) ?? 0;
  return { checkpointId: id, contextId, agent, entryAgent, metadata, finished, turns, completed };
}

/** Gives a task that was just added the past of a checkpoint. */
export function beginBranch(tree: Tree, task: TaskRow, point: BranchPoint): void {
  const { checkpointId, contextId, finished, turns, completed } = point;
  if (tree.turns > 0 || tree.otherRoot) {
    const message = `A branch begins a new conversation, and ${task.contextId} has begun: leave out contextId`;
    throw new Refusal("invalid_request", message);
  }
  const threads = { tenant: task.tenant, source: contextId, target: task.contextId };
  tree.write(copyTurns({ ...threads, count: turns }));
  tree.write(copyTurnValues(threads));
  tree.write(
    copyCheckpoints({ ...threads, checkpointId, finished, completed, scope: startingScope(task), rootId: task.id }),
  );
  tree.write(copyCheckpointPieces(threads));
  tree.turns = turns;
}
