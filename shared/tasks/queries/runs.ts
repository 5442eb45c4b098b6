import type { Metadata } from "../../../sdk/client/schemas.ts";
import type { ChildResult } from "../../../sdk/index.ts";
import { toJson, type Queryable } from "../../db/index.ts";
import {
  effectAt,
  effectsIn,
  unfinishedAt,
  type Effect,
  type StoredEffect,
  type Unfinished,
} from "../../ledger/index.ts";
import { unpack } from "../../large-values/index.ts";
import { query } from "../model/tables.ts";
import type { TaskRef, TaskRow, WaitRequest, WaitState } from "../model/task.ts";
import type { ApprovalRow } from "./approvals.ts";
import type { MapResults } from "./map-results.ts";
import { childResult, metadataOf, storedChild, type StoredChild } from "./tasks.ts";

// What is read on behalf of a run: by its worker when it begins, and by the tool service for each of its calls.

export type StoredWait = WaitRequest & {
  id: string;
  key: string;
  fingerprint: string;
  state: WaitState;
  result: unknown;
  /** In seconds since the epoch. Of a timer that is still open, or was noticed late, it is when that is due. */
  settledAt?: number | null;
  child: ChildResult | null;
  /** Whether the child failed in a way that delegating again would only repeat. */
  childIsFinal?: boolean;
  /** Of a map that has ended, once `readMapResults` has given them. */
  mapResults?: MapResults | null;
};

/** What earlier runs have stored under a task's scope. */
export interface ScopeRows<Step> {
  steps: Step[];
  effects: StoredEffect[];
  /** Oldest first. */
  waits: StoredWait[];
}

const READ_SCOPE = `
  select
    (select coalesce(json_agg(step), '[]') from (
      select key, value as result, kind, number, began, position, delay_ms as "delayMs", took_ms as "tookMs", build
      from taskfleet.steps where scope = $1) step) as steps,
    ${effectsIn("$1")} as effects,
    (select coalesce(json_agg(wait order by wait.id), '[]') from (
      select w.id, w.key, w.fingerprint, w.kind, w.request, w.state, w.result,
        extract(epoch from least(w.settled_at, w.expires_at)) as "settledAt", ended.*
      from taskfleet.waits w left join lateral (
        select t.failure_is_final as "childIsFinal", ${storedChild("t")} as child
        from taskfleet.tasks t where w.kind = 'child' and w.state <> 'pending' and t.id = w.id) ended on true
      where w.scope = $1 and w.key is not null) wait) as waits`;

/** A `Step` is what `putStep` was given. */
export async function readScope<Step>(db: Queryable, scope: string): Promise<ScopeRows<Step>> {
  type Row = Omit<ScopeRows<Step>, "waits"> & { waits: (StoredWait & { child: StoredChild | null })[] };
  const { rows } = await db.query<Row>({ name: "read-scope", text: READ_SCOPE, values: [scope] });
  const { steps = [], effects = [], waits = [] } = (await unpack(db, rows[0])) ?? {};
  return { steps, effects, waits: waits.map((wait) => ({ ...wait, child: wait.child && childResult(wait.child) })) };
}

/** What the approval gate needs of the approval that is bound to a call. */
export type CallApproval = Pick<ApprovalRow, "id" | "fingerprint" | "request" | "state" | "verdict">;

/** The task that makes a tool call, with all that is stored under the call's key. */
export interface CallingTask extends TaskRef, Pick<TaskRow, "scope" | "traceId"> {
  metadata: Metadata;
  /** Whether the task has met an outage since it last paused. To its worker, a tool service's death is one. */
  hadOutage: boolean;
  unfinished: Unfinished | null;
  effect: Effect | null;
  approval: CallApproval | null;
}

const READ_CALLING_TASKS = `
  select (select to_json(task) from (
    select t.id, t.tenant, t.context_id as "contextId", t.root_id as "rootId", ${metadataOf("t")} as metadata, t.scope,
      t.trace_id as "traceId", t.outages > 0 as "hadOutage",
      ${unfinishedAt("t.id", "c.key")} as unfinished, ${effectAt("t.scope", "c.key")} as effect,
      (select json_build_object('id', id, 'fingerprint', fingerprint, 'request', request, 'state', state, 'verdict', result)
       from taskfleet.waits where scope = t.scope and key = c.key and kind = 'approval') as approval
    from taskfleet.tasks t
    where t.id = c."taskId" and exists (select from taskfleet.leases where task_id = c."taskId" and number = c.lease offset 0)
  ) task) as task
  from rows from (json_to_recordset($1) as ("taskId" uuid, lease integer, key text)) with ordinality c order by c.ordinality`;

/**
 * One for each call, or null if its lease no longer stands. That only saves work: the lease can still be lost during
 * the call, so the ledger's trigger checks it again as the call commits.
 */
export async function readCallingTasks(
  db: Queryable,
  calls: readonly { taskId: string; lease: number; key: string }[],
): Promise<(CallingTask | null)[]> {
  const statement = { name: "read-calling-tasks", text: READ_CALLING_TASKS, values: [toJson(calls)] };
  return (await db.query<{ task: CallingTask | null }>(statement)).rows.map(({ task }) => task);
}

export async function leaseStands(db: Queryable, taskId: string, number: number): Promise<boolean> {
  const lease = query(db)
    .selectFrom("leases")
    .select("number")
    .where((eb) => eb.and({ taskId, number }));
  return (await lease.executeTakeFirst()) !== undefined;
}

export async function isTaskOpen(db: Queryable, id: string): Promise<boolean> {
  const task = query(db).selectFrom("tasks").select("id").where("id", "=", id).where("phase", "<>", "ended");
  return (await task.executeTakeFirst()) !== undefined;
}
