import { setImmediate } from "node:timers/promises";
import { ModelInput, type Span } from "../../../sdk/client/traces.ts";
import type { DeliveryAttempt } from "../../../sdk/client/webhooks.ts";
import { utc } from "../../db/index.ts";
import { groupBy } from "../../group-by.ts";
import { CUT_OFF, type TracedWait, type SpanRow, type StoredTask, type TraceRows } from "../../tasks/index.ts";

/** A span before it is given its task. Its parent is that task unless it names another. */
type Draft = Omit<Span, "taskId" | "parentId"> & Partial<Pick<Span, "parentId">>;

type OwnRows = Pick<TraceRows, "spans" | "leases" | "waits" | "deliveries">;

/** Making the spans of a map's children takes long enough to hold up the process's other requests. */
const TASKS_AT_ONCE = 200;

export async function spansOfTasks({ tasks, ...rows }: TraceRows): Promise<Span[]> {
  const spans = groupBy(rows.spans, ({ taskId }) => taskId);
  const leases = groupBy(rows.leases, ({ taskId }) => taskId);
  const waits = groupBy(rows.waits, ({ taskId }) => taskId);
  const deliveries = groupBy(rows.deliveries, ({ taskId }) => taskId);
  const made: Span[][] = [];
  for (const task of tasks) {
    const { id } = task;
    const own = { spans: spans(id), leases: leases(id), waits: waits(id), deliveries: deliveries(id) };
    if (made.push(spansOfTask(task, own, task === tasks[0])) % TASKS_AT_ONCE === 0) await setImmediate();
  }
  return made.flat();
}

/** A task's own span and those directly or indirectly under it, other than its child tasks'. */
function spansOfTask(task: StoredTask, rows: OwnRows, isTop: boolean): Span[] {
  const stored = rows.spans;
  const runs = stored.filter(({ kind }) => kind === "run");
  for (const { number: lease, claimedAt: startedAt, workerId, dueAt } of rows.leases) {
    const { id: taskId, agent, attempts: attempt } = task;
    const detail = { attempt, workerId, dueAt };
    runs.push({ taskId, lease, number: 0, kind: "run", agent, name: agent, startedAt, endedAt: null, detail });
  }
  const agentAt = (time: string): string =>
    runs.findLast(({ startedAt }) => Date.parse(startedAt) <= Date.parse(time))?.agent ?? task.agent;

  const drafts: Draft[] = [
    taskSpan(task, isTop),
    ...runs.flatMap((run, place) => [
      ...queueSpans(task, runs[place - 1], run.detail.dueAt, run.startedAt, run.agent),
      ...runSpans(run, stored),
    ]),
    ...lastWait(task, runs.at(-1)),
    ...rows.waits.map((wait) => waitSpan(wait, agentAt(wait.createdAt))),
    ...rows.deliveries.flatMap(({ id, type, attempts }) =>
      attempts.map((attempt, place) => ({ id: `${id}/${place}`, agent: task.agent, name: type, ...postSpan(attempt) })),
    ),
  ];
  return drafts.map(({ id, parentId = task.id, startedAt, endedAt, ...rest }) => ({
    id,
    parentId,
    taskId: task.id,
    startedAt: utc(startedAt),
    endedAt: endedAt && utc(endedAt),
    ...rest,
  }));
}

function taskSpan(task: StoredTask, isTop: boolean): Draft {
  const ended = task.phase === "ended";
  return {
    id: task.id,
    parentId: isTop ? null : task.parentId,
    agent: task.agent,
    kind: "task",
    name: task.entryAgent,
    startedAt: task.createdAt,
    endedAt: ended ? task.updatedAt : null,
    input: task.input,
    ...(ended && { output: task.text ?? undefined, error: task.error ?? undefined }),
  };
}

