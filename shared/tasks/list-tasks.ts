import { z } from "zod";
import { isFinal, type Message, type TaskState } from "../../sdk/client/schemas.ts";
import type { Queryable } from "../db/postgres.ts";
import { selectList } from "../db/row-writer.ts";
import { STORED_TASK, type StoredTask } from "./reads.ts";
import { Refusal } from "./refusal.ts";
import type { TaskRow } from "./rows.ts";
import { sentTo } from "./sent-to.ts";
import { taskColumns } from "./tables.ts";

export interface TaskFilter {
  tenant: string;
  /** Only the trees that were sent to these agents. */
  agents?: string[] | null;
  agent?: string;
  entryAgent?: string;
  state?: TaskState | "open";
  contextId?: string;
  /** Null finds roots. */
  parentId?: string | null;
  updatedSince?: Date;
  /** Each key's value, as text. */
  metadata?: Record<string, string>;
}

export interface TaskPaging {
  /** The latest comes first. */
  by: "createdAt" | "updatedAt";
  limit: number;
  cursor?: string;
}

const COLUMN = { createdAt: "t.created_at", updatedAt: "t.updated_at" };

// The time stays text, because a Date would lose its microseconds.
const Cursor = z.tuple([z.iso.datetime({ offset: true }).regex(/^2.*[+-](0\d|1[0-4]):\d\d$/), z.uuid()]);

export async function listTasks(
  db: Queryable,
  filter: TaskFilter,
  { by, limit, cursor }: TaskPaging,
): Promise<{ tasks: StoredTask[]; nextCursor: string | null }> {
  const { conditions, values, bind } = conditionsOf(filter);
  if (cursor) {
    const [time, id] = parseCursor(cursor);
    conditions.push(`(${COLUMN[by]}, t.id) < (${bind(time)}::timestamptz, ${bind(id)}::uuid)`);
  }
  const { rows } = await db.query<{ task: StoredTask }>(
    `select ${STORED_TASK} from taskfleet.tasks t where ${conditions.join(" and ")}
     order by ${COLUMN[by]} desc, t.id desc limit ${bind(limit + 1)}`,
    values,
  );
  const tasks = rows.slice(0, limit).map(({ task }) => task);
  const last = rows.length > limit ? tasks.at(-1) : undefined;
  return { tasks, nextCursor: last ? Buffer.from(`${last[by]} ${last.id}`).toString("base64url") : null };
}

export type OpenTask = TaskRow & { input: Message };

/** The open tasks of every tenant, in the order of their ids. */
export async function listOpenTasks(db: Queryable, after: string, limit: number): Promise<OpenTask[]> {
  const { rows } = await db.query<{ task: OpenTask }>(
    `select to_json(task) as task from (
       select ${selectList("t", taskColumns)}, t.input from taskfleet.tasks t
       where t.phase <> 'ended' and t.id > $1 order by t.id limit $2) task`,
    [after, limit],
  );
  return rows.map(({ task }) => task);
}

export async function countTasks(db: Queryable, filter: TaskFilter): Promise<number> {
  const { conditions, values } = conditionsOf(filter);
  const { rows } = await db.query<{ count: number }>(
    `select count(*)::integer from taskfleet.tasks t where ${conditions.join(" and ")}`,
    values,
  );
  return rows[0]?.count ?? 0;
}

function parseCursor(cursor: string): [time: string, id: string] {
  const { data } = Cursor.safeParse(Buffer.from(cursor, "base64url").toString().split(" "));
  if (!data) throw badCursor();
  return data;
}

export function badCursor(): Refusal {
  return new Refusal("invalid_request", "This cursor did not come from an earlier page of this list");
}

function conditionsOf(filter: TaskFilter): {
  conditions: string[];
  values: unknown[];
  bind(this: void, value: unknown): string;
} {
  const values: unknown[] = [];
  const bind = (value: unknown): string => `$${values.push(value)}`;
  const { tenant, agent, entryAgent, state, contextId, parentId, updatedSince, metadata = {} } = filter;
  const exactState = state === "open" ? undefined : state;
  const conditions = Object.entries({
    tenant,
    agent,
    entry_agent: entryAgent,
    state: exactState,
    context_id: contextId,
  })
    .filter(([, value]) => value !== undefined)
    .map(([column, value]) => `t.${column} = ${bind(value)}`);
  // The few open tasks have an index, so that finding them does not read the ended ones.
  if (state === "open" || (state && !isFinal(state))) conditions.push("t.phase <> 'ended'");
  if (parentId === null) conditions.push("t.parent_id is null");
  else if (parentId !== undefined) {
    const parent = bind(parentId);
    // Children are indexed by their root.
    conditions.push(
      `t.parent_id = ${parent} and t.root_id = (select root_id from taskfleet.tasks where id = ${parent})`,
    );
  }
  if (filter.agents) conditions.push(sentTo("t.root_id", bind(filter.agents)));
  if (updatedSince) conditions.push(`t.updated_at >= ${bind(updatedSince)}`);
  for (const [key, value] of Object.entries(metadata)) conditions.push(`t.metadata->>${bind(key)} = ${bind(value)}`);
  return { conditions, values, bind };
}
