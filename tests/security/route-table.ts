import { randomUUID } from "node:crypto";
import { readdirSync } from "node:fs";
import type { Scope } from "../../sdk/client/index.ts";

// Every route of every role, and every A2A method. A new one needs a row here.

/** What a tenant has. A request names these, or others of the same form that nobody has. */
export interface Things {
  /** A task that has ended, its delegated child, and a task that waits for an answer. */
  ended: string;
  child: string;
  asking: string;
  approval: string;
  delivery: string;
  context: string;
  /** The id of a push config of `asking`. */
  pushConfig: string;
  document: string;
  schedule: string;
  user: string;
  hookUrl: string;
}

/** A `person` is anybody who has signed in, and a `user` one of those with no scope. */
export type Audience = Scope | "browser" | "queues" | "user" | "person";

export interface Row {
  may: Audience[] | "anyone";
  /** Default: the route's own. */
  path?: (things: Things) => string;
  body?: (things: Things) => object;
  /** It names a conversation, or something in one, and is a 404 for whoever does not have that. */
  owned?: true;
}

const anyone: Row = { may: "anyone" };
const anyKey: Row = { may: ["tasks", "approve", "admin", "tools", "deployment"] };
const admin: Row = { may: ["admin"] };
const deployment: Row = { may: ["deployment"] };
const tools: Row = { may: ["tools"] };
const tasks: Row = { may: ["tasks"] };
const users: Row = { may: ["tasks", "user"] };
const chat: Row = { may: ["tasks", "browser", "user"] };
const approvals: Row = { may: ["tasks", "approve", "person"] };
const deliveries: Row = { may: ["tasks", "admin", "deployment"] };
const owned = true;
const ofSchedule = (end: string): Row => ({ ...tasks, owned, path: (t) => `/api/schedules/${t.schedule}${end}` });
const yearly = { cron: "@yearly", agent: "city", text: "Hello" };

