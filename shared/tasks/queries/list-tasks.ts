import { sql, type ExpressionBuilder } from "kysely";
import { z } from "zod";
import type { Page } from "../../../sdk/client/requests.ts";
import { isFinal, type Message, type Metadata, type TaskState } from "../../../sdk/client/schemas.ts";
import { badCursor, COUNT, type Queryable, type Schema } from "../../db/index.ts";
import { readPage } from "../../large-values/index.ts";
import { withoutFiles } from "../model/files.ts";
import { query, type tasks } from "../model/tables.ts";
import type { TaskRow } from "../model/task.ts";
import { sentTo, storedTasks, tasksWithRequests, type StoredTask } from "./tasks.ts";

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
  /** The latest comes first. Only the roots that were sent to one agent have an index by `updatedAt`. */
  by: "createdAt" | "updatedAt";
  limit: number;
  cursor?: string;
}

const Cursor = z.tuple([z.iso.datetime({ offset: true }).regex(/^2.*[+-](0\d|1[0-4]):\d\d$/), z.uuid()]);

/** The tasks' files come without their bytes. */
export function listTasks(
  db: Queryable,
  filter: TaskFilter,
  { by, limit, cursor }: TaskPaging,
): Promise<Page<StoredTask>> {
  const before = cursor ? parseCursor(cursor) : undefined;
  const latest = (time: "createdAt" | "updatedAt" | "endedAt") => {
    const found = query(db)
      .selectFrom("tasks as t")
      .select("id")
      .where(matching(db, filter, time));
    const later = before ? found.where(sql<boolean>`(${sql.ref(time)}, id) < (${before[0]}, ${before[1]})`) : found;
    return later
      .orderBy(time, "desc")
      .orderBy("id", "desc")
      .limit(limit + 1);
  };
  // Ended tasks are many, and are read in order from an index. The others are sorted.
  const ids =
    by === "createdAt"
      ? latest(by)
      : sql`${latest("endedAt").where("endedAt", "is not", null)} union all ${latest(by).where("endedAt", "is", null)}`;
  const found = storedTasks(db).where("id", "=", sql<string>`any(array(${ids}))`);
  return readPage(db, found.orderBy(by, "desc").orderBy("id", "desc"), {
    limit,
    cursorOf: (last) => Buffer.from(`${last[by]} ${last.id}`).toString("base64url"),
    abridge: (task) => withoutFiles(task),
  });
}

export async function countTasks(db: Queryable, filter: TaskFilter): Promise<number> {
  const counted = (time: "updatedAt" | "endedAt") =>
    query(db)
      .selectFrom("tasks as t")
      .select(COUNT)
      .where(matching(db, filter, time));
  const parts = filter.updatedSince
    ? [counted("endedAt"), counted("updatedAt").where("endedAt", "is", null)]
    : [counted("updatedAt")];
  const counts = await Promise.all(parts.map((part) => part.executeTakeFirstOrThrow()));
  return counts.reduce((sum, { count }) => sum + count, 0);
}

/** A tenant's tasks that have not begun, apart from those whose start is delayed. */
export async function countQueued(db: Queryable, tenant: string): Promise<number> {
  const queued = query(db)
    .selectFrom("tasks")
    .where("tenant", "=", tenant)
    .where(sql<boolean>`state = 'submitted' and phase <> 'paused'`);
  return (await queued.select(COUNT).executeTakeFirstOrThrow()).count;
}

export type OpenTask = TaskRow & { input: Message; metadata: Metadata };

/** The open tasks of every tenant, in the order of their ids. */
export async function listOpenTasks(db: Queryable, after: string, limit: number): Promise<OpenTask[]> {
  const open = tasksWithRequests(db).where("phase", "<>", "ended").where("id", ">", after).orderBy("id");
  return (await readPage(db, open, { limit, cursorOf: ({ id }) => id })).items;
}

/** The agents that some open task is with, or was first sent to. */
export async function agentsWithOpenTasks(db: Queryable): Promise<string[]> {
  const open = query(db).selectFrom("tasks").where("phase", "<>", "ended");
  const rows = await open.select(["agent", "entryAgent"]).distinct().execute();
  return rows.flatMap(({ agent, entryAgent }) => [agent, entryAgent]);
}

function parseCursor(cursor: string): [time: string, id: string] {
  const { data } = Cursor.safeParse(Buffer.from(cursor, "base64url").toString().split(" "));
  if (!data) throw badCursor();
  return data;
}

/** `time` is the column by which the query is ordered. An ended task's `endedAt` stands in for its `updatedAt`. */
function matching(db: Queryable, filter: TaskFilter, time: "createdAt" | "updatedAt" | "endedAt") {
  const { tenant, agents, agent, entryAgent, state, contextId, parentId, updatedSince, metadata = {} } = filter;
  const labeled = (key: string, value: string) =>
    query(db).selectFrom("labels").select("rootId").where("label", "=", [tenant, key, value].join("\n"));
  return (eb: ExpressionBuilder<{ t: Schema<typeof tasks>["tasks"] }, "t">) =>
    eb.and([
      eb.and({ tenant, agent, entryAgent, contextId, parentId, state: state === "open" ? undefined : state }),
      // The few open tasks have an index, so that finding them does not read the ended ones.
      ...(state === "open" || (state && !isFinal(state)) ? [eb("phase", "<>", "ended")] : []),
      ...(agents ? [sentTo(agents)(eb.ref("t.rootId"))] : []),
      ...(updatedSince ? [eb(time === "endedAt" ? time : "updatedAt", ">=", updatedSince.toISOString())] : []),
      ...Object.entries(metadata).map(([key, value]) => eb("rootId", "in", labeled(key, value))),
    ]);
}
