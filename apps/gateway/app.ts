import { OpenAPIHono } from "@hono/zod-openapi";
import { cors } from "hono/cors";
import { probeDatabase } from "../../shared/db/index.ts";
import { describeIssues, Refusal } from "../../shared/errors.ts";
import { loopbackGuard } from "../../shared/http/index.ts";
import { probeRedis } from "../../shared/queue/index.ts";
import { addA2aRoutes } from "./a2a/routes.ts";
import { gate } from "./access/gate.ts";
import { addAccessRoutes } from "./api/access.ts";
import { addApprovalRoutes } from "./api/approvals.ts";
import { addBulkRoutes } from "./api/bulk.ts";
import { addContextRoutes } from "./api/contexts.ts";
import type { Api } from "./api/describe-route.ts";
import { addDocs } from "./api/docs.ts";
import { addEventRoute } from "./api/events.ts";
import { addFleetRoutes, addPausingRoutes } from "./api/fleet.ts";
import { addKnowledgeRoutes } from "./api/knowledge.ts";
import { addMemoryRoutes } from "./api/memory.ts";
import { addObservingRoutes } from "./api/observe.ts";
import { addScheduleRoutes } from "./api/schedules.ts";
import { addSignalRoute } from "./api/signals.ts";
import { addTaskRoutes } from "./api/tasks.ts";
import { addWebhookRoutes } from "./api/webhooks.ts";
import { addConsole } from "./console.ts";
import { errorReply, HttpError, publicError } from "./errors.ts";
import type { Env } from "./http/request.ts";
import { queueBoard } from "./queue-board.ts";
import type { Services } from "./services.ts";
import { addApproveShortcut } from "./shortcuts/approve.ts";
import { addAskShortcut } from "./shortcuts/ask.ts";
import { addCardShortcuts } from "./shortcuts/cards.ts";
import { addChatShortcuts } from "./shortcuts/chat.ts";
import { addQueryShortcuts } from "./shortcuts/query.ts";

export function createApp(services: Services): Api {
  const app = new OpenAPIHono<Env>({
    defaultHook(result) {
      if (!result.success) throw new Refusal("invalid_request", describeIssues(result.error));
    },
  });
  app.onError((error, c) => errorReply(c, publicError(error, services.log)));
  app.notFound((c) => {
    const message = `There is no route ${c.req.method} ${c.req.path}. The API is described at /docs`;
    return errorReply(c, new HttpError("not_found", message));
  });

  // Probes have no key, and come to whatever address the machine has.
  app.get("/health", (c) => c.json({ status: "ok" }));
  app.get("/ready", async (c) => {
    const [redis] = await Promise.all([probeRedis(services.redis), probeDatabase(services.db)]);
    // Tasks are accepted without Redis, and run when it is back.
    return c.json({ status: "ready", redis });
  });

  const { auth, publicUrl, corsOrigins } = services.settings;
  if (auth === "none") app.use(loopbackGuard({ publicUrl, origins: corsOrigins }));
  if (corsOrigins.length > 0) {
    app.use(cors({ origin: corsOrigins, exposeHeaders: ["Retry-After", "X-Trace-Id"], maxAge: 600 }));
  }
  // Each route below says who may call it, with `allow`.
  app.use(gate(services));
  addAccessRoutes(app, services);
  addTaskRoutes(app, services);
  addBulkRoutes(app, services);
  addEventRoute(app, services);
  addSignalRoute(app, services);
  addScheduleRoutes(app, services);
  addApprovalRoutes(app, services);
  addContextRoutes(app, services);
  addMemoryRoutes(app, services);
  addWebhookRoutes(app, services);
  addKnowledgeRoutes(app, services);
  addFleetRoutes(app, services);
  addObservingRoutes(app, services);
  addPausingRoutes(app, services);
  addQueryShortcuts(app, services);
  addAskShortcut(app, services);
  addChatShortcuts(app, services);
  addApproveShortcut(app, services);
  addCardShortcuts(app, services);
  addA2aRoutes(app, services);
  addDocs(app, services);
  addConsole(app, services);
  app.route("/queues", queueBoard("/queues", services));
  return app;
}