export const gatewayRoutes: Record<string, Row> = {
  "GET /health": anyone,
  "GET /ready": anyone,
  "GET /": anyone,
  "GET /assets/:name": { ...anyone, path: () => `/assets/${readdirSync("dist/console/assets")[0]}` },
  "GET /openapi.json": anyone,
  "GET /docs": anyone,
  "GET /docs/swagger-ui.css": anyone,
  "GET /docs/swagger-ui-bundle.js": anyone,
  "GET /.well-known/agent-card.json": anyone,
  "GET /a2a/:agent/.well-known/agent-card.json": { ...anyone, path: () => "/a2a/city/.well-known/agent-card.json" },
  "GET /agent-card": anyone,
  "GET /api/me": anyone,
  "GET /api/sign-in": anyone,

  "GET /agents": users,
  "GET /api/agents": { may: ["tasks", "approve", "admin", "tools", "deployment", "user"] },
  "GET /api/tools": anyKey,
  "GET /api/workers": deployment,
  "GET /metrics": deployment,
  "GET /api/metrics": { may: ["admin", "deployment"] },
  "GET /api/usage": { may: ["admin", "deployment"] },
  "GET /api/webhook-secret": admin,
  "POST /api/webhook-secret/rotate": admin,
  "DELETE /api/webhook-secret/previous": admin,
  "GET /api/deployment/webhook-secret": deployment,
  "POST /api/deployment/webhook-secret/rotate": deployment,
  "DELETE /api/deployment/webhook-secret/previous": deployment,
  "POST /api/agents/:name/pause": { ...deployment, path: () => "/api/agents/idle/pause" },
  "POST /api/agents/:name/resume": { ...deployment, path: () => "/api/agents/idle/resume" },
  "POST /api/queues/sign-in": deployment,
  "POST /api/tokens": { ...tasks, body: (t) => ({ contextId: t.context }) },

  "POST /api/tasks": { ...chat, body: () => ({ text: "Hello" }) },
  "GET /api/tasks": { ...users, path: (t) => `/api/tasks?parentId=${t.ended}` },
  "POST /api/tasks/retry": { ...tasks, body: (t) => ({ contextId: t.context }) },
  "POST /api/tasks/cancel": { ...tasks, body: (t) => ({ contextId: t.context, state: "working" }) },
  "GET /api/tasks/:id": { ...chat, owned, path: (t) => `/api/tasks/${t.child}` },
  "GET /api/tasks/:id/events": { ...chat, owned, path: (t) => `/api/tasks/${t.ended}/events` },
  "GET /api/tasks/:id/trace": { ...tasks, owned, path: (t) => `/api/tasks/${t.ended}/trace` },
  "POST /api/tasks/:id/messages": {
    ...chat,
    owned,
    path: (t) => `/api/tasks/${t.asking}/messages`,
    body: () => ({ text: "Yes" }),
  },
  "POST /api/tasks/:id/cancel": { ...chat, owned, path: (t) => `/api/tasks/${t.asking}/cancel` },
  "POST /api/signals": { ...tasks, owned, body: (t) => ({ name: "paid", taskId: t.asking }) },
  "POST /api/tasks/:id/retry": { ...users, owned, path: (t) => `/api/tasks/${t.ended}/retry` },

  "GET /api/schedules": tasks,
  "POST /api/schedules": { ...tasks, body: () => ({ ...yearly, name: randomUUID() }) },
  "GET /api/schedules/:name": ofSchedule(""),
  "PUT /api/schedules/:name": { ...ofSchedule(""), body: () => yearly },
  "POST /api/schedules/:name/pause": ofSchedule("/pause"),
  "POST /api/schedules/:name/resume": ofSchedule("/resume"),
  "POST /api/schedules/:name/run": ofSchedule("/run"),
  "DELETE /api/schedules/:name": ofSchedule(""),

  "GET /api/approvals": approvals,
  "GET /api/approvals/:id": {
    may: ["tasks", "approve", "person", "browser"],
    owned,
    path: (t) => `/api/approvals/${t.approval}`,
  },
  "POST /api/hitl/approve": {
    may: ["approve", "tasks", "user"],
    owned,
    body: (t) => ({ thread_id: t.context, approved: true }),
  },
  "POST /api/approvals/:id": {
    may: ["tasks", "approve", "person", "browser"],
    owned,
    path: (t) => `/api/approvals/${t.approval}`,
    body: () => ({ decision: "approve" }),
  },

  "GET /api/webhook-deliveries": deliveries,
  "GET /api/webhook-deliveries/:id": { ...deliveries, owned, path: (t) => `/api/webhook-deliveries/${t.delivery}` },
  "POST /api/webhook-deliveries/:id/redeliver": {
    ...deliveries,
    owned,
    path: (t) => `/api/webhook-deliveries/${t.delivery}/redeliver`,
  },

  "GET /api/knowledge": tasks,
  "DELETE /api/knowledge": { ...admin, path: (t) => `/api/knowledge?source=${t.document}` },
  "POST /api/knowledge": { ...admin, body: () => ({ source: "other.md", text: "Hello" }) },

  "GET /api/profiles/:userId": { ...users, path: (t) => `/api/profiles/${t.user}` },
  "DELETE /api/profiles/:userId": { ...users, path: (t) => `/api/profiles/${t.user}` },
  "GET /api/store": admin,
  "DELETE /api/store": { ...admin, path: (t) => `/api/store?namespace=memories.${t.user}` },
  "GET /api/history/:thread_id": { ...tasks, path: (t) => `/api/history/${t.context}` },

  "POST /query": { ...users, owned, body: (t) => ({ query: "Yes", task_id: t.asking }) },
  "POST /query/sync": { ...users, owned, body: (t) => ({ query: "Yes", task_id: t.asking }) },
  "POST /api/chat": { ...users, owned, body: (t) => ({ message: "Yes", task_id: t.asking }) },
  "POST /api/chat/stream": { ...users, owned, body: (t) => ({ message: "Yes", task_id: t.asking }) },
  "POST /v1/ask": { ...users, owned, body: (t) => ({ query: "Yes", task_id: t.asking }) },

  "GET /api/contexts": users,
  "GET /api/contexts/:id/messages": { ...chat, path: (t) => `/api/contexts/${t.context}/messages` },
  // Last, since it leaves its owner nothing.
  "DELETE /api/contexts/:id": { ...users, path: (t) => `/api/contexts/${t.context}` },
};

/** Bull Board brings routes of its own, and all of them get this row. */
export const queueBoard: Row = { may: ["deployment", "queues"] };

const rpc = (method: string, params: object) => ({ jsonrpc: "2.0", id: 1, method, params });

export const toolRoutes: Record<string, Row> = {
  "GET /health": anyone,
  "GET /ready": anyone,
  "GET /metrics": deployment,
  "POST /mcp": { ...tools, body: () => rpc("tools/list", {}) },
  "GET /tools/list": tools,
  "POST /tools/call": { ...tools, body: () => ({ name: "note", arguments: { text: "Hello" } }) },
};

export const workerRoutes: Record<string, Row> = {
  "GET /health": anyone,
  "GET /ready": anyone,
  "GET /metrics": deployment,
};

export interface A2aMethod {
  /** Default: the scope `tasks`, or a user. */
  may?: Audience[];
  params: (things: Things) => object;
  /** Its HTTP+JSON routes under an agent's base, and the path that fills them in. */
  rest: string[];
  restPath: (things: Things) => string;
  legacy?: { method: string; params: (things: Things) => object };
  owned?: true;
}

