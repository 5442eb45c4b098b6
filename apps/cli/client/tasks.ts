import { dollars } from "../../../sdk/client/dollars.ts";
import type { BulkResult, Client, Task } from "../../../sdk/client/index.ts";
import type { WaitReason } from "../../../sdk/client/schemas.ts";
import { brief, localTime, print, printJson, printPage, printTable } from "./print.ts";
import { filtersOf, type FilterOptions } from "./task-filters.ts";

export interface ListOptions {
  limit: number;
  cursor?: string;
  json?: boolean;
}

export async function listTasksCommand(
  client: Client,
  { json, limit, cursor, ...filters }: ListOptions & FilterOptions,
): Promise<void> {
  const page = await client.list({ ...filtersOf(filters), limit, cursor });
  if (json) return printJson(page);
  printPage(page, page.nextCursor ? "None among the tasks searched so far." : "No tasks.", {
    ID: ({ id }) => id,
    CREATED: ({ createdAt }) => localTime(createdAt),
    AGENT: ({ agent }) => agent,
    STATE: ({ state, waiting }) => (waiting ? `${state} (${waiting.reason})` : state),
    REQUEST: ({ input }) => brief(input.text || (JSON.stringify(input.data) ?? "")),
  });
}

export async function showCommand(client: Client, id: string, { json }: { json?: boolean }): Promise<void> {
  const task = await client.get(id);
  if (json) return printJson(task);
  const { items: children } = await client.list({ parentId: task.id, limit: 100 });
  const rows = Object.entries(fieldsOf(task, await waitReasonOf(client, task))).flatMap(([name, value]) =>
    value ? [[name, value]] : [],
  );
  const childRows = children.toReversed().map((child) => ["Child", `${child.id} ${child.agent} ${child.state}`]);
  printTable([...rows, ...childRows]);
}

const WAITS_FOR: Record<Reason, string> = {
  queue: "a worker's free slot",
  paused: "its paused agent to be resumed",
  "no-worker": "a worker: none is running this agent",
  context: "an earlier task of its conversation",
  retry: "its next attempt",
  children: "its children",
  question: "an answer",
  approval: "an approval",
  incompatible: "a worker whose code fits its history",
  sleep: "the end of its sleep",
  signal: "the signal",
  scheduled: "its start",
  limit: "its turn to call the tool",
};

export function describeWait(reason: Reason, { name, until, items }: NonNullable<Task["waiting"]>): string {
  if (items)
    return `${WAITS_FOR[reason]}: ${items.ended} of ${items.total} have ended, ${items.failed} without completing`;
  return `${WAITS_FOR[reason]}${name === undefined ? "" : ` ${JSON.stringify(name)}`}${until ? `, until ${localTime(until)}` : ""}`;
}

function fieldsOf(task: Task, reason: Reason | undefined): Record<string, string | null | undefined | false> {
  const { agent, agentVersion, state, waiting, error, usage, metadata } = task;
  return {
    Task: task.id,
    Agent: agentVersion ? `${agent}, version ${agentVersion}` : agent,
    State: state,
    "Waits for": waiting && reason && `${describeWait(reason, waiting)} (since ${localTime(waiting.since)})`,
    "Sent by": task.sentBy && `${task.sentBy.name} (${task.sentBy.kind})`,
    Context: task.contextId,
    Parent: task.parentId,
    "Retry of": task.retryOf,
    "Retried as": task.retriedAs,
    Created: localTime(task.createdAt),
    Updated: localTime(task.updatedAt),
    Attempts: String(task.attempts),
    Usage: `model calls ${usage.modelCalls}, tool calls ${usage.toolCalls}, tokens in ${usage.inputTokens}${usage.cachedTokens > 0 ? ` (${usage.cachedTokens} cached)` : ""}, out ${usage.outputTokens}`,
    Cost: dollars(usage.costUsd),
    Metadata: Object.keys(metadata).length > 0 && JSON.stringify(metadata),
    Artifacts: task.artifacts.map(({ name }) => name).join(", "),
    Error: error && `${error.code}: ${error.message}`,
    Request: task.input.text,
    "Request data": JSON.stringify(task.input.data),
    [state === "input-required" ? "Asks" : "Answer"]: task.text !== JSON.stringify(task.data) && task.text,
    Data: JSON.stringify(task.data),
  };
}

type ActionOptions = FilterOptions & { dryRun?: boolean; json?: boolean };

export async function cancelCommand(client: Client, id: string | undefined, options: ActionOptions): Promise<void> {
  const { json, dryRun, ...filters } = options;
  if (id === undefined)
    return printCount(await client.cancelAll({ ...filtersOf(filters), dryRun }), "canceled", options);
  const task = await client.cancel(id);
  if (json) printJson(task);
  else print(`Task ${task.id} is canceled.`);
}

export async function retryCommand(client: Client, id: string | undefined, options: ActionOptions): Promise<void> {
  const { json, dryRun, ...filters } = options;
  if (id === undefined) return printCount(await client.retryAll({ ...filtersOf(filters), dryRun }), "retried", options);
  const task = await client.retry(id);
  if (json) printJson(task);
  else print(`Task ${task.id} goes on from it, and is ${task.state}.`);
}

function printCount({ count }: BulkResult, done: string, { json, dryRun }: ActionOptions): void {
  if (json) return printJson({ count });
  const [tasks, were] = count === 1 ? ["task", "was"] : ["tasks", "were"];
  print(`${count.toLocaleString("en")} ${tasks} ${dryRun ? "would be" : were} ${done}.`);
}

export async function signalCommand(
  client: Client,
  name: string,
  options: { data?: unknown; task?: string; key?: string; json?: boolean },
): Promise<void> {
  const { data, task: taskId, key: idempotencyKey, json } = options;
  const signal = await client.signal({ name, data, taskId }, { idempotencyKey });
  if (json) printJson(signal);
  else if (signal.takenBy) print(`Task ${signal.takenBy} has taken the signal.`);
  else print(`No task has taken the signal. It lasts until ${localTime(signal.expiresAt)}.`);
}

type Reason = WaitReason | "paused";

/**
 * The API gives `queue` as the reason for a paused agent's task too. An operator who read that would add workers, so
 * this says `paused` instead.
 */
export async function waitReasonOf(client: Client, { agent, waiting }: Task): Promise<Reason | undefined> {
  if (waiting?.reason !== "queue") return waiting?.reason;
  return (await client.agents()).some(({ name, paused }) => name === agent && paused) ? "paused" : "queue";
}
