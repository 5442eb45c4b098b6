import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { GatewayError, type Client, type TaskEvent } from "../../sdk/client/index.ts";
import type { OutsideService } from "./outside-service.ts";
import type { Random } from "./random.ts";
import { answerTo, forms, writeScript, type Script } from "./script.ts";

const RETRY_MS = 200;
const Labelled = z.object({ label: z.string() });

/** One task of the drill, and what its caller has seen of it. */
export interface Job {
  script: Script;
  agent: string;
  contextId: string | undefined;
  webhook: { url: string };
  /** The caller cancels the task once it has seen this many events. */
  cancelAfter: number | undefined;
  /** Set once a gateway has accepted the task. */
  taskId?: string;
  /** As they arrived, over however many connections. */
  events: TaskEvent[];
}

export function planJobs(random: Random, count: number, webhookUrl: string): Job[] {
  return Array.from({ length: count }, (_job, index) => ({
    script: writeScript(random, `t${index}`),
    agent: random.pick(forms),
    // Neighbours share a context, so that they queue for its turn.
    contextId: random.below(4) === 0 ? `context-${Math.floor(index / 8)}` : undefined,
    webhook: { url: webhookUrl },
    cancelAfter: random.below(12) === 0 ? 1 + random.below(8) : undefined,
    events: [],
  }));
}

/** Plays the caller and the approver of one task, to its end, as a careful client would: it repeats what failed. */
export async function play(job: Job, client: Client, outside: OutsideService, signal: AbortSignal): Promise<void> {
  const { script, agent, contextId, webhook } = job;
  const request = { agent, contextId, webhook, text: JSON.stringify(script), metadata: { outside: outside.url } };
  const { id } = await persist(() => client.submit(request, { idempotencyKey: script.label }), signal);
  job.taskId = id;

  const respond = (action: () => Promise<unknown>): Promise<unknown> =>
    // A conflict means that an earlier try got through, or that the task has been canceled.
    persist(action, signal).catch((error: unknown) => {
      if (!(error instanceof GatewayError && error.status === 409)) throw error;
    });

  for await (const event of client.stream(id, { signal, patienceMs: Infinity })) {
    if (job.events.push(event) === job.cancelAfter) await respond(() => client.cancel(id));
    const { type, data } = event;
    if (type === "status" && data.taskId === id && data.questionId) {
      await respond(() => client.answer(id, { text: answerTo(data.text ?? ""), questionId: data.questionId }));
    } else if (type === "hitl_request") {
      const { label } = Labelled.parse(data.arguments);
      // Asked about a call that was cut off, a person looks in the outside service.
      const tookEffect = data.kind === "outcome" && outside.effects.includes(label);
      if (tookEffect) await respond(() => client.resolve(data.approvalId, { label }));
      else if (data.tool === "refused") await respond(() => client.reject(data.approvalId));
      else await respond(() => client.approve(data.approvalId));
    }
  }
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
