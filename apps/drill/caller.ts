import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { GatewayError, type Approval, type Client, type Signal, type TaskEvent } from "../../sdk/client/index.ts";
import type { OutsideService } from "./outside-service.ts";
import type { Random } from "./random.ts";
import { allSteps, answerTo, writeReminder, writeRequest, type Request } from "./script.ts";

const RETRY_MS = 200;
const REMINDER_ONE_IN = 16;
const Labelled = z.object({ label: z.string() });

/** One task of the drill, and what its caller has seen of it. */
export interface Job extends Request {
  contextId: string | undefined;
  webhook: { url: string };
  /** The caller cancels the task once it has seen this many events. */
  cancelAfter: number | undefined;
  /** The task is to start this long after it is sent. */
  delayMs?: number | undefined;
  /** The labels of the signals that the caller has sent. */
  signaled: string[];
  /** Set for a reminder, whose caller leaves its question open until the deploy. */
  deploy?: { mayAnswer: boolean; held: boolean };
  /** Set once a gateway has accepted the task. */
  taskId?: string;
  /** As they arrived, over however many connections. */
  events: TaskEvent[];
}

/**
 * The reminders are sent first, so that they are already waiting whenever the deploy comes. There are at least two: one
 * finishes beside the new version, and one after the rollback.
 */
export function planJobs(random: Random, count: number, webhookUrl: string): Job[] {
  const reminders = Math.max(2, Math.round(count / REMINDER_ONE_IN));
  return Array.from({ length: count }, (_job, index): Job => {
    const label = `t${index}`;
    // Neighbours share a context, so that they queue for its turn.
    const contextId = random.below(4) === 0 ? `context-${Math.floor(index / 8)}` : undefined;
    const common = { contextId, webhook: { url: webhookUrl }, cancelAfter: undefined, signaled: [], events: [] };
    if (index < reminders) {
      return { ...common, ...writeReminder(random, label), deploy: { mayAnswer: false, held: false } };
    }
    const cancelAfter = random.below(12) === 0 ? 1 + random.below(8) : undefined;
    const delayMs = random.below(10) === 0 ? random.below(3_000) : undefined;
    return { ...common, ...writeRequest(random, label), cancelAfter, delayMs };
  });
}

/** Plays the caller and the approver of one task, to its end, as a careful client would: it repeats what failed. */
export async function play(job: Job, client: Client, outside: OutsideService, signal: AbortSignal): Promise<void> {
  const { script, agent, contextId, webhook } = job;
  const request = { agent, contextId, webhook, text: JSON.stringify(script), metadata: { outside: outside.url } };
  const startAt = job.delayMs === undefined ? undefined : new Date(Date.now() + job.delayMs).toISOString();
  const waits = new Map(allSteps(script).flatMap((step) => (step.kind === "signal" ? [[step.label, step]] : [])));
  const send = (label: string) => sendSignal(client, label, signal).then(() => job.signaled.push(label));
  const racing: Promise<unknown>[] = [];

  for (const { label, sent } of waits.values()) if (sent === "before") await send(label);
  const { id } = await persist(() => client.submit({ ...request, startAt }, { idempotencyKey: script.label }), signal);
  job.taskId = id;

  for await (const event of client.stream(id, { signal, patienceMs: Infinity })) {
    if (job.events.push(event) === job.cancelAfter) await respond(() => client.cancel(id), signal);
    const { type, data } = event;
    if (type === "status" && data.taskId === id && data.questionId) {
      while (job.deploy && !job.deploy.mayAnswer) await sleep(RETRY_MS, undefined, { signal });
      await respond(() => client.answer(id, { text: answerTo(data.text ?? ""), questionId: data.questionId }), signal);
    } else if (type === "hitl_request") {
      await respond(() => decide({ ...data, id: data.approvalId }, client, outside), signal);
    } else if (type === "thought") {
      const wait = waits.get(data.text);
      if (wait?.sent !== "racing") continue;
      // A failure is reported below, with the caller's others.
      const sending = sleep(wait.afterMs).then(() => send(wait.label));
      sending.catch(() => {});
      racing.push(sending);
    }
  }
  await Promise.all(racing);
}

/** A repeat sends nothing, and tells what has become of the signal. */
export function sendSignal(client: Client, label: string, signal: AbortSignal): Promise<Signal> {
  return persist(() => client.signal({ name: label, data: label }, { idempotencyKey: label }), signal);
}

/**
 * Goes through the inbox, where the unknown outcomes of canceled tasks are left, and decides what is open. Resolves with
 * the label of every call whose outcome a person has been asked about, now or earlier.
 */
export async function clearInbox(client: Client, outside: OutsideService, signal: AbortSignal): Promise<Set<string>> {
  const asked = new Set<string>();
  let cursor: string | undefined;
  do {
    const query = { cursor };
    const { items, nextCursor } = await persist(() => client.approvals(query), signal);
    for (const approval of items.filter(({ kind }) => kind === "outcome")) {
      asked.add(Labelled.parse(approval.arguments).label);
      if (approval.state === "pending") await respond(() => decide(approval, client, outside), signal);
    }
    cursor = nextCursor ?? undefined;
  } while (cursor !== undefined);
  return asked;
}

function decide(
  { id, kind, tool, arguments: given }: Pick<Approval, "id" | "kind" | "tool" | "arguments">,
  client: Client,
  outside: OutsideService,
): Promise<Approval> {
  const { label } = Labelled.parse(given);
  // The approver of a call with an unknown outcome does what a person would, and checks the outside service's records.
  if (kind === "outcome" && outside.effects.includes(label)) return client.resolve(id, { label });
  return tool === "refused" ? client.reject(id) : client.approve(id);
}

async function respond(action: () => Promise<unknown>, signal: AbortSignal): Promise<void> {
  await persist(action, signal).catch((error: unknown) => {
    // A conflict means that an earlier try got through, or that the task has been canceled.
    if (!(error instanceof GatewayError && error.status === 409)) throw error;
  });
}

/** Tries again while no gateway answers, or one answers 503. Any other failure is the fleet's fault. */
export async function persist<Result>(action: () => Promise<Result>, signal: AbortSignal): Promise<Result> {
  for (;;) {
    try {
      return await action();
    } catch (error) {
      // A gateway that dies in the middle of its reply leaves fetch's own TypeError.
      const passing = error instanceof GatewayError ? (error.status ?? 503) === 503 : error instanceof TypeError;
      if (!passing) throw error;
      await sleep(RETRY_MS, undefined, { signal });
    }
  }
}
