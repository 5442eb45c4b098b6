import { sql } from "kysely";
import { validate as isUuid } from "uuid";
import type { Actor, Artifact, Message, Metadata, Task } from "../../../sdk/client/schemas.ts";
import type { ChildResult } from "../../../sdk/index.ts";
import { hasLiveWorker } from "../../agents/index.ts";
import { anyOf, utc, type Queryable, type TreeFilter } from "../../db/index.ts";
import { readPage, unpack } from "../../large-values/index.ts";
import { confirmationOf } from "../../tools/index.ts";
import { query, TASK_FIELDS } from "../model/tables.ts";
import {
  dataOf,
  type ApprovalRequest,
  type ContextRef,
  type OpenMap,
  type TaskRef,
  type TaskRow,
} from "../model/task.ts";
import { usageOf } from "../model/usage.ts";

export interface StoredTask extends TaskRow {
  input: Message;
  metadata: Metadata;
  sentBy: Actor | null;
  artifacts: Artifact[];
  /** Whether the task is due to run and its agent has no live worker. */
  unserved: boolean;
  /** Of the sleep, the signal or the tool that it waits for. */
  awaited?: { name: string; until: string | null } | null;
  retriedAs?: string | null;
  /** The wait that it shows, if that is a confirmation. */
  confirming?: { id: string; request: ApprovalRequest } | null;
}

/** SQL: the id of the retry of the task `t`. */
export const RETRIED_AS = `case when t.state = 'failed' then (
  select id from taskfleet.tasks retry where retry.retry_of = t.id limit 1) end`;

/** Of several, the one that ends first. */
const AWAITED = `case when t.waiting in ('sleep', 'signal', 'limit') then (
  select json_build_object('name', request->>'name', 'until', expires_at) from taskfleet.waits
  where task_id = t.id and kind = t.waiting and state = 'pending' order by expires_at, id limit 1) end`;

const CONFIRMING = `case when t.waiting = 'question' then (
  select json_build_object('id', id, 'request', request) from (select * from taskfleet.waits where id = t.shown_wait offset 0) w
  where kind = 'approval') end`;

/** SQL: a task's artifacts as a JSON array, in the order that they first appeared. */
export const artifactsOf = (taskId: string): string => `
  (select coalesce(json_agg(artifact order by event_id), '[]') from taskfleet.artifacts where task_id = ${taskId})`;

export type StoredChild = ChildResult & Pick<TaskRow, "dataJson">;

export function childResult({ dataJson, ...child }: StoredChild): ChildResult {
  return { ...child, ...dataOf({ state: child.state, dataJson }) };
}

/** SQL: the `StoredChild` of a task that has ended. */
export const storedChild = (task: string): string => `
  json_build_object('taskId', ${task}.id, 'agent', ${task}.agent, 'state', ${task}.state, 'text', coalesce(${task}.text, ''),
    'dataJson', ${task}.data_json, 'error', ${task}.error, 'artifacts', ${artifactsOf(`${task}.id`)})`;

const ofRoot = (task: string, column: string): string => `
  case when ${task}.parent_id is null then ${task}.${column}
    else (select ${column} from taskfleet.tasks root where root.id = ${task}.root_id) end`;

/** SQL: the metadata that holds for a task, which is its root's. */
export const metadataOf = (task: string): string => ofRoot(task, "metadata");

/** A query for tasks with what they were asked, under the alias `t`. */
export function tasksWithRequests(db: Queryable) {
  return query(db)
    .selectFrom("tasks as t")
    .select([...TASK_FIELDS, "input", sql.raw<Metadata>(metadataOf("t")).as("metadata")]);
}

/** A query for `StoredTask`s, under the alias `t`. */
export function storedTasks(db: Queryable) {
  const unserved = `t.job_id is not null and t.due_at <= now() and not ${hasLiveWorker("t.agent")}`;
  return tasksWithRequests(db).select([
    sql.raw<Actor | null>(ofRoot("t", "sent_by")).as("sentBy"),
    sql.raw<Artifact[]>(artifactsOf("t.id")).as("artifacts"),
    sql.raw<boolean>(unserved).as("unserved"),
    sql.raw<StoredTask["awaited"]>(AWAITED).as("awaited"),
    sql.raw<string | null>(RETRIED_AS).as("retriedAs"),
    sql.raw<StoredTask["confirming"]>(CONFIRMING).as("confirming"),
  ]);
}

/** Another tenant's task is as missing as one that never was. */
export async function readTask(
  db: Queryable,
  tenant: string,
  id: string,
  abridge = (task: StoredTask) => task,
): Promise<StoredTask | undefined> {
  // The tenant is compared here, so that the planner has only the primary key to choose.
  const task = isUuid(id) ? await storedTasks(db).where("id", "=", id).executeTakeFirst() : undefined;
  return task?.tenant === tenant ? unpack(db, abridge(task)) : undefined;
}

