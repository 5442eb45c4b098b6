import { Metrics, MetricsQuery, UsageQuery, UsageReport } from "../../../sdk/client/metrics.ts";
import { Trace, TraceQuery } from "../../../sdk/client/traces.ts";
import { readMetrics, readTrace } from "../../../shared/observability/index.ts";
import { readUsage } from "../../../shared/usage/index.ts";
import { allow } from "../access/allow.ts";
import { forbidden } from "../errors.ts";
import { replyJson } from "../http/json-pieces.ts";
import type { Services } from "../services.ts";
import { rangeOf } from "../tasks/filter.ts";
import { findTaskRow, noSuchTask } from "../tasks/find.ts";
import { errors, idParam, json, type Api } from "./describe-route.ts";

export function addObservingRoutes(api: Api, services: Services): void {
  api.openapi(
    {
      method: "get",
      path: "/api/tasks/{id}/trace",
      tags: ["Tasks"],
      summary: "Get the waits, runs, model calls and tool calls of a task and its descendants",
      middleware: allow("tasks"),
      request: { params: idParam, query: TraceQuery },
      responses: { 200: json(Trace, "The trace so far"), ...errors },
    },
    async (c) => {
      const task = await findTaskRow(services, c.var.caller, c.req.valid("param").id);
      const trace = await readTrace(services, task, services.settings.timezone, c.req.valid("query").limit);
      if (!trace) throw noSuchTask(task.id);
      return replyJson(c, trace, 200);
    },
  );

  api.openapi(
    {
      method: "get",
      path: "/api/metrics",
      tags: ["Fleet"],
      summary: "Get each agent's backlog, throughput, latency and failures over time",
      middleware: allow("admin", "deployment"),
      request: { query: MetricsQuery },
      responses: { 200: json(Metrics, "The figures for the caller's tenant"), ...errors },
    },
    async (c) => c.json(await readMetrics(services, c.var.caller, c.req.valid("query").window), 200),
  );

  api.openapi(
    {
      method: "get",
      path: "/api/usage",
      tags: ["Fleet"],
      summary: "Get tasks, tokens and cost by day, tenant, agent or model",
      middleware: allow("admin", "deployment"),
      request: { query: UsageQuery },
      responses: { 200: json(UsageReport, "Of the caller's tenant, or with `deployment` of every tenant"), ...errors },
    },
    async (c) => {
      const { caller } = c.var;
      const { timezone } = services.settings;
      const own = caller.rights.includes("deployment") ? undefined : caller.tenant;
      const { by, since, until, tenant = own, ...names } = c.req.valid("query");
      if (own !== undefined && tenant !== own) throw forbidden("Another tenant's usage takes the scope deployment");
      const filter = { ...names, tenant, agents: caller.agents, ...rangeOf(since, until, timezone) };
      return c.json(await readUsage(services.db, by, filter, timezone), 200);
    },
  );

  const { telemetry } = services;
  if (telemetry) api.get("/metrics", allow("deployment"), telemetry.scrape);
}
