import { z } from "zod";
import { Identity, SignInOffer, Token, type NewToken, type SignInProvider } from "./access.ts";
import { send, type Call, type ClientOptions } from "./connection.ts";
import type { TaskEvent } from "./events.ts";
import { Metrics, UsageReport, type MetricsQuery, type UsageQuery } from "./metrics.ts";
import { AddedDocument, KnowledgeDocument, type NewDocument } from "./knowledge.ts";
import { Checkpoint, ContextSummary, Profile, StoreItem, type ContextQuery, type HistoryQuery } from "./memory.ts";
import { BulkResult, pageOf } from "./requests.ts";
import type {
  Answer,
  ApprovalQuery,
  BulkRequest,
  DeliveryQuery,
  NewDataTask,
  NewSignal,
  NewTask,
  Page,
  PageQuery,
  TaskQuery,
} from "./requests.ts";
import { NewSchedule, Schedule, type ScheduleQuery } from "./schedules.ts";
import { AgentStatus, Approval, isSettled, Signal, Task, Turn, WorkerInfo, type Decision } from "./schemas.ts";
import { streamEvents, type StreamOptions } from "./stream.ts";
import { Trace } from "./traces.ts";
import { Delivery, WebhookSecret, type SecretRotation } from "./webhooks.ts";

export { GatewayError } from "./connection.ts";
export { InexactNumberError, parseExactJson, quoteInexactNumbers } from "./exact-json.ts";
export type { Identity, NewToken, Scope, SignInProvider, Token } from "./access.ts";
export type { ClientOptions } from "./connection.ts";
export type { TaskEvent } from "./events.ts";
export { KnowledgeResults } from "./knowledge.ts";
export type { AddedDocument, KnowledgeDocument, NewDocument } from "./knowledge.ts";
export type {
  Answer,
  ApprovalQuery,
  BulkRequest,
  BulkResult,
  DeliveryQuery,
  NewDataTask,
  NewSignal,
  NewTask,
  Page,
  TaskFilters,
  TaskQuery,
} from "./requests.ts";
export type {
  Actor,
  AgentInfo,
  AgentStatus,
  Approval,
  Artifact,
  Confirmation,
  Signal,
  Task,
  TaskState,
  Turn,
  WorkerInfo,
} from "./schemas.ts";
export type { Checkpoint, ContextQuery, ContextSummary, HistoryQuery, Profile, StoreItem } from "./memory.ts";
export type { NewSchedule, Schedule, ScheduleQuery } from "./schedules.ts";
export type { StreamOptions } from "./stream.ts";
export type { Metrics, MetricsQuery, UsageFigures, UsageItem, UsageQuery, UsageReport } from "./metrics.ts";
export type { Span, Trace } from "./traces.ts";
export type { Delivery, WebhookEvent, WebhookSecret } from "./webhooks.ts";

type Abortable = Pick<Call, "signal">;
type Repeatable = { idempotencyKey?: string };
/** `deployment` chooses the secret of the standing webhooks over the tenant's. */
type WhoseSecret = { deployment?: boolean };
type Remarks = Pick<Decision, "comment" | "onBehalfOf">;

