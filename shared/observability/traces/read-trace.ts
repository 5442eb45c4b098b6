import type { Span, Trace } from "../../../sdk/client/traces.ts";
import type { Registry } from "../../agents/index.ts";
import { utc, type Pool } from "../../db/index.ts";
import { groupBy } from "../../group-by.ts";
import { publicTask, readHistoryTurns, readTraceRows, timeZoneOf, type TaskRef } from "../../tasks/index.ts";
import { withWholePrompts } from "./stored-prompt.ts";
import { spansOfTasks } from "./task-spans.ts";

/** Undefined if the task has been erased. `timezone` is the fleet's own, and `limit` the most tasks. */
export async function readTrace(
  { db, registry }: { db: Pool; registry: Registry },
  ref: TaskRef,
  timezone: string,
  limit?: number,
): Promise<Trace | undefined> {
  const stored = await readTraceRows(db, ref, limit);
  const rows = { ...stored, spans: await withWholePrompts(db, stored.spans) };
  const task = rows.tasks[0];
  if (!task) return undefined;
  return {
    version: 1,
    taskId: task.id,
    traceId: task.traceId,
    takenAt: utc(rows.now),
    tasks: rows.tasks.map(publicTask),
    ...(rows.truncated && { truncated: true }),
    spans: depthFirst(await spansOfTasks(rows)),
    replay: {
      requestedAt: utc(task.requestedAt),
      timezone: timeZoneOf(task.metadata, timezone),
      tenant: task.tenant,
      history: await readHistoryTurns(db, task),
      agents: await registry.agents(),
      retryOf: task.retryOf,
    },
  };
}

function depthFirst(spans: Span[]): Span[] {
  const childrenOf = groupBy(spans, ({ parentId }) => parentId);
  // The times are all in UTC, and so sort as text.
  const byStart = (a: Span, b: Span): number => Number(a.startedAt > b.startedAt) - Number(a.startedAt < b.startedAt);
  const under = (id: string | null): Span[] =>
    childrenOf(id)
      .toSorted(byStart)
      .flatMap((span) => [span, ...under(span.id)]);
  return under(null);
}