/** Yields those of these tasks that are stored, oldest first, as many at a time as `limit` and a page's bytes allow. */
export async function* readSomeTasks(db: Queryable, ids: string[], limit: number): AsyncGenerator<StoredTask[], void> {
  for (let left = ids; left.length > 0;) {
    const next = storedTasks(db).where("id", "=", anyOf(left.slice(0, limit)));
    const ordered = next.orderBy("createdAt").orderBy("id");
    const { items, nextCursor } = await readPage(db, ordered, { limit, cursorOf: ({ id }) => id });
    yield items;
    left = nextCursor === null ? left.slice(limit) : left.filter((id) => !items.some((task) => task.id === id));
  }
}

/** The same as `readTask`, without all that may be large. */
export async function readTaskRow(db: Queryable, tenant: string, id: string): Promise<TaskRow | undefined> {
  const row = query(db).selectFrom("tasks").select(TASK_FIELDS).where("id", "=", id);
  const task = isUuid(id) ? await row.executeTakeFirst() : undefined;
  return task?.tenant === tenant ? task : undefined;
}

export function publicTask(task: StoredTask): Task {
  const { id, contextId, parentId, agent, agentVersion, state, input, metadata, text, artifacts, error } = task;
  const { attempts, traceId, usage, waiting, confirming } = task;
  const questionId = waiting === "question" ? task.shownWait : null;
  return {
    id,
    contextId,
    parentId,
    retryOf: task.retryOf,
    retriedAs: task.retriedAs ?? null,
    sentBy: task.sentBy,
    agent,
    agentVersion,
    state,
    waiting: waitingOf(task),
    input,
    metadata,
    text,
    ...dataOf(task),
    questionId,
    ...(confirming?.id === questionId && { confirmation: confirmationOf(confirming.id, confirming.request) }),
    artifacts,
    error,
    attempts,
    traceId,
    usage: usageOf(usage),
    createdAt: utc(task.createdAt),
    updatedAt: utc(task.updatedAt),
  };
}

function waitingOf(task: StoredTask): Task["waiting"] {
  const { state, waiting, waitingSince, unserved, awaited, requestedAt, maps } = task;
  const reason = unserved && state !== "input-required" ? "no-worker" : waiting;
  if (!reason || !waitingSince) return null;
  const shown = { reason, since: utc(waitingSince) };
  if (reason === "scheduled") return { ...shown, until: utc(requestedAt) };
  if (awaited && reason === "limit") return { ...shown, name: awaited.name };
  if (reason === "children" && maps) return { ...shown, items: progressOf(maps) };
  if (!awaited || (reason !== "sleep" && reason !== "signal")) return shown;
  return { ...shown, name: awaited.name, ...(awaited.until && { until: utc(awaited.until) }) };
}

function progressOf(maps: OpenMap[]): NonNullable<Task["waiting"]>["items"] {
  const sum = (count: (map: OpenMap) => number): number => maps.reduce((total, map) => total + count(map), 0);
  return {
    total: sum(({ size }) => size),
    ended: sum(({ size, unstarted, open }) => size - unstarted - open),
    failed: sum(({ failed }) => failed),
  };
}

/** A query for the root tasks of a context. */
export function rootsOf(db: Queryable, { tenant, contextId }: ContextRef) {
  return query(db)
    .selectFrom("tasks")
    .where((eb) => eb.and({ "tasks.contextId": contextId, "tasks.tenant": tenant, parentId: null }));
}

export function rootIdOf(db: Queryable, taskId: string) {
  return query(db).selectFrom("tasks").select("rootId").where("id", "=", taskId);
}

/** The ids of a task and of its descendants, level by level. With a `limit`, only those that it has room for are read. */
export async function readFamily(db: Queryable, { id }: TaskRef, limit?: number): Promise<string[]> {
  const children = sql`lateral (select id from taskfleet.tasks where parent_id = family.id order by created_at, id offset 0)`;
  const family = await query(db)
    .withRecursive("family(id)", (statement) =>
      statement
        .selectNoFrom(sql<string>`${id}::uuid`.as("id"))
        .unionAll(sql<{ id: string }>`select child.id from family, ${children} child`),
    )
    .selectFrom("family")
    .select("id")
    .limit(limit ?? null)
    .execute();
  return family.map((task) => task.id);
}

/**
 * A key with a list of agents sees the trees whose roots were sent to those agents. With null, this holds for any tree
 * that is stored.
 */
export function sentTo(agents: string[] | null): TreeFilter {
  const isTheirs = agents ? sql`root.entry_agent = any(${agents})` : sql`true`;
  return (rootId) => sql`exists (select from taskfleet.tasks root where root.id = ${rootId} and ${isTheirs})`;
}

/** The trees in a user's conversations. */
export function ownedBy(tenant: string, user: string): TreeFilter {
  return (rootId) => sql`${rootId} in (select id from taskfleet.tasks where tenant = ${tenant} and owner = ${user})`;
}

/** What decides who sees a tree. */
export type RootFacts = Pick<TaskRow, "contextId" | "entryAgent" | "owner">;

/** By id, those of these roots that are stored. */
export async function readRoots(db: Queryable, ids: string[]): Promise<Map<string, RootFacts>> {
  const roots = query(db).selectFrom("tasks").select(["id", "contextId", "entryAgent", "owner"]);
  return new Map((await roots.where("id", "=", anyOf(ids)).execute()).map((root) => [root.id, root]));
}