export interface Client {
  /**
   * Sending the same `idempotencyKey` and request again gives the same task.
   *
   * @example
   * const task = await fleet.submit(
   *   { agent: "support", text: "Refund order 7", metadata: { customerId: 1 }, wait: true },
   *   { idempotencyKey: "refund-7" },
   * );
   */
  submit(request: string | NewTask | NewDataTask, options?: Abortable & Repeatable): Promise<Task>;
  /**
   * The task as it is now.
   *
   * @example
   * const { state, text } = await fleet.get(task.id);
   */
  get(taskId: string, options?: Abortable): Promise<Task>;
  /**
   * Newest first.
   *
   * @example
   * const page = await fleet.list({ agent: "support", state: "failed", limit: 20 });
   * for (const { id, error } of page.items) console.log(id, error?.message);
   */
  list(query?: TaskQuery): Promise<Page<Task>>;
  /**
   * Each event of the task and of its descendants once, in order, up to `done`. It reconnects by itself.
   *
   * @example
   * let answer = "";
   * for await (const { type, data } of fleet.stream(task.id)) {
   *   if (type === "token" && data.taskId === task.id) answer = answer.slice(0, data.offset) + data.text;
   * }
   */
  stream(taskId: string, options?: StreamOptions): AsyncGenerator<TaskEvent, void>;
  /**
   * Resolves once the task ends or asks.
   *
   * @example
   * const { state, text } = await fleet.wait(task.id, { signal: AbortSignal.timeout(60_000) });
   */
  wait(taskId: string, options?: Abortable): Promise<Task>;
  /**
   * Answers the task's oldest open question, or the one that `questionId` names. A confirmation takes a yes or a correction.
   *
   * @example
   * if (task.waiting?.reason === "question") await fleet.answer(task.id, { text: "Paris", wait: true });
   */
  answer(taskId: string, answer: string | Answer, options?: Abortable & Repeatable): Promise<Task>;
  /**
   * Ends the task and its open descendants.
   *
   * @example
   * await fleet.cancel(task.id);
   */
  cancel(taskId: string): Promise<Task>;
  /**
   * Resolves with the new task that goes on from a failed one.
   *
   * @example
   * if (task.state === "failed") await fleet.wait((await fleet.retry(task.id)).id);
   */
  retry(taskId: string): Promise<Task>;
  /**
   * Retries each failed task that fits the filters, unless that cannot be done or has been.
   *
   * @example
   * const { count } = await fleet.retryAll({ agent: "support", errorCode: "deadline_exceeded", since: "2030-01-31" });
   */
  retryAll(request: BulkRequest, options?: Abortable): Promise<BulkResult>;
  /**
   * Cancels each open task that fits the filters, of which there must be one.
   *
   * @example
   * const { count } = await fleet.cancelAll({ metadata: { customerId: 1 }, dryRun: true });
   */
  cancelAll(request: BulkRequest, options?: Abortable): Promise<BulkResult>;
  /**
   * Wakes the oldest `ctx.waitFor` of this name, or the next to begin. The same `idempotencyKey` sends it only once.
   *
   * @example
   * await fleet.signal({ name: "payment/INV-7", data: { cents: 4000 } }, { idempotencyKey: "transfer-81" });
   */
  signal(signal: string | NewSignal, options?: Omit<NewSignal, "name"> & Abortable & Repeatable): Promise<Signal>;

  /**
   * Newest first.
   *
   * @example
   * for (const { id, summary } of (await fleet.approvals({ state: "pending" })).items) console.log(id, summary);
   */
  approvals(query?: ApprovalQuery): Promise<Page<Approval>>;
  approval(approvalId: string): Promise<Approval>;
  /**
   * Lets the call run, with other arguments if they are given.
   *
   * @example
   * await fleet.approve(approval.id, { arguments: { orderId: 7, cents: 2000 }, comment: "Half only" });
   */
  approve(approvalId: string, details?: Remarks & Pick<Decision, "arguments">): Promise<Approval>;
  /**
   * Refuses the call. The agent is told so, with the comment.
   *
   * @example
   * await fleet.reject(approval.id, { comment: "Already refunded" });
   */
  reject(approvalId: string, details?: Remarks): Promise<Approval>;
  /**
   * Says that an outside call whose outcome is unknown did take effect, and what it returned.
   *
   * @example
   * if (approval.kind === "outcome") await fleet.resolve(approval.id, { id: 1042 });
   */
  resolve(approvalId: string, result: unknown, details?: Remarks): Promise<Approval>;

  /**
   * Its tasks have its name as `metadata.schedule`.
   *
   * @example
   * await fleet.createSchedule({ name: "digest", cron: "0 8 * * 1-5", agent: "support", text: "Sum up the tickets" });
   */
  createSchedule(schedule: NewSchedule): Promise<Schedule>;
  /** In order of name. */
  schedules(query?: ScheduleQuery): Promise<Page<Schedule>>;
  schedule(name: string): Promise<Schedule>;
  /** It keeps its pause, and its next tick unless `cron` or `timezone` changes. */
  replaceSchedule(schedule: NewSchedule): Promise<Schedule>;
  /** Its tasks go on. */
  deleteSchedule(name: string): Promise<Schedule>;
  pauseSchedule(name: string): Promise<Schedule>;
  /** The ticks that came during the pause are not run. */
  resumeSchedule(name: string): Promise<Schedule>;
  /** Makes its task now, even while it is paused. Under `overlap: "skip"` it is refused while the last is open. */
  runSchedule(name: string, options?: Abortable & Repeatable): Promise<Task>;

