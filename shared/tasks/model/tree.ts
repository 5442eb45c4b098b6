import type { EventData, EventType, TaskEvent } from "../../../sdk/client/events.ts";
import type { Actor, Message, Metadata, Turn } from "../../../sdk/client/schemas.ts";
import type { PendingRow } from "../../db/index.ts";
import type { Dispatch } from "../../queue/index.ts";
import type { ApprovalEventType, Subscriber } from "../../webhooks/index.ts";
import type { ClaimFacts, Stored, TreePart, TreeSnapshot } from "./stored.ts";
import type { LeaseRow, MapItem, OpenWait, SpanRow, TaskProgress, TaskRow, TreeRef, WaitRow } from "./task.ts";
import { insertEvent, insertTask, insertTurn, updateTask } from "./writes.ts";

export type TaskUpdate = Partial<Omit<TaskProgress, "phase">>;

/** An event before the tree has given it a number and an origin. */
export type NewEvent = {
  [Type in EventType]: { type: Type; data: Omit<EventData<Type>, "taskId" | "agent"> };
}[EventType];

/** News of an approval that no event in the log carries. */
export interface ApprovalNotice {
  id: string;
  type: ApprovalEventType;
  /** Whether a task of this tree waits for the approval, or has until now. */
  awaited: boolean;
}

/** A moment in a task's life that is counted. */
export interface Milestone {
  type: "submitted" | "first-token" | "ended";
  task: TaskRow;
  /** Since the request, or since the task was last let go on: the time that its caller has waited. */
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

/** What a new task is asked. Only a root stores metadata and a sender, which hold for its whole tree. */
export interface TaskRequest {
  input: Message;
  metadata?: Metadata;
  sentBy?: Actor | undefined;
}

/**
 * The part of a task tree that a change touches, under its context's lock. Changes are made here, in memory, and then
 * written all at once. With any task it holds that task's ancestors.
 */
export class Tree {
  readonly ref: TreeRef;
  readonly now: string;
  readonly stored: Stored;
  readonly tasks = new Map<string, TaskRow>();
  readonly leases = new Map<string, LeaseRow>();
  readonly context: TreeSnapshot["context"];
  readonly otherRoot: TaskRow | null;
  readonly pausedAgents: string[];
  readonly subscribers: Map<string, Subscriber>;
  readonly approvalNotices: ApprovalNotice[] = [];
  /** By map: the items of those that this change has opened. */
  readonly newMapItems = new Map<string, MapItem[]>();
  readonly outbox: Outbox;
  turns: number;

  readonly #snapshot: TreeSnapshot;
  readonly #asStored = new Map<string, TaskRow>();
  /** By parent. */
  readonly #mapChildren = new Map<string | null, TaskRow[]>();
  /** By task, and then by id. */
  readonly #waits = new Map<string, Map<string, OpenWait>>();
  readonly #newWaits = new Map<string, WaitRow>();
  readonly #closedWaits = new Set<string>();
  /** The tasks whose subtrees have been loaded whole. */
  readonly #whole = new Set<string>();
  readonly #added = new Map<TaskRow, TaskRequest>();
  readonly #changed = new Set<TaskRow>();
  readonly #rows: PendingRow[] = [];

  /** The snapshot is left as it is, so that the change can be run again from it. */
  constructor(ref: TreeRef, snapshot: TreeSnapshot, stored: Stored) {
    this.ref = ref;
    this.now = snapshot.now;
    this.stored = stored;
    this.context = snapshot.context;
    this.turns = snapshot.turns;
    this.otherRoot = snapshot.otherRoot && { ...snapshot.otherRoot };
    this.pausedAgents = snapshot.pausedAgents;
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
    this.#snapshot = snapshot;
    this.#include(snapshot);
  }

  get root(): TaskRow {
    const root = this.tasks.get(this.ref.rootId);
    if (!root) throw new Error(`Task ${this.ref.rootId} is not stored`);
    return root;
  }

  /** A task that the change names, unless it has ended. */
  openTask(id: string): TaskRow | undefined {
    const task = this.tasks.get(id);
    return task?.phase === "ended" ? undefined : task;
  }

  /** Those that are loaded, with parents before their children. */
  openTasks(): TaskRow[] {
    return [...this.tasks.values()].filter((task) => task.phase !== "ended").sort((a, b) => a.depth - b.depth);
  }

