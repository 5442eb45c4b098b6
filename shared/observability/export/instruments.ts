import { collectDefaultMetrics, Counter, Histogram, type Registry } from "prom-client";
import { finalStates } from "../../../sdk/client/schemas.ts";
import type { Milestone } from "../../tasks/index.ts";
import type { Operation } from "./operations.ts";

const SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900];
/** Gauges that are named like counters, which Prometheus's own checks refuse. Each has a twin with a proper name. */
const MISNAMED = ["nodejs_active_handles_total", "nodejs_active_requests_total", "nodejs_active_resources_total"];

export interface Instruments {
  addMilestone(milestone: Milestone): void;
  addOperation(operation: Operation): void;
}

/** What this process has done. Each thing is counted by the one process that committed it, so sums are the fleet's. */
export function createInstruments(registry: Registry, agents: string[]): Instruments {
  collectDefaultMetrics({ register: registry });
  for (const name of MISNAMED) registry.removeSingleMetric(name);
  const registers = [registry];
  const counter = (name: string, help: string, ...labelNames: string[]) =>
    new Counter({ name: `taskfleet_${name}_total`, help, labelNames, registers });
  const seconds = (name: string, help: string, ...labelNames: string[]) =>
    new Histogram({ name: `taskfleet_${name}_seconds`, help, labelNames, buckets: SECONDS, registers });

  const submitted = counter("tasks_submitted", "Tasks accepted, delegated ones included.", "agent");
  const ended = counter("tasks_ended", "Tasks that reached a final state.", "agent", "state");
  const latency = seconds("task_latency", "From a request, or a person's last reply, to completion.", "agent");
  const firstToken = seconds("first_token", "From a request, or a person's last reply, to the first text.", "agent");
  const queueWait = seconds("queue_wait", "From when a task was due to when a worker took it.", "agent");
  const runs = counter("runs", "Runs, by how they ended.", "agent", "outcome");
  const modelCalls = seconds("model_call", "Model calls.", "model", "status");
  const tokens = counter("model_tokens", "Tokens, as the provider counted them.", "agent", "model", "type");
  const cached = counter("model_cached_tokens", "Input tokens that were read from a cache.", "agent", "model");
  const cost = counter("model_cost_usd", "What model calls cost, where that is known.", "agent", "model");
  const unpriced = counter("model_unpriced_calls", "Model calls whose cost is unknown.", "agent", "model");
  const toolCalls = seconds("tool_call", "Calls that the tool service answered for tasks.", "tool", "status");
  const posts = seconds("webhook_post", "Attempts to deliver a webhook.", "status");

  // Prometheus sees no increase in a series that begins at 1, so an agent's first failure would raise no alert.
  for (const agent of agents) {
    for (const state of finalStates) ended.inc({ agent, state }, 0);
    for (const outcome of ["crashed", "outage"]) runs.inc({ agent, outcome }, 0);
  }

  return {
    addMilestone({ type, task: { agent, state }, waitedMs }) {
      if (type === "submitted") return submitted.inc({ agent });
      if (type === "first-token") return firstToken.observe({ agent }, waitedMs / 1_000);
      ended.inc({ agent, state });
      if (state === "completed") latency.observe({ agent }, waitedMs / 1_000);
    },
    addOperation(operation) {
      const took = (operation.endedAt - operation.startedAt) / 1_000;
      const status = operation.errorCode === undefined ? "ok" : "error";
      switch (operation.kind) {
        case "queue":
          return queueWait.observe({ agent: operation.agent }, took);
        case "run":
          return runs.inc({ agent: operation.agent, outcome: operation.outcome });
        case "model": {
          const { agent, model, inputTokens, outputTokens, cachedTokens, costUsd } = operation;
          if (inputTokens) tokens.inc({ agent, model, type: "input" }, inputTokens);
          if (outputTokens) tokens.inc({ agent, model, type: "output" }, outputTokens);
          if (cachedTokens) cached.inc({ agent, model }, cachedTokens);
          if (costUsd === null) unpriced.inc({ agent, model });
          else if (costUsd !== undefined) cost.inc({ agent, model }, costUsd);
          return modelCalls.observe({ model, status }, took);
        }
        case "serve":
          return toolCalls.observe({ tool: operation.tool, status: operation.status }, took);
        case "webhook":
          return posts.observe({ status }, took);
        default:
      }
    },
  };
}
