import { validate as isUuid } from "uuid";
import type { TaskEvent } from "../../sdk/client/events.ts";
import type { Artifact, Message, Task, Turn } from "../../sdk/client/schemas.ts";
import type { Queryable } from "../db/postgres.ts";
import { selectList } from "../db/row-writer.ts";
import type { TaskRow } from "./rows.ts";
import { taskColumns } from "./tables.ts";
import { usageOf } from "./usage.ts";

export interface StoredTask extends TaskRow {
  input: Message;
  artifacts: Artifact[];
  /** Whether the task is due to run and its agent has no live worker. */
  unserved: boolean;
}

/** A task's artifacts as a JSON array, in the order that they first appeared. */
export const artifactsOf = (taskId: string): string => `
  (select coalesce(json_agg(artifact order by event_id), '[]') from taskfleet.artifacts where task_id = ${taskId})`;

/** A select list, over `taskfleet.tasks t`, whose one column `task` is a `StoredTask`. */
export const STORED_TASK = `
  (select to_json(task) from (
    select ${selectList("t", taskColumns)}, t.input, ${artifactsOf("t.id")} as artifacts,
      t.job_id is not null and t.due_at <= now() and not exists (
        select from taskfleet.workers w where t.agent = any(w.agents) and w.alive_until > now()) as unserved
  ) task) as task`;

/** Another tenant's task is as missing as one that never was. */
export async function readTask(db: Queryable, tenant: string, id: string): Promise<StoredTask | undefined> {
  if (!isUuid(id)) return undefined;
  const { rows } = await db.query<{ task: StoredTask }>({
    name: "read-task",
    text: `select ${STORED_TASK} from taskfleet.tasks t where t.id = $1`,
    values: [id],
  });
  return rows[0]?.task.tenant === tenant ? rows[0].task : undefined;
}

export function publicTask(task: StoredTask): Task {
  const { id, contextId, parentId, agent, agentVersion, state, input, metadata, text, artifacts, error } = task;
  const { attempts, traceId, usage, waiting, waitingSince } = task;
  const reason = task.unserved && state !== "input-required" ? "no-worker" : waiting;
  return {
    id,
    contextId,
    parentId,
    agent,
    agentVersion,
    state,
    waiting: reason && waitingSince ? { reason, since: utc(waitingSince) } : null,
    input,
    metadata,
    text,
    questionId: waiting === "question" ? task.shownWait : null,
    artifacts,
    error,
    attempts,
    traceId,
    usage: usageOf(usage),
    createdAt: utc(task.createdAt),
    updatedAt: utc(task.updatedAt),
  };
}

export function utc(time: string): string {
  return new Date(time).toISOString();
}

/** A tree's events in order, from the one after `after`. */
export async function readEvents(db: Queryable, rootId: string, after: number, limit: number): Promise<TaskEvent[]> {
  const { rows } = await db.query<TaskEvent>({
    name: "read-events",
    text: "select id, type, data from taskfleet.events where root_id = $1 and id > $2 order by id limit $3",
    values: [rootId, after, limit],
  });
  for (const event of rows) if (event.type === "done") event.data.usage = usageOf(event.data.usage);
  return rows;
}

/** An agent is given at least this many of the last turns of its transcript. */
const HISTORY_TURNS = 100;
const HISTORY_STEP = 50;

/** The position after which a task's history begins. It moves in steps, since each move ends a provider's cached prefix. */
export function historyStart(end: number): number {
  return Math.floor(Math.max(0, end - HISTORY_TURNS) / HISTORY_STEP) * HISTORY_STEP;
}

/** The turns of a transcript whose positions are in `(after, upTo]`. Positions count from 1 and have no gaps. */
export async function readTurns(
  db: Queryable,
  { tenant, contextId }: { tenant: string; contextId: string },
  after: number,
  upTo: number,
): Promise<Turn[]> {
  const { rows } = await db.query<{ turn: Turn }>({
    name: "read-turns",
    text: `select turn from taskfleet.turns
           where context_id = $1 and tenant = $2 and position > $3 and position <= $4 order by position`,
    values: [contextId, tenant, after, upTo],
  });
  return rows.map(({ turn }) => turn);
}