  /** Newest first. */
  deliveries(query?: DeliveryQuery): Promise<Page<Delivery>>;
  /** A delivery's id is the `webhook-id` of its posts. */
  delivery(deliveryId: string): Promise<Delivery>;
  /** Posts it again now, with the same id and body. */
  redeliver(deliveryId: string): Promise<Delivery>;
  /** Signs the posts that this tenant asks for, unless a webhook has a secret of its own. */
  webhookSecret(): Promise<string>;
  /** The secret, and until when its previous ones sign beside it. */
  readWebhookSecret(options?: WhoseSecret): Promise<WebhookSecret>;
  /** Makes a new secret. Posts carry the old one's signature too for `overlapSeconds`, by default a day. */
  rotateWebhookSecret(options?: WhoseSecret & SecretRotation): Promise<WebhookSecret>;
  /** From now on only the newest secret signs. */
  endPreviousWebhookSecrets(options?: WhoseSecret): Promise<WebhookSecret>;

  /**
   * Adds a document to the knowledge base, or replaces the one with its source.
   *
   * @example
   * await fleet.addDocument({ source: "handbook/leave.md", text: "Staff have 25 days of leave a year." });
   */
  addDocument(document: NewDocument): Promise<AddedDocument>;
  /** In order of source. */
  documents(query?: PageQuery): Promise<Page<KnowledgeDocument>>;
  removeDocument(source: string): Promise<KnowledgeDocument>;

  /**
   * Oldest first.
   *
   * @example
   * for (const { role, text } of (await fleet.transcript(task.contextId)).items) console.log(`${role}: ${text}`);
   */
  transcript(contextId: string, query?: PageQuery): Promise<Page<Turn>>;
  /** The caller's conversations, the latest first. */
  contexts(query?: ContextQuery): Promise<Page<ContextSummary>>;
  /** The checkpoints of a context's graph agents, newest first. `fromCheckpoint` branches from one. */
  history(contextId: string, query?: HistoryQuery): Promise<Page<Checkpoint>>;
  profile(userId: string): Promise<Profile>;
  /** Deletes one preference, or with no key all of them, and resolves with what is left. */
  forget(userId: string, key?: string): Promise<Profile>;
  /** What graphs have put in `config.store`, in a namespace and below it, oldest first. */
  storeItems(namespace?: string[], query?: PageQuery): Promise<Page<StoreItem>>;
  /** Deletes one item, or with no key all that are in a namespace and below it. */
  deleteStoreItems(namespace: string[], key?: string): Promise<{ count: number }>;

  /** Cancels a conversation's tasks, and erases all that is stored of it. */
  erase(contextId: string): Promise<void>;
  /** The default agent is first. */
  agents(): Promise<AgentStatus[]>;
  /** Starts no more of the agent's runs, for any tenant, until it is resumed. Its tasks queue up. */
  pauseAgent(name: string): Promise<AgentStatus>;
  resumeAgent(name: string): Promise<AgentStatus>;
  /** The live ones, oldest first. */
  workers(): Promise<WorkerInfo[]>;
  /** Each agent's backlog, throughput, latency and failures, over the last hour by default. */
  metrics(query?: MetricsQuery): Promise<Metrics>;
  /**
   * Tasks, tokens and cost: by day and for the last 30 days, unless the query says otherwise.
   *
   * @example
   * const { items, total } = await fleet.usage({ by: ["agent", "model"], since: "2030-01-01" });
   */
  usage(query?: UsageQuery): Promise<UsageReport>;
  /**
   * What a task and its descendants have done, and when. `limit` is the most tasks, parents first.
   *
   * @example
   * const { spans } = await fleet.trace(task.id);
   */
  trace(taskId: string, options?: Abortable & { limit?: number }): Promise<Trace>;

  /** Whether the gateway asks for keys, and what this client's may do. A bad key throws, with status 401. */
  me(): Promise<Identity>;
  /** Where a page sends people to sign in, or null if the gateway names no client for that. */
  signInProvider(): Promise<SignInProvider | null>;
  /**
   * For a browser, which uses it as its `apiKey` to hold that one conversation.
   *
   * @example
   * const { token, contextId } = await fleet.createToken({ agent: "support", metadata: { customerId: 1 } });
   */
  createToken(request?: NewToken): Promise<Token>;
  /** In a page of the gateway's own: lets this browser open Bull Board for an hour, and resolves with its address. */
  signInToQueues(): Promise<string>;
}

/**
 * A client of the task API, for Node and browsers. A refused or unanswered request throws `GatewayError`.
 *
 * @example
 * const fleet = createClient({ url: "http://127.0.0.1:8000" });
 * const task = await fleet.submit({ agent: "echo", text: "Hello", wait: true });
 */