/** The time before a run: any backoff or wait for the context's turn, and then the queue. */
function queueSpans(
  task: StoredTask,
  previous: SpanRow | undefined,
  dueAt: string | undefined,
  until: string | null,
  agent: string,
): Draft[] {
  const span = (name: string, startedAt: string, endedAt: string | null): Draft => {
    return { id: `${task.id}/${(previous?.lease ?? 0) + 1}/${name}`, agent, kind: "queue", name, startedAt, endedAt };
  };
  const since = previous?.endedAt ?? task.createdAt;
  // A pause has the spans of what it waited for.
  const outcome = previous?.detail.outcome;
  const first = Date.parse(task.requestedAt) > Date.parse(task.createdAt) ? "scheduled" : "context";
  const held = outcome === "paused" ? undefined : outcome === "held" ? "incompatible" : previous ? "retry" : first;
  if (dueAt === undefined) return [span(held ?? "context", held ? since : (task.waitingSince ?? since), until)];
  const before = held && Date.parse(dueAt) > Date.parse(since) ? [span(held, since, dueAt)] : [];
  // A delayed job can come a little early.
  return until !== null && Date.parse(until) < Date.parse(dueAt) ? before : [...before, span("queue", dueAt, until)];
}

/** The wait for a run that has not begun, or that never did. */
function lastWait(task: StoredTask, previous: SpanRow | undefined): Draft[] {
  const { phase, agent, jobId, dueAt } = task;
  if (phase === "ended") return previous ? [] : queueSpans(task, undefined, task.createdAt, task.updatedAt, agent);
  if (phase === "running" || (phase === "paused" && previous)) return [];
  const isDue = phase === "ready" && jobId !== null && dueAt !== null;
  return queueSpans(task, previous, isDue ? dueAt : undefined, null, agent);
}

function runSpans(run: SpanRow, stored: SpanRow[]): Draft[] {
  const { agent, name, startedAt, endedAt } = run;
  const { dueAt: _due, handoff, ...detail } = run.detail;
  const id = `${run.taskId}/${run.lease}`;
  const drafts: Draft[] = [{ id, agent, kind: "run", name, startedAt, endedAt, ...detail }];

  const prompts = new Map<number, ModelInput>();
  for (const call of stored) {
    if (call.lease !== run.lease || call.kind === "run") continue;
    const { shares, ...shown } = call.detail;
    if (call.kind === "model") {
      const { messages, tools } = ModelInput.parse(shown.input);
      // 0.1.0 left out the messages with which the last prompt had begun too.
      const earlier = (shares && prompts.get(shares.number)?.messages.slice(0, shares.messages)) ?? [];
      const input = { messages: [...earlier, ...messages], tools };
      prompts.set(call.number, input);
      shown.input = input;
    }
    const times = { startedAt: call.startedAt, endedAt: call.endedAt };
    const cutOff = call.endedAt === null &&
      endedAt !== null && {
        // A crash is dated by the last renewal of its lease, which can be before the call began.
        endedAt: Date.parse(endedAt) > Date.parse(call.startedAt) ? endedAt : call.startedAt,
        error: detail.error ?? CUT_OFF,
        cutOff: true,
      };
    const place = { id: `${id}/${call.number}`, parentId: id, agent, kind: call.kind, name: call.name };
    drafts.push({ ...place, ...times, ...shown, ...cutOff });
  }
  if (handoff && endedAt !== null) {
    const { to, note } = handoff;
    drafts.push({ id: `${id}/handoff`, agent, kind: "handoff", name: to, startedAt: endedAt, endedAt, input: note });
  }
  return drafts;
}

function waitSpan(wait: TracedWait, agent: string): Draft {
  const { id, state, result, createdAt: startedAt, settledAt: endedAt } = wait;
  if (wait.kind === "limit") {
    return { id, agent, kind: "queue", name: "limit", startedAt, endedAt, input: { tool: wait.request.name } };
  }
  const span = { id, agent, kind: wait.kind, startedAt, endedAt, input: wait.request };
  if (wait.kind === "question") return { ...span, name: agent, output: result ?? undefined };
  const output = state === "pending" ? undefined : Object.assign({ state }, result);
  if (wait.kind === "approval") return { ...span, name: wait.request.tool, output };
  return { ...span, name: wait.request.name, input: undefined, output };
}

function postSpan({ at, durationMs, status, error }: DeliveryAttempt): Omit<Draft, "id" | "agent" | "name"> {
  const endedAt = new Date(Date.parse(at) + (durationMs ?? 0)).toISOString();
  const failed = status === null || status < 200 || status >= 300;
  const failure = failed ? { code: "not_delivered", message: error ?? `The receiver answered ${status}` } : undefined;
  return { kind: "webhook", startedAt: at, endedAt, output: { status }, error: failure };
}
