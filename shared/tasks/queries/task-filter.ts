import { sql, type ExpressionBuilder, type RawBuilder } from "kysely";
import { isFinal, type TaskState } from "../../../sdk/client/schemas.ts";
import { storableText, transaction, type Pool, type Queryable, type Schema } from "../../db/index.ts";
import { holdsText } from "../../large-values/index.ts";
import { query, REF, type tasks } from "../model/tables.ts";
import type { TaskRef, TaskRow } from "../model/task.ts";
import { RETRIED_AS, sentTo } from "./tasks.ts";

// Which tasks a filter means: for a list, and for an action on all of them.

export interface TaskFilter {
  tenant: string;
  /** Only the trees that were sent to these agents. */
  agents?: string[] | null;
  /** Only the roots in this user's conversations. */
  owner?: string;
  agent?: string;
  entryAgent?: string;
  state?: TaskState | "open";
  contextId?: string;
  /** Null finds roots. */
  parentId?: string | null;
  updatedSince?: Date;
  /** Created at this time or later, and before that one. */
  since?: string;
  until?: string;
  errorCode?: string;
  /** Each key's value, as text. */
  metadata?: Record<string, string>;
  /** No index serves this, so `matching` leaves it to `scanTasks`. */
  q?: string;
}

/** `time` is the column by which the query is ordered. An ended task's `endedAt` stands in for its `updatedAt`. */
export function matching(db: Queryable, filter: TaskFilter, time: "createdAt" | "updatedAt" | "endedAt") {
  const { tenant, agents, agent, entryAgent, state, contextId, parentId, updatedSince, metadata = {} } = filter;
  const { since, until, errorCode, owner } = filter;
  const labeled = (key: string, value: string) =>
    query(db).selectFrom("labels").select("rootId").where("label", "=", [tenant, key, value].join("\n"));
  return (eb: ExpressionBuilder<{ t: Schema<typeof tasks>["tasks"] }, "t">) =>
    eb.and([
      eb.and({ tenant, owner, agent, entryAgent, contextId, parentId, state: state === "open" ? undefined : state }),
      // The few open tasks have an index, so that finding them does not read the ended ones.
      ...(state === "open" || (state && !isFinal(state)) ? [eb("phase", "<>", "ended")] : []),
      ...(agents ? [sentTo(agents)(eb.ref("t.rootId"))] : []),
      ...(updatedSince ? [eb(time === "endedAt" ? time : "updatedAt", ">=", updatedSince.toISOString())] : []),
      ...(since ? [eb("createdAt", ">=", since)] : []),
      ...(until ? [eb("createdAt", "<", until)] : []),
      ...(errorCode ? [sql<boolean>`t.error is not null and t.error->>'code' = ${errorCode}`] : []),
      ...Object.entries(metadata).map(([key, value]) => eb("rootId", "in", labeled(key, value))),
    ]);
}

/** A task's place in the order of creation. */
export type Position = Pick<TaskRow, "createdAt" | "id">;

/** Enough of a task to tell whether an action is for it. */
export interface Found
  extends TaskRef, Pick<TaskRow, "createdAt" | "updatedAt" | "parentId" | "children" | "failureIsFinal"> {
  retriedAs: string | null;
  /** The ids of its parent and of those above that. */
  ancestors: string[];
}

/** How many tasks one statement of a scan looks at. */
export const SCAN_STEP = 1_000;

const ANCESTORS = `case when t.parent_id is null then '{}' else array(
  with recursive above (id) as (
    select t.parent_id
    union all
    select (select parent_id from taskfleet.tasks where id = above.id) from above where id is not null)
  select id::text from above where id is not null) end`;

const WORDS = sql`concat_ws(chr(10), t.input->>'text', t.input->'data', t.text, t.data_json, t.error->>'message')`;

/**
 * Goes through a filter's tasks in the order of creation, with a short statement for each step, so that it holds no
 * connection for long. `next` is where the following step begins, unless this is the last.
 */
export async function* scanTasks(
  db: Pool,
  filter: TaskFilter,
  order: "asc" | "desc",
  from?: Position,
): AsyncGenerator<{ found: Found[]; next: Position | undefined }, void> {
  const isFound: RawBuilder<boolean> = filter.q ? holdsText(WORDS, storableText(filter.q), "t") : sql`true`;
  const beyond = sql.raw(order === "asc" ? ">" : "<");
  let next = from;
  do {
    const all = query(db)
      .selectFrom("tasks as t")
      .selectAll()
      .where(matching(db, filter, "createdAt"));
    const left = next ? all.where(sql<boolean>`(created_at, id) ${beyond} (${next.createdAt}, ${next.id})`) : all;
    const step = left.orderBy("createdAt", order).orderBy("id", order).limit(SCAN_STEP);
    // Just after a burst the planner takes the tasks for few, and would sort all that are left for each step. A full step
    // shows that they are many. Those of a context or of some metadata have no index in this order.
    const sorts = !next || filter.contextId !== undefined || Object.keys(filter.metadata ?? {}).length > 0;
    const rows: (Found & { isFound: boolean })[] = await transaction(db, {}, async (connection) => {
      await connection.query(`set local jit = off; set local enable_sort = ${sorts}`);
      return query(connection)
        .selectFrom(step.as("t"))
        .select([...REF, "createdAt", "updatedAt", "parentId", "children", "failureIsFinal", isFound.as("isFound")])
        .select([sql.raw<string | null>(RETRIED_AS).as("retriedAs"), sql.raw<string[]>(ANCESTORS).as("ancestors")])
        .orderBy("createdAt", order)
        .orderBy("id", order)
        .execute();
    });
    next = rows[SCAN_STEP - 1];
    yield { found: rows.filter((row) => row.isFound), next };
  } while (next);
}