export function createClient(options: ClientOptions): Client {
  const taskPath = (id: string): string => `/tasks/${encodeURIComponent(id)}`;
  const secretPath = (deployment = false): string => `${deployment ? "/deployment" : ""}/webhook-secret`;
  const deliveryPath = (id: string): string => `/webhook-deliveries/${encodeURIComponent(id)}`;
  const schedulePath = (name: string): string => `/schedules/${encodeURIComponent(name)}`;
  const approvalPath = (id: string): string => `/approvals/${encodeURIComponent(id)}`;

  async function request<Reply>(reply: z.ZodType<Reply>, path: string, call?: Call): Promise<Reply> {
    const body: unknown = await (await send(options, path, call)).json();
    const { data, error } = reply.safeParse(body);
    if (!error) return data;
    // A later gateway may have more values for a field, such as another reason for waiting.
    if (error.issues.some(({ code }) => code !== "invalid_value")) throw error;
    // oxlint-disable-next-line typescript/no-unsafe-type-assertion
    return body as Reply;
  }

  const get: Client["get"] = (id, call) => request(Task, taskPath(id), call);
  const decide = (id: string, body: Decision): Promise<Approval> => request(Approval, approvalPath(id), { body });

  // It follows the stream, because one long request would not outlive a gateway's restart or a proxy's idle limit.
  const wait: Client["wait"] = async (id, call) => {
    for await (const { type, data } of streamEvents(options, id, call)) {
      if (type !== "status" || data.state !== "input-required") continue;
      const task = await get(id, call);
      if (isSettled(task.state)) return task;
    }
    return get(id, call);
  };

  async function post(path: string, message: string | Partial<NewTask> | Answer, call: Call): Promise<Task> {
    const { wait: waits, ...body } = typeof message === "string" ? { text: message, wait: false } : message;
    const task = await request(Task, path, { ...call, body });
    return waits && !isSettled(task.state) ? wait(task.id, { signal: call.signal }) : task;
  }

  function actOnAll(path: string, { metadata = {}, ...filters }: BulkRequest, call?: Abortable): Promise<BulkResult> {
    // JSON would leave out a key whose value is undefined, and so widen the filter. The gateway refuses a null.
    const values = Object.fromEntries(Object.entries(metadata).map(([key, value]) => [key, value ?? null]));
    return request(BulkResult, path, { signal: call?.signal, body: { ...filters, metadata: values } });
  }

  return {
    submit: (task, call) => post("/tasks", task, repeatable(call)),
    get,
    list({ metadata = {}, ...filters } = {}) {
      const matches = Object.entries(metadata).map(([key, value]) => [`metadata.${key}`, value] as const);
      return request(pageOf(Task), "/tasks", { query: { ...filters, ...Object.fromEntries(matches) } });
    },
    stream: (id, streamOptions) => streamEvents(options, id, streamOptions),
    wait,
    answer: (id, answer, call) => post(`${taskPath(id)}/messages`, answer, repeatable(call)),
    cancel: (id) => request(Task, `${taskPath(id)}/cancel`, { body: {} }),
    retry: (id) => request(Task, `${taskPath(id)}/retry`, { body: {} }),
    retryAll: (filters, call) => actOnAll("/tasks/retry", filters, call),
    cancelAll: (filters, call) => actOnAll("/tasks/cancel", filters, call),
    signal(given, { idempotencyKey, signal, ...fields } = {}) {
      const body = { ...(typeof given === "string" ? { name: given } : given), ...fields };
      return request(Signal, "/signals", { ...repeatable({ idempotencyKey, signal }), body });
    },
    approvals: (query) => request(pageOf(Approval), "/approvals", { query }),
    approval: (id) => request(Approval, approvalPath(id)),
    approve: (id, details) => decide(id, { ...details, decision: "approve" }),
    reject: (id, details) => decide(id, { ...details, decision: "reject" }),
    resolve: (id, result, details) => decide(id, { ...details, decision: "resolve", result }),
    createSchedule: (body) => request(Schedule, "/schedules", { body }),
    schedules: (query) => request(pageOf(Schedule), "/schedules", { query }),
    schedule: (name) => request(Schedule, schedulePath(name)),
    replaceSchedule(schedule) {
      // One that was read and then edited still has the fields that only the fleet sets.
      const own = Object.entries(schedule).filter(
        ([field]) => field in NewSchedule.shape || !(field in Schedule.shape),
      );
      return request(Schedule, schedulePath(schedule.name), { method: "PUT", body: Object.fromEntries(own) });
    },
    deleteSchedule: (name) => request(Schedule, schedulePath(name), { method: "DELETE" }),
    pauseSchedule: (name) => request(Schedule, `${schedulePath(name)}/pause`, { body: {} }),
    resumeSchedule: (name) => request(Schedule, `${schedulePath(name)}/resume`, { body: {} }),
    runSchedule: (name, call) => request(Task, `${schedulePath(name)}/run`, { ...repeatable(call), body: {} }),
    deliveries: (query) => request(pageOf(Delivery), "/webhook-deliveries", { query }),
    delivery: (id) => request(Delivery, deliveryPath(id)),
    redeliver: (id) => request(Delivery, `${deliveryPath(id)}/redeliver`, { body: {} }),
    webhookSecret: async () => (await request(z.object({ secret: z.string() }), secretPath())).secret,
    readWebhookSecret: ({ deployment } = {}) => request(WebhookSecret, secretPath(deployment)),
    rotateWebhookSecret: ({ deployment, ...body } = {}) =>
      request(WebhookSecret, `${secretPath(deployment)}/rotate`, { body }),
    endPreviousWebhookSecrets: ({ deployment } = {}) =>
      request(WebhookSecret, `${secretPath(deployment)}/previous`, { method: "DELETE" }),
    addDocument: (body) => request(AddedDocument, "/knowledge", { body }),
    documents: (query) => request(pageOf(KnowledgeDocument), "/knowledge", { query }),
    removeDocument: (source) => request(KnowledgeDocument, "/knowledge", { method: "DELETE", query: { source } }),
    transcript: (id, query) => request(pageOf(Turn), `/contexts/${encodeURIComponent(id)}/messages`, { query }),
    contexts: (query) => request(pageOf(ContextSummary), "/contexts", { query }),
    async erase(id) {
      await send(options, `/contexts/${encodeURIComponent(id)}`, { method: "DELETE" });
    },
    me: () => request(Identity, "/me"),
    signInProvider: async () => (await request(SignInOffer, "/sign-in")).provider,
    createToken: (body = {}) => request(Token, "/tokens", { body }),
    signInToQueues: async () => (await request(z.object({ url: z.string() }), "/queues/sign-in", { body: {} })).url,
    history: (id, query) => request(pageOf(Checkpoint), `/history/${encodeURIComponent(id)}`, { query }),
    profile: (id) => request(Profile, `/profiles/${encodeURIComponent(id)}`),
    forget: (id, key) => request(Profile, `/profiles/${encodeURIComponent(id)}`, { method: "DELETE", query: { key } }),
    storeItems: async (labels = [], query) =>
      request(pageOf(StoreItem), "/store", { query: { ...query, namespace: dotted(labels) } }),
    deleteStoreItems: async (labels, key) =>
      request(z.object({ count: z.int() }), "/store", { method: "DELETE", query: { namespace: dotted(labels), key } }),
    agents: async () => (await request(z.object({ items: z.array(AgentStatus) }), "/agents")).items,
    pauseAgent: (name) => request(AgentStatus, `/agents/${encodeURIComponent(name)}/pause`, { body: {} }),
    resumeAgent: (name) => request(AgentStatus, `/agents/${encodeURIComponent(name)}/resume`, { body: {} }),
    workers: async () => (await request(z.object({ items: z.array(WorkerInfo) }), "/workers")).items,
    metrics: (query) => request(Metrics, "/metrics", { query }),
    usage: (query) => request(UsageReport, "/usage", { query: { ...query, by: query?.by?.toString() } }),
    trace: (id, { limit, ...call } = {}) => request(Trace, `${taskPath(id)}/trace`, { ...call, query: { limit } }),
  };
}

/** A label with a dot in it would be read as two, and so name another's items. */
function dotted(labels: string[]): string | undefined {
  const wrong = labels.find((label) => label.includes("."));
  if (wrong !== undefined) throw new TypeError(`A namespace's label cannot have a dot, as "${wrong}" has`);
  return labels.length > 0 ? labels.join(".") : undefined;
}

function repeatable({ idempotencyKey, signal }: Abortable & Repeatable = {}): Call {
  return { signal, headers: idempotencyKey ? { "idempotency-key": idempotencyKey } : {} };
}
