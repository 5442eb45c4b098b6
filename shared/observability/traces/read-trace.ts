import type { Span, Trace } from "../../../sdk/client/traces.ts";
import type { Registry } from "../../agents/index.ts";
import { utc, type Pool } from "../../db/index.ts";
import { publicTask, readHistoryTurns, readTraceRows, timeZoneOf, type TaskRef } from "../../tasks/index.ts";
import { withWholePrompts } from "./stored-prompt.ts";
import { spansOfTask } from "./task-spans.ts";

/** Undefined if the task has been erased. `timezone` is the fleet's own. */
export async function readTrace(
  { db, registry }: { db: Pool; registry: Registry },
  ref: TaskRef,
  timezone: string,
): Promise<Trace | undefined> {
  const stored = await readTraceRows(db, ref);
  const rows = { ...stored, spans: await withWholePrompts(db, stored.spans) };
  const task = rows.tasks[0];
  if (!task) return undefined;
  return {
    version: 1,
    taskId: task.id,
    traceId: task.traceId,
    takenAt: utc(rows.now),
    tasks: rows.tasks.map(publicTask),
    spans: depthFirst(rows.tasks.flatMap((each) => spansOfTask(each, rows))),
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
  const children = new Map<string | null, Span[]>();
  for (const span of spans.toSorted((a, b) => Date.parse(a.startedAt) - Date.parse(b.startedAt))) {
    const siblings = children.get(span.parentId);
    if (siblings) siblings.push(span);
    else children.set(span.parentId, [span]);
  }
  const under = (id: string | null): Span[] => (children.get(id) ?? []).flatMap((span) => [span, ...under(span.id)]);
  return under(null);
}
