import type { EventData, EventType, TaskEvent } from "../../../sdk/client/events.ts";
import type { Message, Turn } from "../../../sdk/client/schemas.ts";
import type { AgentCode } from "../../agents/index.ts";
import type { PendingRow } from "../../db/index.ts";
import type { Dispatch } from "../../queue/index.ts";
import type { ApprovalEventType, Subscriber } from "../../webhooks/index.ts";
import type { LeaseRow, SpanRow, TaskProgress, TaskRef, TaskRow, WaitRow, WaitState } from "./task.ts";
import { insertEvent, insertTask, insertTurn, updateTask } from "./writes.ts";

export type TaskUpdate = Partial<Omit<TaskProgress, "phase">>;

/** An event before the tree has given it a number and an origin. */
export type NewEvent = {
  [Type in EventType]: { type: Type; data: Omit<EventData<Type>, "taskId" | "agent"> };
}[EventType];

/** An approval as a change finds it. It may belong to another tree, or to none. */
export interface StoredApproval {
  id: string;
  taskId: string | null;
  state: WaitState;
  expiresAt: string | null;
  /** Whether a task that is still open waits for it. */
  awaited: boolean;
}

/** News of an approval that no event in the log carries. */
export interface ApprovalNotice {
  id: string;
  type: ApprovalEventType;
  /** Whether a task of this tree waits for the approval, or has until now. */
  awaited: boolean;
}

/** What is read under a context's lock. */
export interface TreeSnapshot {
  now: string;
  /** The length of the context's transcript. */
  turns: number;
  /** The root, if it exists, and its open descendants. */
  tasks: TaskRow[];
  leases: LeaseRow[];
  /** The open waits, oldest first. */
  waits: WaitRow[];
  /** The open tasks of another tree of the context: the one that has its turn to run, or else the first in line. */
  otherTree: TaskRow[];
  /** The input of the task that the change names, if the change asked for it. */
  input: Message | null;
  /** The approval that the change asked for, if it is stored. */
  approval: StoredApproval | null;
  pausedAgents: string[];
  /** With the input: the code that live workers have for that task's agent, if the task has run before. */
  liveCode: AgentCode[];
  /** The webhooks of the tree's tasks, and the standing ones. */
  subscribers: Subscriber[];
}

/** A moment in a task's life that is counted. */
export interface Milestone {
  type: "submitted" | "first-token" | "ended";
  task: TaskRow;
  /** Since the request, or since a person last let the task go on: the time that its caller has waited. */
  waitedMs: number;
}

/** What must be made known once a change has committed. */
export interface Outbox {
  rootId: string;
  events: TaskEvent[];
  dispatches: Dispatch[];
  interrupted: string[];
  /** Those that have new deliveries. */
  webhookUrls: string[];
  /** For logs, metrics and OpenTelemetry. */
  spans: { task: TaskRow; span: SpanRow }[];
  milestones: Milestone[];
}

/** A task tree under its context's lock. Changes are made here, in memory, and then written all at once. */
export class Tree {
  readonly ref: TaskRef;
  readonly now: string;
  readonly tasks: Map<string, TaskRow>;
  readonly leases: Map<string, LeaseRow>;
  readonly waits: Map<string, WaitRow>;
  readonly otherTree: TaskRow[];
  readonly input: Message | null;
  readonly approval: StoredApproval | null;
  readonly pausedAgents: string[];
  readonly liveCode: AgentCode[];
  readonly subscribers: Map<string, Subscriber>;
  readonly approvalNotices: ApprovalNotice[] = [];
  readonly outbox: Outbox;
  turns: number;

  readonly #added = new Map<TaskRow, Message>();
  readonly #changed = new Set<TaskRow>();
  readonly #rows: PendingRow[] = [];

  constructor(ref: TaskRef, snapshot: TreeSnapshot) {
    this.ref = ref;
    this.now = snapshot.now;
    this.turns = snapshot.turns;
    this.tasks = new Map(snapshot.tasks.map((task) => [task.id, task]));
    this.leases = new Map(snapshot.leases.map((lease) => [lease.taskId, lease]));
    this.waits = new Map(snapshot.waits.map((wait) => [wait.id, wait]));
    this.otherTree = snapshot.otherTree;
    this.input = snapshot.input;
    this.approval = snapshot.approval;
    this.pausedAgents = snapshot.pausedAgents;
    this.liveCode = snapshot.liveCode;
    this.subscribers = new Map(snapshot.subscribers.map((subscriber) => [subscriber.id, subscriber]));
    this.outbox = {
      rootId: ref.rootId,
      events: [],
      dispatches: [],
      interrupted: [],
      webhookUrls: [],
      spans: [],
      milestones: [],
    };
  }

  get root(): TaskRow {
    const root = this.tasks.get(this.ref.rootId);
    if (!root) throw new Error(`Task ${this.ref.rootId} is not stored`);
    return root;
  }

  /** The task that the change names, unless it has ended. */
  openTask(): TaskRow | undefined {
    const task = this.tasks.get(this.ref.id);
    return task?.phase === "ended" ? undefined : task;
  }

  openTasks(): TaskRow[] {
    return [...this.tasks.values()].filter((task) => task.phase !== "ended");
  }

  /** A task, its parent, and so on up to the root. */
  lineage(taskId: string | null): TaskRow[] {
    const task = taskId === null ? undefined : this.tasks.get(taskId);
    return task ? [task, ...this.lineage(task.parentId)] : [];
  }

  /** The time `ms` from now. */
  after(ms: number): string {
    return new Date(Date.parse(this.now) + ms).toISOString();
  }

  /** How long from now until `time`; negative if it is past. */
  until(time: string): number {
    return Date.parse(time) - Date.parse(this.now);
  }

  add(task: TaskRow, input: Message): void {
    this.tasks.set(task.id, task);
    this.#added.set(task, input);
  }

  /** Sets any field but the phase, which only the state machine moves. */
  update(task: TaskRow, fields: TaskUpdate): void {
    Object.assign(task, fields, { updatedAt: this.now });
    if (!this.#added.has(task)) this.#changed.add(task);
  }

  /** Appends to the tree's log, and returns the event's number. */
  emit(task: TaskRow, event: NewEvent): number {
    const { root } = this;
    this.update(root, { lastEvent: root.lastEvent + 1 });
    const origin = { taskId: task.id, agent: task.agent };
    const data: typeof origin = { ...origin, ...event.data };
    const numbered: TaskEvent = Object.assign({}, event, { id: root.lastEvent, data });
    this.outbox.events.push(numbered);
    this.write(insertEvent({ ...numbered, rootId: root.id, tenant: root.tenant, createdAt: this.now }));
    return numbered.id;
  }

  /** Appends to the context's transcript, in the root's name. */
  record(turn: Omit<Turn, "taskId" | "role" | "createdAt">): void {
    const { id, contextId, tenant } = this.root;
    const role = turn.kind === "request" || turn.kind === "answer" ? "user" : "agent";
    const createdAt = this.after(0);
    this.write(
      insertTurn({ contextId, tenant, position: ++this.turns, turn: { ...turn, taskId: id, role, createdAt } }),
    );
  }

  write(row: PendingRow): void {
    this.#rows.push(row);
  }

  pendingRows(): PendingRow[] {
    return [
      ...Array.from(this.#added, ([task, input]) => insertTask({ ...task, input })),
      ...Array.from(this.#changed, updateTask),
      ...this.#rows,
    ];
  }
}
