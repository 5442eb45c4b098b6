import { usageOf, type Outbox, type SpanRow, type TaskRow } from "../../tasks/index.ts";

/**
 * Something that has just ended, as logs, Prometheus and OpenTelemetry are all told of it. It holds names, numbers and
 * error codes, and never what a user, a model or a tool said.
 */
export type Operation = {
  traceId: string;
  taskId: string;
  /** As in the task's trace. */
  id: string;
  /** Another operation's `id`. */
  parent: string | undefined;
  /** Milliseconds since 1970. */
  startedAt: number;
  endedAt: number;
  errorCode?: string | undefined;
} & Facts;

/** The cost is null if it is unknown, and absent for a call that no real model answered. */
export interface Spending {
  inputTokens?: number;
  outputTokens?: number;
  cachedTokens?: number;
  cacheWriteTokens?: number;
  reasoningTokens?: number;
  costUsd?: number | null;
}

type Facts =
  | { kind: "submit"; agent: string; parentSpanId: string | undefined }
  | ({ kind: "task"; agent: string; state: string; contextId: string } & Spending)
  | { kind: "queue"; agent: string }
  | { kind: "run"; agent: string; outcome: string; attempt: number | undefined }
  | ({ kind: "model"; agent: string; model: string } & Spending)
  | { kind: "tool"; agent: string; tool: string }
  /** The tool service's side of a call. */
  | { kind: "serve"; tool: string; status: string }
  | { kind: "webhook"; type: string; receiver: string; status: number | null };

/** What a commit has ended. */
export function operationsOf({ spans, milestones }: Outbox): Operation[] {
  return [
    ...spans.flatMap(({ task, span }) => spanOperations(task, span)),
    ...milestones.filter(({ type }) => type === "ended").map(({ task }) => taskOperation(task)),
  ];
}

export function submitOperation(task: TaskRow, startedAt: number, parentSpanId: string | undefined): Operation {
  const { id: taskId, traceId, agent } = task;
  const place = { traceId, taskId, id: `${taskId}/submit`, parent: undefined, parentSpanId };
  return { ...place, kind: "submit", agent, startedAt, endedAt: Date.now() };
}

function taskOperation(task: TaskRow): Operation {
  const { id, traceId, agent, state, contextId } = task;
  const { inputTokens, outputTokens, cachedTokens, costUsd } = usageOf(task.usage);
  return {
    kind: "task",
    traceId,
    taskId: id,
    id,
    parent: task.parentId ?? task.retryOf ?? `${id}/submit`,
    startedAt: Date.parse(task.createdAt),
    endedAt: Date.parse(task.updatedAt),
    errorCode: state === "failed" ? task.error?.code : undefined,
    agent,
    state,
    contextId,
    inputTokens,
    outputTokens,
    cachedTokens,
    costUsd,
  };
}

function spanOperations({ traceId }: TaskRow, span: SpanRow): Operation[] {
  const { taskId, agent, name, kind, detail } = span;
  if (kind === "step" || span.endedAt === null) return [];
  const run = `${taskId}/${span.lease}`;
  const startedAt = Date.parse(span.startedAt);
  const common = { traceId, taskId, agent, startedAt, endedAt: Date.parse(span.endedAt) };
  const errorCode = detail.error?.code;
  if (kind === "run") {
    const dueAt = Math.min(startedAt, Date.parse(detail.dueAt ?? span.startedAt));
    return [
      { ...common, kind: "queue", id: `${run}/queue`, parent: taskId, startedAt: dueAt, endedAt: startedAt },
      { ...common, kind, id: run, parent: taskId, errorCode, outcome: String(detail.outcome), attempt: detail.attempt },
    ];
  }
  const call = { ...common, id: `${run}/${span.number}`, parent: run, errorCode };
  if (kind === "tool") return [{ ...call, kind, tool: name }];
  const { tokens, costUsd } = detail;
  const counts = tokens && {
    inputTokens: tokens.input,
    outputTokens: tokens.output,
    cachedTokens: tokens.cached,
    cacheWriteTokens: tokens.cacheWrite,
    reasoningTokens: tokens.reasoning,
  };
  return [{ ...call, kind, model: name, ...counts, costUsd }];
}
