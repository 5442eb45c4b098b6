import { assignments, column, columnName, rowInserter, rowWriter } from "../../db/index.ts";
import { copyReferredValues } from "../../large-values/index.ts";
import {
  artifacts,
  events,
  leases,
  newWaitColumns,
  progressColumns,
  spans,
  steps,
  tasks,
  timingColumns,
  turns,
  waits,
} from "./tables.ts";
import type { MapItem } from "./task.ts";

const { uuid, boolean } = column;

// The statements of the batch path. A change only collects rows for them, and the store runs each once for a batch.

export const insertTask = rowInserter(tasks, tasks.columns);

export const updateTask = rowWriter(
  "update-tasks",
  { id: uuid, ...progressColumns },
  (rows) => `update taskfleet.tasks t set ${assignments(progressColumns)} from ${rows} where t.id = r.id`,
);

export const insertLease = rowInserter(leases, leases.columns);

export const deleteLease = rowWriter(
  "delete-leases",
  { taskId: uuid },
  (rows) => `delete from taskfleet.leases l using ${rows} where l.task_id = r."taskId"`,
  { last: true },
);

export const insertEvent = rowInserter(events, events.columns);

export const insertTurn = rowInserter(turns, turns.columns);

/** Gives a context the first `count` turns of another's transcript. */
export const copyTurns = rowWriter(
  "copy-turns",
  { tenant: column.text, source: column.text, target: column.text, count: column.integer },
  (rows) => `
    insert into taskfleet.turns (context_id, tenant, position, turn)
    select r.target, r.tenant, t.position, t.turn
    from ${rows} join taskfleet.turns t on (t.context_id, t.tenant) = (r.source, r.tenant) and t.position <= r.count`,
);

export const copyTurnValues = copyReferredValues(
  "copy-turn-values",
  "select turn::text from taskfleet.turns where (context_id, tenant) = (r.target, r.tenant)",
);

export const putArtifact = rowInserter(
  artifacts,
  artifacts.columns,
  "on conflict (task_id, name) do update set artifact = excluded.artifact",
);

export const insertWait = rowInserter(waits, newWaitColumns);

/**
 * With either condition as a plain `=`, a plan that was made while the table was small would read a whole index for each
 * batch. This way it can only look each wait up by its id.
 */
const PENDING_WAIT = "w.id = any(array[r.id]) and w.state is not distinct from 'pending'";

/** For a result that has a caller's reply, which may hold files. Any other is small, and is not packed. */
export const answerWait = rowWriter(
  "answer-waits",
  { id: uuid, state: waits.columns.state, answer: column.packed(column.json<unknown>()) },
  (rows) => `
    update taskfleet.waits w set state = r.state, result = r.answer, settled_at = now()
    from ${rows} where ${PENDING_WAIT}`,
);

/** With `releaseKey`, the call that asked will ask anew if it is ever made again. */
export const settleWait = rowWriter(
  "settle-waits",
  { id: uuid, state: waits.columns.state, result: waits.columns.result, releaseKey: boolean },
  (rows) => `
    update taskfleet.waits w
    set state = r.state, result = r.result, settled_at = now(), key = case when r."releaseKey" then null else w.key end
    from ${rows} where ${PENDING_WAIT}`,
  { last: true },
);

/** The wait is answered in the same change. If another has taken the signal, this breaks a unique index. */
export const takeSignal = rowWriter(
  "take-signals",
  { id: uuid, waitId: uuid, taskId: uuid },
  (rows) => `
    with taken as (update taskfleet.signals s set state = 'taken', data = null, taken_by = r."taskId" from ${rows} where s.id = r.id)
    update taskfleet.waits w set signal_id = r.id from ${rows} where w.id = any(array[r."waitId"])`,
);

export const insertMapItems = rowWriter(
  "insert-map-items",
  { rootId: uuid, mapId: uuid, tenant: column.text, items: column.packed(column.json<MapItem[]>()) },
  (rows) => `
    insert into taskfleet.map_items (root_id, map_id, tenant, place, fingerprint, input)
    select r."rootId", r."mapId", r.tenant, item.*
    from ${rows}, json_to_recordset(r.items) item (place integer, fingerprint text, input json)`,
);

export const deleteMapItems = rowWriter(
  "delete-map-items",
  { rootId: uuid, mapId: uuid, first: column.integer, last: column.integer },
  (rows) => `
    delete from taskfleet.map_items i using ${rows}
    where i.root_id = r."rootId" and i.map_id = r."mapId" and i.place between r.first and r.last`,
);

/** A retry delegates again, and seeks approval again, unless the failure has its place in the task's history. */
export const releaseFailedWaits = rowWriter(
  "release-failed-waits",
  { rootId: uuid },
  (rows) => `
    update taskfleet.waits w set key = null
    from ${rows} where w.root_id = r."rootId"
      and (w.kind in ('child', 'map') and w.state <> 'completed' or w.request->>'kind' = 'call' and w.state in ('rejected', 'expired'))
      and not exists (select from taskfleet.steps s where (s.scope, s.key) = (w.scope, w.key) and s.position is not null)`,
);

export const inheritWait = rowWriter(
  "inherit-waits",
  { id: uuid, taskId: uuid, rootId: uuid },
  (rows) => `
    update taskfleet.waits w set task_id = r."taskId", root_id = r."rootId", inherited = true
    from ${rows} where w.id = r.id`,
);

export const clearReminder = rowWriter(
  "clear-reminders",
  { id: uuid },
  (rows) => `update taskfleet.waits w set remind_at = null from ${rows} where w.id = any(array[r.id])`,
);

const { scope, key, tenant, rootId, value, kind } = steps.columns;
const STEP_STATE = ["value", "kind", ...Object.keys(timingColumns)].map(columnName);

/** A call's row is stored when it has begun, and again when it has its result. */
export const putStep = rowWriter(
  "put-steps",
  { scope, key, tenant, rootId, result: value, kind, ...timingColumns },
  (rows) => `
    insert into taskfleet.steps (scope, key, tenant, root_id, ${STEP_STATE.join(", ")}) select * from ${rows}
    on conflict (scope, key) do update set ${STEP_STATE.map((name) => `${name} = excluded.${name}`).join(", ")}`,
);

/** A slow call is stored while it is open, and again when it ends. */
export const putSpan = rowInserter(
  spans,
  spans.columns,
  "on conflict (task_id, lease, number) do update set name = excluded.name, ended_at = excluded.ended_at, detail = excluded.detail",
);

const amount = column.typed<number>("numeric");

/** Enters a model's reply in shared/usage. It takes its time from the task's row, so that is written first. */
export const enterReply = rowWriter(
  "enter-replies",
  {
    taskId: uuid,
    agent: column.text,
    model: column.text,
    inputTokens: amount,
    outputTokens: amount,
    cachedTokens: amount,
    nanoUsd: column.orNull(amount),
  },
  (rows) => `
    perform taskfleet.enter_usage(r."taskId", r.agent, r.model, 1, (r."nanoUsd" is null)::integer,
      coalesce(r."inputTokens", 0), coalesce(r."outputTokens", 0), coalesce(r."cachedTokens", 0), coalesce(r."nanoUsd", 0))
    from ${rows}`,
  { last: true },
);
