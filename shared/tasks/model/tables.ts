import type { TaskEvent } from "../../../sdk/client/events.ts";
import {
  Actor,
  Artifact,
  Failure,
  Message,
  Metadata,
  TaskState,
  Turn,
  type Signal,
  type WaitReason,
} from "../../../sdk/client/schemas.ts";
import type { Handoff } from "../../../sdk/context.ts";
import { column, fieldsOf, queryBuilder, table, type ColumnsFor } from "../../db/index.ts";
import type {
  Account,
  LeaseRow,
  OpenMap,
  Phase,
  SpanDetail,
  SpanRow,
  StepTiming,
  TaskOrigin,
  TaskProgress,
  WaitRequest,
  WaitState,
} from "./task.ts";
import type { StoredUsage } from "./usage.ts";

const { uuid, text, boolean, integer, bigint, time, json, jsonb, oneOf, orNull, withDefault, packed } = column;

// The tables that only shared/tasks may name. task.ts says what the fields mean.

const originColumns = {
  id: uuid,
  tenant: text,
  contextId: text,
  rootId: uuid,
  parentId: orNull(uuid),
  mapId: orNull(uuid),
  mapPlace: orNull(integer),
  depth: integer,
  retryOf: orNull(uuid),
  fromCheckpoint: orNull(text),
  requestHash: orNull(text),
  traceId: text,
  entryAgent: text,
  owner: orNull(text),
  createdAt: time,
  requestedAt: time,
} satisfies ColumnsFor<TaskOrigin>;

export const progressColumns = {
  agent: text,
  agentVersion: orNull(text),
  misfits: withDefault(jsonb<string[]>()),
  scope: uuid,
  handedOver: packed(orNull(json<Handoff>())),
  historyEnd: orNull(integer),
  state: oneOf<TaskState>(),
  phase: oneOf<Phase>(),
  turn: orNull(oneOf<"holding" | "waiting">()),
  waiting: orNull(oneOf<WaitReason>()),
  waitingSince: orNull(time),
  shownWait: orNull(uuid),
  jobId: orNull(text),
  dueAt: orNull(time),
  text: packed(orNull(text)),
  dataJson: packed(orNull(text)),
  error: orNull(json<Failure>()),
  failureIsFinal: withDefault(boolean),
  usage: json<StoredUsage>(),
  account: orNull(json<Account>()),
  lastEvent: integer,
  lastLease: integer,
  attempts: integer,
  failures: integer,
  crashes: integer,
  outages: integer,
  handoffs: integer,
  children: integer,
  maps: orNull(json<OpenMap[]>()),
  mapped: withDefault(integer),
  spentMs: integer,
  resumedAt: orNull(time),
  firstTokenAt: orNull(time),
  endedAt: orNull(time),
  updatedAt: time,
} satisfies ColumnsFor<TaskProgress>;

/** Those of a `TaskRow`, which leaves out what may be large. */
export const taskColumns = { ...originColumns, ...progressColumns };

export const TASK_FIELDS = fieldsOf(taskColumns);

export const tasks = table("tasks", {
  ...taskColumns,
  input: packed(json<Message>()),
  /** Of these two, only a root's is read. It holds for the whole tree. */
  metadata: jsonb<Metadata>(),
  sentBy: orNull(json<Actor>()),
});

/** A row for each context that has a task, and so for as long as its transcript lasts. Only triggers write it. */
export const contexts = table("contexts", {
  id: text,
  tenant: text,
  /** The user who began it. */
  owner: orNull(text),
  /** The signed-in person who began it, with a scope or without. Otherwise it is empty. */
  person: text,
  /** These two are of its first request. */
  agent: text,
  opening: text,
  createdAt: time,
  updatedAt: time,
});

/** The values of each root's metadata that a filter can name, as tenant, key and value on three lines. */
export const labels = table("labels", { rootId: uuid, label: text });

export const leases = table("leases", {
  taskId: uuid,
  number: integer,
  workerId: uuid,
  build: orNull(text),
  maxAttempts: integer,
  dueAt: time,
  claimedAt: time,
  renewedAt: time,
  expiresAt: time,
  deadlineAt: time,
} satisfies ColumnsFor<LeaseRow>);

/** Each tree's log, numbered from 1 with no gaps. */
export const events = table("events", {
  rootId: uuid,
  id: integer,
  tenant: text,
  type: oneOf<TaskEvent["type"]>(),
  data: packed(json<TaskEvent["data"]>()),
  createdAt: time,
});

/** Each context's transcript, numbered from 1 with no gaps. */
export const turns = table("turns", {
  contextId: text,
  tenant: text,
  position: integer,
  turn: packed(json<Turn>(), "context"),
});

