import { isDeepStrictEqual } from "node:util";
import { GatewayError, type Client, type Task, type TaskEvent } from "../../sdk/client/index.ts";
import { isFinal } from "../../sdk/client/schemas.ts";
import type { Job } from "./caller.ts";
import { allSteps, expectedAnswer } from "./script.ts";
import type { Post } from "./webhook-receiver.ts";

export interface Violation {
  kind: "lost" | "duplicateEffects" | "streamGaps" | "wrongResults" | "webhookGaps";
  detail: string;
}

/** What the API says of a task after the drill. */
export interface Stored {
  task: Task | undefined;
  events: TaskEvent[];
}

export async function readStored(client: Client, taskId: string): Promise<Stored> {
  const task = await client.get(taskId).catch((error: unknown) => {
    if (error instanceof GatewayError && error.status === 404) return undefined;
    throw error;
  });
  const events: TaskEvent[] = [];
  if (task && isFinal(task.state)) for await (const event of client.stream(taskId)) events.push(event);
  return { task, events };
}

/** Holds one accepted task against its script. `effects` counts, by label, the rows written and the outside calls. */
export function audit(job: Job, { task, events }: Stored, effects: Map<string, number>, posts: Post[]): Violation[] {
  const violations: Violation[] = [];
  const found = (kind: Violation["kind"], detail: string): void => {
    violations.push({ kind, detail: `${job.script.label} (${job.agent}, ${job.taskId}): ${detail}` });
  };

  for (const { kind, label } of allSteps(job.script)) {
    const times = effects.get(label) ?? 0;
    const wanted = kind === "ask" || kind === "delegate" || kind === "refused" ? 0 : 1;
    if (times > 1) found("duplicateEffects", `${label} took effect ${times} times`);
    else if (times > wanted) found("wrongResults", `${label} took effect though it was refused`);
    else if (times < wanted && task?.state === "completed") found("wrongResults", `${label} never took effect`);
  }
  if (!task || !isFinal(task.state)) {
    found("lost", task ? `it is still ${task.state}, waiting for ${task.waiting?.reason ?? "nothing"}` : "it is gone");
    return violations;
  }

  const gap = streamFault(job.events, { task, events });
  if (gap) found("streamGaps", gap);
  const unposted = webhookFault(posts, { task, events });
  if (unposted) found("webhookGaps", unposted);
  if (task.state === "canceled" && job.cancelAfter !== undefined) return violations;
  if (task.state !== "completed") found("wrongResults", `it ended as ${task.state}: ${task.error?.message}`);
  else if (task.text !== expectedAnswer(job.script)) found("wrongResults", `it answered "${task.text}"`);
  return violations;
}

function streamFault(live: TaskEvent[], { task, events }: { task: Task; events: TaskEvent[] }): string | undefined {
  const skipped = live.findIndex(({ id }, index) => id !== index + 1);
  if (skipped >= 0) return `event ${live[skipped]?.id} came in place ${skipped + 1}`;
  if (!isDeepStrictEqual(live, events))
    return `its stream had ${live.length} events that are not its log's ${events.length}`;

  const answers = new Map<string, string>();
  for (const { id, type, data } of live) {
    if (type !== "token") continue;
    const before = data.offset === 0 ? "" : (answers.get(data.taskId) ?? "");
    if (before.length !== data.offset)
      return `event ${id} has a token at ${data.offset}, after ${before.length} characters`;
    answers.set(data.taskId, before + data.text);
  }
  const streamed = answers.get(task.id);
  return task.state === "completed" && streamed !== task.text ? `its tokens spell "${streamed}"` : undefined;
}

/** Each state in the log must have been posted, in order and under one id, and the last post must be the task's end. */
function webhookFault(posts: Post[], { task, events }: { task: Task; events: TaskEvent[] }): string | undefined {
  const logged = events.flatMap(({ type, data }) =>
    data.taskId === task.id && (type === "done" || (type === "status" && !data.error)) ? `task.${data.state}` : [],
  );
  const posted = posts.map(({ type }) => type).filter((type) => type.startsWith("task."));
  if (!isDeepStrictEqual(posted, logged)) return `its webhook got [${posted.join()}], not [${logged.join()}]`;
  return isDeepStrictEqual(posts.at(-1)?.task, task) ? undefined : "its last webhook is not the task as it ended";
}
