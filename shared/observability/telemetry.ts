import type { Hono } from "hono";
import { Registry } from "prom-client";
import { createRegistry } from "../agents/index.ts";
import { createPool } from "../db/index.ts";
import type { Log } from "../log.ts";
import type { Settings } from "../settings/index.ts";
import type { Outbox } from "../tasks/index.ts";
import { createFleetGauges } from "./export/fleet-gauges.ts";
import { createInstruments } from "./export/instruments.ts";
import { metricsRoute } from "./export/metrics-route.ts";
import { operationsOf, type Operation } from "./export/operations.ts";
import { sampleBacklog, startTally } from "./metrics/tally.ts";
import { openTraceFiles } from "./traces/trace-files.ts";

/** Where all the roles of one process report what they have done. */
export interface Telemetry {
  committed(outboxes: Outbox[]): void;
  /** For what is not a change to a task. */
  ended(operation: Operation): void;
  /** The reply to `GET /metrics`. */
  scrape(this: void): Promise<Response>;
  /** The same behind its own guard, for a role that has no gate. */
  metricsRoute: Hono;
}

export interface ProcessFacts {
  /** The default for OpenTelemetry's `service.name`. */
  service: string;
  hasGateway: boolean;
  agents: string[];
}

const LOG_LINES: Record<Operation["kind"], string> = {
  submit: "a task was submitted",
  task: "a task ended",
  queue: "a task waited in its queue",
  run: "a run ended",
  model: "a model call ended",
  tool: "a tool call ended",
  serve: "a tool call was served",
  webhook: "a webhook was posted",
};

export async function openTelemetry(
  settings: Settings,
  log: Log,
  { service, hasGateway, agents }: ProcessFacts,
): Promise<Telemetry & { stop(): Promise<void> }> {
  const { otlp, traceDir: folder, timezone } = settings;
  // Its own connections, which open when first used, so that watching the fleet cannot hold it up.
  const db = createPool(settings.databaseUrl, log, 2);
  const stores = { db, registry: createRegistry(db) };
  const files = folder === undefined ? undefined : await openTraceFiles({ folder, timezone }, stores, log);
  const spans = otlp && (await (await import("./export/otlp.ts")).startSpanExport(otlp, service, log));
  const registry = new Registry();
  const instruments = createInstruments(registry, agents);
  const refreshGauges = hasGateway ? createFleetGauges(registry, db) : undefined;
  const sampling = hasGateway ? sampleBacklog(db, log) : undefined;
  const tally = startTally(db, log);

  function ended(operation: Operation): void {
    instruments.addOperation(operation);
    spans?.add(operation);
    const level = operation.kind === "task" ? "info" : "debug";
    if (!log.isLevelEnabled(level)) return;
    const { kind, id: _id, parent: _parent, startedAt, endedAt, ...facts } = operation;
    log[level]({ ...facts, durationMs: endedAt - startedAt }, LOG_LINES[kind]);
  }

  async function scrape(): Promise<Response> {
    await refreshGauges?.();
    return new Response(await registry.metrics(), { headers: { "content-type": registry.contentType } });
  }

  return {
    ended,
    committed(outboxes) {
      for (const outbox of outboxes) {
        for (const operation of operationsOf(outbox)) ended(operation);
        for (const { task, span } of outbox.spans) tally.addSpan(task.tenant, span);
        for (const milestone of outbox.milestones) {
          instruments.addMilestone(milestone);
          tally.add(milestone);
          if (milestone.type === "ended" && milestone.task.parentId === null) files?.add(milestone.task);
        }
      }
    },
    scrape,
    metricsRoute: metricsRoute(settings, db, log, scrape),
    async stop() {
      await Promise.all([tally.stop(), sampling?.stop(), files?.stop(), spans?.stop()]);
      await db.end();
    },
  };
}
