import type { Artifact, Message, Turn } from "../../sdk/client/schemas.ts";
import { assignments, rowInserter, rowWriter, type Columns } from "../db/row-writer.ts";
import type { LeaseRow, StepTiming, TaskOrigin, TaskProgress, TaskRow, WaitRequest, WaitState } from "./rows.ts";

const originColumns: Columns<TaskOrigin> = {
  id: "uuid",
  tenant: "text",
  contextId: "text",
  rootId: "uuid",
  parentId: "uuid",
  depth: "integer",
  retryOf: "uuid",
  fromCheckpoint: "text",
  requestHash: "text",
  traceId: "text",
  entryAgent: "text",
  metadata: "jsonb",
  createdAt: "timestamptz",
  requestedAt: "timestamptz",
};

const progressColumns: Columns<TaskProgress> = {
  agent: "text",
  agentVersion: "text",
  misfits: "jsonb",
  scope: "uuid",
  handedOver: "json",
  historyEnd: "integer",
  state: "text",
  phase: "text",
  turn: "text",
  waiting: "text",
  waitingSince: "timestamptz",
  shownWait: "uuid",
  jobId: "text",
  dueAt: "timestamptz",
  text: "text",
  error: "json",
  failureIsFinal: "boolean",
  usage: "json",
  account: "json",
  lastEvent: "integer",
  lastLease: "integer",
  attempts: "integer",
  failures: "integer",
  crashes: "integer",
  outages: "integer",
  handoffs: "integer",
  children: "integer",
  spentMs: "integer",
  resumedAt: "timestamptz",
  firstTokenAt: "timestamptz",
  updatedAt: "timestamptz",
};

export const taskColumns: Columns<TaskRow> = { ...originColumns, ...progressColumns };

export const insertTask = rowInserter<TaskRow & { input: Message }>("tasks", { ...taskColumns, input: "json" });

export const updateTask = rowWriter<TaskProgress & { id: string }>(
  "update-tasks",
  { id: "uuid", ...progressColumns },
  (rows) => `update taskfleet.tasks t set ${assignments(progressColumns)} from ${rows} where t.id = r.id`,
);

export const leaseColumns: Columns<LeaseRow> = {
  taskId: "uuid",
  number: "integer",
  workerId: "uuid",
  build: "text",
  maxAttempts: "integer",
  dueAt: "timestamptz",
  claimedAt: "timestamptz",
  renewedAt: "timestamptz",
  expiresAt: "timestamptz",
  deadlineAt: "timestamptz",
};

export const insertLease = rowInserter("leases", leaseColumns);

export const deleteLease = rowWriter<{ taskId: string }>(
  "delete-leases",
  { taskId: "uuid" },
  (rows) => `delete from taskfleet.leases l using ${rows} where l.task_id = r."taskId"`,
  { last: true },
);

interface EventRow {
  rootId: string;
  id: number;
  tenant: string;
  type: string;
  data: object;
  createdAt: string;
}

export const insertEvent = rowInserter<EventRow>("events", {
  rootId: "uuid",
  id: "integer",
  tenant: "text",
  type: "text",
  data: "json",
  createdAt: "timestamptz",
});

export const insertTurn = rowInserter<{ contextId: string; tenant: string; position: number; turn: Turn }>("turns", {
  contextId: "text",
  tenant: "text",
  position: "integer",
  turn: "json",
});

interface ArtifactRow {
  taskId: string;
  name: string;
  tenant: string;
  eventId: number;
  artifact: Artifact;
}

export const putArtifact = rowInserter<ArtifactRow>(
  "artifacts",
  { taskId: "uuid", name: "text", tenant: "text", eventId: "integer", artifact: "json" },
  "on conflict (task_id, name) do update set artifact = excluded.artifact",
);

interface NewWait {
  id: string;
  tenant: string;
  rootId: string | null;
  taskId: string | null;
  scope: string;
  key: string;
  fingerprint: string;
  kind: WaitRequest["kind"];
  request: WaitRequest["request"];
  state: "pending";
  createdAt: string;
  expiresAt: string | null;
}

export const insertWait = rowInserter<NewWait>("waits", {
  id: "uuid",
  tenant: "text",
  rootId: "uuid",
  taskId: "uuid",
  scope: "uuid",
  key: "text",
  fingerprint: "text",
  kind: "text",
  request: "json",
  state: "text",
  createdAt: "timestamptz",
  expiresAt: "timestamptz",
});

/** With `releaseKey`, the call that asked will ask anew if it is ever made again. */
export const settleWait = rowWriter<{ id: string; state: WaitState; result: unknown; releaseKey: boolean }>(
  "settle-waits",
  { id: "uuid", state: "text", result: "json", releaseKey: "boolean" },
  (rows) => `
    update taskfleet.waits w
    set state = r.state, result = r.result, settled_at = now(), key = case when r."releaseKey" then null else w.key end
    from ${rows} where w.id = r.id and w.state = 'pending'`,
  { last: true },
);

/** A retry delegates again, and seeks approval again, unless the failure has its place in the task's history. */
export const releaseFailedWaits = rowWriter<{ rootId: string }>(
  "release-failed-waits",
  { rootId: "uuid" },
  (rows) => `
    update taskfleet.waits w set key = null
    from ${rows} where w.root_id = r."rootId"
      and (w.kind = 'child' and w.state <> 'completed' or w.request->>'kind' = 'call' and w.state in ('rejected', 'expired'))
      and not exists (select from taskfleet.steps s where (s.scope, s.key) = (w.scope, w.key) and s.position is not null)`,
);

interface StepRow extends StepTiming {
  scope: string;
  key: string;
  tenant: string;
  rootId: string;
  result: object | null;
  kind: string | null;
}

const STEP_STATE = ["value", "kind", "number", "began", "position", "delay_ms", "took_ms", "build"];

/** A call's row is stored when it has begun, and again when it has its result. */
export const putStep = rowWriter<StepRow>(
  "put-steps",
  {
    scope: "uuid",
    key: "text",
    tenant: "text",
    rootId: "uuid",
    result: "json",
    kind: "text",
    number: "integer",
    began: "integer",
    position: "integer",
    delayMs: "integer",
    tookMs: "integer",
    build: "text",
  },
  (rows) => `
    insert into taskfleet.steps (scope, key, tenant, root_id, ${STEP_STATE.join(", ")}) select * from ${rows}
    on conflict (scope, key) do update set ${STEP_STATE.map((column) => `${column} = excluded.${column}`).join(", ")}`,
);
