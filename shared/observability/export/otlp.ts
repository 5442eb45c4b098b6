import {
  diag,
  DiagLogLevel,
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  trace,
  TraceFlags,
  type Attributes,
} from "@opentelemetry/api";
import { detectResources, envDetector, resourceFromAttributes } from "@opentelemetry/resources";
import { BasicTracerProvider, BatchSpanProcessor, TraceIdRatioBasedSampler } from "@opentelemetry/sdk-trace-base";
import type { Log } from "../../log.ts";
import type { OtlpSettings } from "../../settings/index.ts";
import { VERSION } from "../../version.ts";
import type { Operation, Spending } from "./operations.ts";
import { spanId, w3cTraceId } from "./trace-ids.ts";

/** A collector that is away must not keep a process from stopping. */
const LAST_EXPORT_MS = 3_000;
const WARN_EVERY_MS = 60_000;

const exporters = {
  "http/protobuf": () => import("@opentelemetry/exporter-trace-otlp-proto"),
  "http/json": () => import("@opentelemetry/exporter-trace-otlp-http"),
  grpc: () => import("@opentelemetry/exporter-trace-otlp-grpc"),
};

export interface SpanExport {
  add(operation: Operation): void;
  stop(): Promise<void>;
}

/** Sends operations as spans. The provider is not registered globally, so a project's own set-up is left alone. */
export async function startSpanExport(settings: OtlpSettings, service: string, log: Log): Promise<SpanExport> {
  const { OTLPTraceExporter } = await exporters[settings.protocol]();
  reportFaults(log);
  let next = { traceId: "", spanId: "" };
  const provider = new BasicTracerProvider({
    resource: resourceFromAttributes({ "service.name": service, "service.version": VERSION }).merge(
      detectResources({ detectors: [envDetector] }),
    ),
    idGenerator: { generateTraceId: () => next.traceId, generateSpanId: () => next.spanId },
    // By the trace's id alone, so that every process makes the same choice.
    sampler: new TraceIdRatioBasedSampler(settings.sampleRatio),
    spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter({ url: settings.url }))],
  });
  const tracer = provider.getTracer("taskfleet", VERSION);

  return {
    add(operation) {
      const { id, parent, taskId, errorCode, startedAt, endedAt } = operation;
      next = { traceId: w3cTraceId(operation.traceId), spanId: spanId(id) };
      const parentId = operation.kind === "submit" ? operation.parentSpanId : parent && spanId(parent);
      const context = parentId
        ? trace.setSpanContext(ROOT_CONTEXT, { ...next, spanId: parentId, traceFlags: TraceFlags.SAMPLED })
        : ROOT_CONTEXT;
      const [name, kind, own] = describe(operation);
      const attributes = { ...own, "taskfleet.task.id": taskId, "error.type": errorCode };
      const span = tracer.startSpan(name, { kind, attributes, startTime: new Date(startedAt) }, context);
      if (errorCode !== undefined) span.setStatus({ code: SpanStatusCode.ERROR });
      span.end(new Date(endedAt));
    },
    stop: () =>
      Promise.race([
        provider.shutdown().catch((error: unknown) => log.warn({ err: error }, "the last spans were not exported")),
        new Promise<void>((resolve) => setTimeout(resolve, LAST_EXPORT_MS).unref()),
      ]),
  };
}

/** The SDK is silent by default, and a wrong endpoint would look like an idle fleet. */
function reportFaults(log: Log): void {
  let warnedAt = -Infinity;
  const warn = (reason: string): void => {
    if (performance.now() - warnedAt < WARN_EVERY_MS) return;
    warnedAt = performance.now();
    log.warn({ reason }, "spans are not being exported");
  };
  const ignore = (): void => {};
  diag.setLogger(
    { error: warn, warn, info: ignore, debug: ignore, verbose: ignore },
    { logLevel: DiagLogLevel.WARN, suppressOverrideMessage: true },
  );
}

/** By OpenTelemetry's conventions for generative AI, MCP and HTTP, where they have a word for it. */
function describe(operation: Operation): [name: string, kind: SpanKind, attributes: Attributes] {
  const agent = "agent" in operation ? { "gen_ai.agent.name": operation.agent } : {};
  switch (operation.kind) {
    case "submit":
      return [`submit ${operation.agent}`, SpanKind.SERVER, agent];
    case "task": {
      const own = { "gen_ai.conversation.id": operation.contextId, "taskfleet.task.state": operation.state };
      const attributes = { "gen_ai.operation.name": "invoke_agent", ...agent, ...own, ...usage(operation) };
      return [`invoke_agent ${operation.agent}`, SpanKind.INTERNAL, attributes];
    }
    case "queue":
      return [`queue ${operation.agent}`, SpanKind.INTERNAL, agent];
    case "run": {
      const own = { "taskfleet.run.outcome": operation.outcome, "taskfleet.run.attempt": operation.attempt };
      return [`run ${operation.agent}`, SpanKind.CONSUMER, { ...agent, ...own }];
    }
    case "model": {
      const [, provider = "taskfleet", model = operation.model] =
        /^(openai|anthropic|google):(.+)$/.exec(operation.model) ?? [];
      const own = {
        "gen_ai.provider.name": provider === "google" ? "gcp.gemini" : provider,
        "gen_ai.request.model": model,
        ...usage(operation),
      };
      return [`chat ${model}`, SpanKind.CLIENT, { "gen_ai.operation.name": "chat", ...agent, ...own }];
    }
    case "tool": {
      const own = { "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": operation.tool };
      return [`execute_tool ${operation.tool}`, SpanKind.CLIENT, { ...agent, ...own }];
    }
    case "serve": {
      const own = { "gen_ai.tool.name": operation.tool, "taskfleet.call.status": operation.status };
      return [`tools/call ${operation.tool}`, SpanKind.SERVER, { "mcp.method.name": "tools/call", ...own }];
    }
    case "webhook": {
      const http = { "http.request.method": "POST", "http.response.status_code": operation.status ?? undefined };
      return [`webhook ${operation.type}`, SpanKind.CLIENT, { ...http, "server.address": operation.receiver }];
    }
  }
}

function usage(spending: Spending): Attributes {
  return {
    "gen_ai.usage.input_tokens": spending.inputTokens,
    "gen_ai.usage.output_tokens": spending.outputTokens,
    "gen_ai.usage.cache_read.input_tokens": spending.cachedTokens,
    "gen_ai.usage.cache_creation.input_tokens": spending.cacheWriteTokens,
    "gen_ai.usage.reasoning.output_tokens": spending.reasoningTokens,
    "taskfleet.cost_usd": spending.costUsd ?? undefined,
  };
}