export const artifacts = table("artifacts", {
  taskId: uuid,
  name: text,
  tenant: text,
  eventId: integer,
  artifact: packed(json<Artifact>()),
});

export const newWaitColumns = {
  id: uuid,
  tenant: text,
  /** These two are null for the approval of a direct call. */
  rootId: orNull(uuid),
  taskId: orNull(uuid),
  scope: uuid,
  /** Of the call that asked. Once it is null, that call asks anew if it is made again. */
  key: orNull(text),
  fingerprint: text,
  kind: oneOf<WaitRequest["kind"]>(),
  request: json<WaitRequest["request"]>(),
  state: oneOf<WaitState>(),
  inherited: withDefault(boolean),
  createdAt: time,
  expiresAt: orNull(time),
  /** These two are only an approval's. `remindAt` is cleared by the change that stores the reminder. */
  askedOf: orNull(text),
  remindAt: orNull(time),
};

export const waits = table("waits", {
  ...newWaitColumns,
  result: orNull(json<unknown>()),
  settledAt: orNull(time),
  signalId: orNull(uuid),
  usedBy: orNull(text),
});

export const mapItems = table("map_items", {
  rootId: uuid,
  mapId: uuid,
  place: integer,
  tenant: text,
  fingerprint: text,
  input: packed(json<Message>()),
});

export const signals = table("signals", {
  id: uuid,
  tenant: text,
  name: text,
  /** These two are null unless it is for one task. */
  rootId: orNull(uuid),
  taskId: orNull(uuid),
  /** The sender's key is only for the trees of these agents. */
  agents: orNull(jsonb<string[]>()),
  /** In a box, so that no data differs from null. */
  data: orNull(json<{ data?: unknown }>()),
  requestHash: text,
  state: oneOf<Signal["state"]>(),
  /** The waits whose schema its data does not fit. */
  misfits: withDefault(jsonb<string[]>()),
  takenBy: orNull(uuid),
  createdAt: time,
  expiresAt: time,
});

export const timingColumns = {
  number: orNull(integer),
  began: orNull(integer),
  position: orNull(integer),
  delayMs: orNull(integer),
  tookMs: orNull(integer),
  build: orNull(text),
} satisfies ColumnsFor<StepTiming>;

/** The history that a replay goes by: a row for each call that an agent's code has made. */
export const steps = table("steps", {
  scope: uuid,
  key: text,
  tenant: text,
  rootId: uuid,
  value: packed(orNull(json<object>())),
  kind: orNull(text),
  ...timingColumns,
});

export const spans = table("spans", {
  taskId: uuid,
  lease: integer,
  number: integer,
  kind: oneOf<SpanRow["kind"]>(),
  agent: text,
  name: text,
  startedAt: time,
  endedAt: orNull(time),
  detail: packed(json<SpanDetail>()),
} satisfies ColumnsFor<SpanRow>);

/** Each store's last committed batch, by which it learns the fate of a commit whose reply was lost. */
export const receipts = table("receipts", { writer: uuid, batch: bigint, writtenAt: time });

/** The task on another server that one of ours stands for. It outlives ours until that one is known to have ended. */
export const remoteTasks = table("remote_tasks", {
  taskId: uuid,
  tenant: text,
  agent: text,
  remoteId: text,
  cancelTries: withDefault(integer),
  cancelAfter: withDefault(time),
});

export const query = queryBuilder<
  | typeof tasks
  | typeof contexts
  | typeof labels
  | typeof leases
  | typeof events
  | typeof turns
  | typeof artifacts
  | typeof waits
  | typeof mapItems
  | typeof signals
  | typeof steps
  | typeof spans
  | typeof receipts
  | typeof remoteTasks
>();

/** SQL: a condition on a wait or a ledger row: its task has neither ended nor been handed to another agent. */
export const isAwaited = (row: string): string => `exists (
  select from taskfleet.tasks owner
  where owner.id = ${row}.task_id and owner.scope = ${row}.scope and owner.phase <> 'ended' offset 0)`;

/** The fields of a `TaskRef`. */
export const REF = ["id", "tenant", "contextId", "rootId"] as const;

/** SQL: the `TaskRef` of the task with this id, as JSON. */
export const refAt = (taskId: string): string => `
  (select json_build_object('id', id, 'tenant', tenant, 'contextId', context_id, 'rootId', root_id)
   from taskfleet.tasks where id = ${taskId})`;

/** SQL: begins a statement with `tenants`, those that have such a row. It costs one look in an index for each. */
export const withTenantsOf = ({ name }: typeof tasks | typeof waits, condition: string): string => `
  with recursive tenants as (
    select min(tenant) as tenant from taskfleet.${name} where ${condition}
    union all
    select (select min(tenant) from taskfleet.${name} where ${condition} and tenant > tenants.tenant)
    from tenants where tenant is not null)`;
