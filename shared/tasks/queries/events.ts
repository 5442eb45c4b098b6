import { sql } from "kysely";
import type { EventType, TaskEvent } from "../../../sdk/client/events.ts";
import { isFinal } from "../../../sdk/client/schemas.ts";
import { anyOf, type Queryable } from "../../db/index.ts";
import { readPage, unpack } from "../../large-values/index.ts";
import { query } from "../model/tables.ts";
import type { TaskRef, TaskRow } from "../model/task.ts";
import { usageOf } from "../model/usage.ts";
import { readFamily } from "./tasks.ts";

/** A page of a tree's events in order, from the one after `after`. */
export async function readEvents(db: Queryable, rootId: string, after: number, limit: number): Promise<TaskEvent[]> {
  // The log has no gaps, so the page and the event after it are a range. No plan can then sort all the rest for each page.
  const later = query(db)
    .selectFrom("events")
    .where("rootId", "=", rootId)
    .where("id", ">", after)
    .where("id", "<=", after + limit + 1);
  const ordered = later.select(["id", "type", "data"]).orderBy("id").$castTo<TaskEvent>();
  const { items } = await readPage(db, ordered, { limit, cursorOf: ({ id }) => String(id) });
  for (const event of items) if (event.type === "done") event.data.usage = usageOf(event.data.usage);
  return items;
}

/** One task's own events of these types, up to the one numbered `upTo`. */
export async function readOwnEvents(
  db: Queryable,
  task: TaskRef,
  types: EventType[],
  upTo?: number,
): Promise<TaskEvent[]> {
  const events = await eventsOf(db, task)
    .select(["id", "type", "data"])
    .where((eb) => (upTo === undefined ? eb.lit(true) : eb("id", "<=", upTo)))
    .where("type", "in", types)
    .orderBy("id")
    .$castTo<TaskEvent>()
    .execute();
  return unpack(db, events);
}

function eventsOf(db: Queryable, { id, rootId }: TaskRef) {
  return query(db)
    .selectFrom("events")
    .where("rootId", "=", rootId)
    .where(sql`data->>'taskId'`, "=", id);
}

/** The number of each tree's last event. A tree that is not stored is left out. */
export async function readLastEvents(db: Queryable, rootIds: string[]): Promise<Map<string, number>> {
  const roots = await query(db)
    .selectFrom("tasks")
    .select(["id", "lastEvent"])
    .where("id", "=", anyOf(rootIds))
    .execute();
  return new Map(roots.map(({ id, lastEvent }) => [id, lastEvent]));
}

/** A task's part of its tree's log. */
export interface LogExtent {
  /** The tree's last event. */
  last: number;
  /** The task's `done` event, if it has ended. */
  end: number | null;
  /** A delegated task and its descendants so far. Null for a root, which has the whole log. */
  family: string[] | null;
}

export async function readLogExtent(db: Queryable, task: TaskRow): Promise<LogExtent> {
  if (task.parentId === null) {
    return { last: task.lastEvent, end: isFinal(task.state) ? task.lastEvent : null, family: null };
  }
  const root = await query(db)
    .selectFrom("tasks")
    .select(["lastEvent as last", eventsOf(db, task).select("id").where("type", "=", "done").as("end")])
    .where("id", "=", task.rootId)
    .executeTakeFirst();
  // Read second, so that it lacks no task that has an event up to `last`.
  return root ? { ...root, family: await readFamily(db, task) } : { last: 0, end: 0, family: [] };
}