/** The two methods that send a message, for one with these ids and this part. */
function sending(idsOf: (t: Things) => object, partOf: (t: Things) => { text: string } | { data: object }) {
  const message = (t: Things, role: string, part: object) => ({
    messageId: randomUUID(),
    role,
    ...idsOf(t),
    parts: [part],
  });
  const params = (t: Things) => ({ message: message(t, "ROLE_USER", partOf(t)) });
  const legacyParams = (t: Things) => {
    const part = { kind: "text" in partOf(t) ? "text" : "data", ...partOf(t) };
    return { message: { kind: "message", ...message(t, "user", part) } };
  };
  const method = (verb: string): A2aMethod => ({
    owned,
    params,
    rest: [`POST /:verb{message:${verb}}`],
    restPath: () => `/message:${verb}`,
    legacy: { method: `message/${verb}`, params: legacyParams },
  });
  return { SendMessage: method("send"), SendStreamingMessage: method("stream") };
}

const toAsking = (t: Things) => ({ taskId: t.asking });
const task = (t: Things) => ({ id: t.asking });
const config = (t: Things) => ({ taskId: t.asking, id: t.pushConfig });
const legacyConfig = (t: Things) => ({ id: t.asking, pushNotificationConfigId: t.pushConfig });
const CONFIGS = "/tasks/:taskId/pushNotificationConfigs";
const configs = (t: Things) => CONFIGS.replace(":taskId", t.asking);

/** Those that change a task come last. */
export const a2aMethods: Record<string, A2aMethod> = {
  GetExtendedAgentCard: {
    params: () => ({}),
    rest: ["GET /extendedAgentCard"],
    restPath: () => "/extendedAgentCard",
    legacy: { method: "agent/getAuthenticatedExtendedCard", params: () => ({}) },
  },
  ListTasks: { params: () => ({}), rest: ["GET /tasks"], restPath: () => "/tasks" },
  GetTask: {
    owned,
    params: task,
    rest: ["GET /tasks/:id"],
    restPath: (t) => `/tasks/${t.asking}`,
    legacy: { method: "tasks/get", params: task },
  },
  SubscribeToTask: {
    owned,
    params: task,
    rest: ["GET /tasks/:id{[^/]+:subscribe}", "POST /tasks/:id{[^/]+:subscribe}"],
    restPath: (t) => `/tasks/${t.asking}:subscribe`,
    legacy: { method: "tasks/resubscribe", params: task },
  },
  CreateTaskPushNotificationConfig: {
    may: ["tasks"],
    owned,
    params: (t) => ({ ...config(t), url: t.hookUrl }),
    rest: [`POST ${CONFIGS}`],
    restPath: configs,
    legacy: {
      method: "tasks/pushNotificationConfig/set",
      params: (t) => ({ taskId: t.asking, pushNotificationConfig: { id: t.pushConfig, url: t.hookUrl } }),
    },
  },
  GetTaskPushNotificationConfig: {
    may: ["tasks"],
    owned,
    params: config,
    rest: [`GET ${CONFIGS}/:id`],
    restPath: (t) => `${configs(t)}/${t.pushConfig}`,
    legacy: { method: "tasks/pushNotificationConfig/get", params: legacyConfig },
  },
  ListTaskPushNotificationConfigs: {
    may: ["tasks"],
    owned,
    params: (t) => ({ taskId: t.asking }),
    rest: [`GET ${CONFIGS}`],
    restPath: configs,
    legacy: { method: "tasks/pushNotificationConfig/list", params: task },
  },
  DeleteTaskPushNotificationConfig: {
    may: ["tasks"],
    owned,
    params: config,
    rest: [`DELETE ${CONFIGS}/:id`],
    restPath: (t) => `${configs(t)}/${t.pushConfig}`,
    legacy: { method: "tasks/pushNotificationConfig/delete", params: legacyConfig },
  },
  ...sending(toAsking, () => ({ text: "Yes" })),
  CancelTask: {
    owned,
    params: task,
    rest: ["POST /tasks/:id{[^/]+:cancel}"],
    restPath: (t) => `/tasks/${t.asking}:cancel`,
    legacy: { method: "tasks/cancel", params: task },
  },
};

/** Some of the routes and methods above, with requests of one kind. */
export interface Ways {
  routes: Record<string, Row>;
  methods: Record<string, A2aMethod>;
}

/** Every way to send a new task into `context`. */
export const waysIn: Ways = {
  routes: {
    "POST /api/tasks": { ...chat, body: (t) => ({ text: "Hello", contextId: t.context }) },
    "POST /api/chat": { ...users, body: (t) => ({ message: "Hello", thread_id: t.context }) },
    "POST /api/chat/stream": { ...users, body: (t) => ({ message: "Hello", thread_id: t.context }) },
    "POST /v1/ask": { ...users, body: (t) => ({ query: "Hello", conversation_id: t.context }) },
  },
  methods: sending(
    (t) => ({ contextId: t.context }),
    () => ({ text: "Hello" }),
  ),
};

/** Every way to decide `approval`, for which `asking` waits. */
export const waysToDecide: Ways = {
  routes: Object.fromEntries(
    ["POST /api/approvals/:id", "POST /api/hitl/approve"].map((route) => [route, gatewayRoutes[route]!]),
  ),
  methods: sending(toAsking, (t) => ({ data: { approvalId: t.approval, decision: "approve" } })),
};
