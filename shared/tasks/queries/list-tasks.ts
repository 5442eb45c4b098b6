import { sql } from "kysely";
import { z } from "zod";
import type { Page } from "../../../sdk/client/requests.ts";
import type { Message, Metadata } from "../../../sdk/client/schemas.ts";
import { anyOf, badCursor, COUNT, type Pool, type Queryable } from "../../db/index.ts";
import { readPage } from "../../large-values/index.ts";
import { withoutFiles } from "../model/files.ts";
import { query } from "../model/tables.ts";
import type { TaskRow } from "../model/task.ts";
import { matching, SCAN_STEP, scanTasks, type Position, type TaskFilter } from "./task-filter.ts";
import { storedTasks, tasksWithRequests, type StoredTask } from "./tasks.ts";

export interface TaskPaging {
  /** The latest comes first. Only the roots that were sent to one agent have an index by `updatedAt`. */
  by: "createdAt" | "updatedAt";
  limit: number;
  cursor?: string;
}

/** A time as Postgres writes one, and so will read it. */
export const CursorTime = z.iso.datetime({ offset: true }).regex(/^2.*[+-](0\d|1[0-4]):\d\d$/);
const Cursor = z.tuple([CursorTime, z.uuid()]);

/** The tasks' files come without their bytes. */
export function listTasks(db: Pool, filter: TaskFilter, { by, limit, cursor }: TaskPaging): Promise<Page<StoredTask>> {
  const before = cursor ? parseCursor(cursor) : undefined;
  if (filter.q) return searchTasks(db, filter, limit, before && { createdAt: before[0], id: before[1] });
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
    cursorOf: (last) => cursorAt(last[by], last.id),
    abridge: (task) => withoutFiles(task),
  });
}

/** A page of a search ends once it has looked at this many tasks, though it may be empty. */
const MAX_SEARCHED = 50_000;

async function searchTasks(db: Pool, filter: TaskFilter, limit: number, from?: Position): Promise<Page<StoredTask>> {
  const ids: string[] = [];
  let searched = 0;
  let unsearched: Position | undefined;
  for await (const { found, next } of scanTasks(db, filter, "desc", from)) {
    ids.push(...found.map(({ id }) => id));
    unsearched = next;
    if (ids.length > limit || (searched += SCAN_STEP) >= MAX_SEARCHED) break;
  }
  const cursorOf = ({ createdAt, id }: Position): string => cursorAt(createdAt, id);
  const tasks = storedTasks(db).where("id", "=", anyOf(ids.slice(0, limit + 1)));
  const page = await readPage(db, tasks.orderBy("createdAt", "desc").orderBy("id", "desc"), {
    limit,
    cursorOf: (last) => cursorOf(last),
    abridge: (task) => withoutFiles(task),
  });
  return { ...page, nextCursor: page.nextCursor ?? (unsearched ? cursorOf(unsearched) : null) };
}

function cursorAt(time: string, id: string): string {
  return Buffer.from(`${time} ${id}`).toString("base64url");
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