  /** What a run of a task starts from. The change must have said that it claims the task. */
  factsForClaim({ id }: TaskRow): { input: Message; metadata: Metadata } & Pick<ClaimFacts, "liveCode"> {
    const { claims, metadata } = this.#snapshot;
    const facts = claims.find((claim) => claim.id === id);
    return {
      input: facts?.input ?? this.stored.input(id),
      metadata: metadata ?? this.stored.metadata(this.ref.rootId),
      liveCode: facts?.liveCode ?? [],
    };
  }

  /** Loads a task that the change did not name. */
  loadLineage(taskId: string): void {
    if (!this.tasks.has(taskId)) this.#include(this.stored.lineage(taskId));
  }

  /** Loads a task's open descendants, and every open wait of it and of them. */
  loadSubtree({ id }: TaskRow): void {
    if (this.#whole.has(id) || !this.#waits.has(id)) return;
    const subtree = this.stored.subtree(id);
    this.#include(subtree);
    for (const task of [{ id }, ...subtree.tasks]) this.#whole.add(task.id);
  }

  /** What the change has loaded before stands, since it may have altered that. */
  #include({ tasks, leases, waits }: TreePart): void {
    for (const lease of leases) if (!this.tasks.has(lease.taskId)) this.leases.set(lease.taskId, lease);
    for (const task of tasks) if (!this.tasks.has(task.id)) this.#noteTask(task);
    for (const wait of waits) this.#noteWait(wait);
  }

  #noteTask(stored: TaskRow): void {
    const task = { ...stored };
    this.tasks.set(task.id, task);
    this.#asStored.set(task.id, stored);
    if (task.mapId === null) return;
    const siblings = this.#mapChildren.get(task.parentId) ?? [];
    siblings.push(task);
    this.#mapChildren.set(task.parentId, siblings);
  }

  /** A task as it was before this change, unless this has added it. */
  asStored({ id }: TaskRow): TaskRow | undefined {
    return this.#asStored.get(id);
  }

  /** The loaded ones among the stored children of a task's maps. */
  mapChildrenOf({ id }: TaskRow): TaskRow[] {
    return this.#mapChildren.get(id) ?? [];
  }

  /** The stored tasks and waits of which this change knows more than Postgres does. */
  touchedIds(): string[] {
    const tasks = [...this.tasks.values()].filter((task) => !this.#added.has(task)).map(({ id }) => id);
    return [...tasks, ...[...this.#closedWaits].filter((id) => !this.#newWaits.has(id))];
  }

  /** The loaded ones among a task's open waits, oldest first. */
  waitsOf({ id }: TaskRow): OpenWait[] {
    const waits = [...(this.#waits.get(id)?.values() ?? [])];
    return waits.filter((wait) => !this.#closedWaits.has(wait.id)).sort((a, b) => (a.id < b.id ? -1 : 1));
  }

  /** An open wait of any task of the tree, with what it asks. */
  findWait(id: string): WaitRow | null {
    if (this.#closedWaits.has(id)) return null;
    return this.#newWaits.get(id) ?? this.stored.openWait(this.ref.rootId, id);
  }

  addWait(wait: WaitRow): void {
    this.#newWaits.set(wait.id, wait);
    this.#noteWait(wait);
  }

  closeWait(id: string): void {
    this.#closedWaits.add(id);
  }

  /** Whether this change has closed it. */
  hasClosed(waitId: string): boolean {
    return this.#closedWaits.has(waitId);
  }

  #noteWait(wait: OpenWait): void {
    const waits = this.#waits.get(wait.taskId) ?? new Map<string, OpenWait>();
    this.#waits.set(wait.taskId, waits.set(wait.id, wait));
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

  add(task: TaskRow, request: TaskRequest): void {
    this.tasks.set(task.id, task);
    this.#added.set(task, request);
  }

  /** What a task was asked, if this change has added it. */
  requestOf(task: TaskRow): TaskRequest | undefined {
    return this.#added.get(task);
  }

  writes(task: TaskRow): boolean {
    return this.#added.has(task) || this.#changed.has(task);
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
      ...Array.from(this.#added, ([task, { input, metadata = {}, sentBy = null }]) =>
        insertTask({ ...task, input, metadata, sentBy }),
      ),
      ...Array.from(this.#changed, updateTask),
      ...this.#rows,
    ];
  }
}
