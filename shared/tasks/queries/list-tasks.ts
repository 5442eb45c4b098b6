import { sql, type ExpressionBuilder } from "kysely";
import { z } from "zod";
import type { Page } from "../../../sdk/client/requests.ts";
import { isFinal, type Message, type Metadata, type TaskState } from "../../../sdk/client/schemas.ts";
import { badCursor, COUNT, toPage, type Queryable, type Schema } from "../../db/index.ts";
import { unpack } from "../../large-values/index.ts";
import { query, tasks } from "../model/tables.ts";
import type { TaskRow } from "../model/task.ts";
import { rootIdOf, sentTo, storedTasks, tasksWithRequests, type StoredTask } from "./tasks.ts";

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

const Cursor = z.tuple([z.iso.datetime({ offset: true }).regex(/^2.*[+-](0\d|1[0-4]):\d\d$/), z.uuid()]);

export async function listTasks(
  db: Queryable,
  filter: TaskFilter,
  { by, limit, cursor }: TaskPaging,
): Promise<Page<StoredTask>> {
  let found = storedTasks(db).where(matching(db, filter));
  if (cursor) {
    const [time, id] = parseCursor(cursor);
    found = found.where((eb) => eb(eb.refTuple(by, "id"), "<", eb.tuple(time, id)));
  }
  const rows = await found
    .orderBy(by, "desc")
    .orderBy("id", "desc")
    .limit(limit + 1)
    .execute();
  return toPage(
    await unpack(db, rows),
    limit,
    (last) => Buffer.from(`${last[by]} ${last.id}`).toString("base64url"),
    (task) => task,
  );
}

export async function countTasks(db: Queryable, filter: TaskFilter): Promise<number> {
  const counted = query(db).selectFrom("tasks as t").select(COUNT).where(matching(db, filter));
  return (await counted.executeTakeFirstOrThrow()).count;
}

export type OpenTask = TaskRow & { input: Message; metadata: Metadata };

/** The open tasks of every tenant, in the order of their ids. */
export async function listOpenTasks(db: Queryable, after: string, limit: number): Promise<OpenTask[]> {
  const open = tasksWithRequests(db).where("phase", "<>", "ended");
  return unpack(db, await open.where("id", ">", after).orderBy("id").limit(limit).execute());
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

function matching(db: Queryable, filter: TaskFilter) {
  const { tenant, agents, agent, entryAgent, state, contextId, parentId, updatedSince, metadata = {} } = filter;
  return (eb: ExpressionBuilder<{ t: Schema<typeof tasks>["tasks"] }, "t">) =>
    eb.and([
      eb.and({ tenant, agent, entryAgent, contextId, parentId, state: state === "open" ? undefined : state }),
      // The few open tasks have an index, so that finding them does not read the ended ones.
      ...(state === "open" || (state && !isFinal(state)) ? [eb("phase", "<>", "ended")] : []),
      // Children are indexed by their root.
      ...(parentId ? [eb("rootId", "=", rootIdOf(db, parentId))] : []),
      ...(agents ? [sentTo(agents)(eb.ref("t.rootId"))] : []),
      ...(updatedSince ? [eb("updatedAt", ">=", updatedSince.toISOString())] : []),
      ...Object.entries(metadata).map(([key, value]) => eb(sql`metadata->>${key}`, "=", value)),
    ]);
}
