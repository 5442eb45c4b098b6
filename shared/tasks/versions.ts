import type { Failure } from "../../sdk/client/schemas.ts";
import type { AgentCode } from "../agents/builds.ts";
import type { Queryable } from "../db/postgres.ts";
import type { TaskRef, TaskRow } from "./rows.ts";
import { schedule } from "./state-machine.ts";
import type { TaskStore } from "./store.ts";
import type { Tree } from "./tree.ts";

// Which code a task runs on across deploys, and how it waits while none fits its history.

const OFFERS_AT_ONCE = 1_000;

/** A run has found that its code does not fit the task's history. */
export interface Misfit {
  error: Failure;
  build: string;
  /** The version that the task was on before this run tried another. */
  version: string | null;
}

/**
 * A task stays on its version while any live worker has that, and otherwise tries the claimant's, the first first.
 * Code that was found not to fit is never tried again.
 */
export function chooseCode<Code extends AgentCode>(
  task: TaskRow,
  own: Code[],
  live: AgentCode[],
): Code | "elsewhere" | "nowhere" {
  const mayFit = ({ build }: AgentCode): boolean => !task.misfits.includes(build);
  const isCurrent = ({ version }: AgentCode): boolean => version === task.agentVersion;
  const here = own.filter(mayFit);
  const anywhere = live.filter(mayFit);
  const chosen = here.find(isCurrent) ?? (anywhere.some(isCurrent) ? undefined : here[0]);
  return chosen ?? (anywhere.length > 0 ? "elsewhere" : "nowhere");
}

/** The task keeps its waits and its attempts, and is not charged for the run. */
export function holdTask(tree: Tree, task: TaskRow, { error, build, version }: Misfit): void {
  tree.update(task, { phase: "held", misfits: [...task.misfits, build], agentVersion: version, failures: 0, error });
  if (task.state === "working") tree.emit(task, { type: "status", data: { state: task.state, error } });
}

/** Queues the held tasks that have not yet tried some of this code. */
export async function offerHeldTasks(
  { db, store }: { db: Queryable; store: TaskStore },
  code: AgentCode[],
): Promise<void> {
  const { rows } = await db.query<TaskRef>(
    `select distinct t.id, t.tenant, t.context_id as "contextId", t.root_id as "rootId"
     from json_to_recordset($1) as code (agent text, build text)
     join taskfleet.tasks t on t.agent = code.agent and t.phase = 'held' and not t.misfits ? code.build
     limit ${OFFERS_AT_ONCE}`,
    [JSON.stringify(code)],
  );
  await Promise.all(rows.map((ref) => offerAgain(store, ref)));
}

/** With `anew`, to the code that was found not to fit as well, since a tool that it depends on may have changed. */
export function offerAgain(store: TaskStore, ref: TaskRef, { anew = false } = {}): Promise<void> {
  return store.change(ref, (tree) => {
    const task = tree.openTask();
    if (task?.phase !== "held") return;
    if (anew) tree.update(task, { misfits: [] });
    schedule(tree, task);
  });
}
