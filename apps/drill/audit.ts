import { isDeepStrictEqual } from "node:util";
import { GatewayError, type Client, type Task, type TaskEvent } from "../../sdk/client/index.ts";
import { isFinal } from "../../sdk/client/schemas.ts";
import type { Job } from "./caller.ts";
import { allSteps, answerTo, childScripts, wording, type Script, type Step } from "./script.ts";
import type { Post } from "./webhook-receiver.ts";

// An effect is a row in a table or a request that the outside service acted on, and its label is all that it holds. A
// step with several effects labels each as `<step>/<part>=<what the agent saw>`.

/** For each effect's name (its label up to any `=`), the full label of every time that it took effect. */
export type Effects = Map<string, string[]>;

export function groupEffects(labels: string[]): Effects {
  const effects: Effects = new Map();
  for (const label of labels) {
    const name = label.replace(/=.*/s, "");
    effects.set(name, [...(effects.get(name) ?? []), label]);
  }
  return effects;
}

interface ExpectedEffect {
  name: string;
  /** In a task that completes. */
  occurs: "once" | "never" | "maybe";
}

function expectedEffects({ kind, label }: Step): ExpectedEffect[] {
  const part = (name: string, occurs: ExpectedEffect["occurs"]) => ({ name: `${label}/${name}`, occurs });
  if (kind === "race") return [part("booked", "once"), part("noted", "once"), part("refunded", "maybe")];
  if (kind === "reminder") return [part("mailed", "once"), part("closed", "once")];
  if (kind === "signal") return [part("got", "once")];
  if (kind === "ask" || kind === "delegate" || kind === "map" || kind === "sleep") return [];
  return [{ name: label, occurs: kind === "refused" ? "never" : "once" }];
}

/**
 * A step with several effects answers with their labels. The expected answer is built from the effects that really took
 * place, so a task that reports anything else fails the audit.
 */
function expectedAnswer(script: Script, effects: Effects): string {
  const resultOf = (step: Step): string => {
    const children = childScripts(step);
    if (children.length > 0) return children.map((child) => expectedAnswer(child, effects)).join("&");
    if (step.kind === "ask") return answerTo(step.label);
    if (step.kind === "signal") return effects.get(`${step.label}/got`)?.join() ?? "";
    if (step.kind !== "race" && step.kind !== "reminder") return step.kind === "refused" ? "refused" : step.label;
    const labels = expectedEffects(step).flatMap(({ name }) => effects.get(name) ?? []);
    return [...labels, answerTo(step.label)].join("+");
  };
  return wording(script, script.stages.flat().map(resultOf)).join("");
}

export interface Violation {
  kind: "lost" | "duplicateEffects" | "streamGaps" | "wrongResults" | "webhookGaps";
  detail: string;
}

/** What the API says of a task after the drill. */
interface Stored {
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

/** What the drill's tasks have left outside the fleet. */
export interface Evidence {
  effects: Effects;
  /** The effects that the outside service never confirmed, and that no person was asked about. */
  unnoticed: Effects;
  /** The labels of the signals that the fleet says a wait has taken. */
  signalsTaken: Set<string>;
}

/** Holds one accepted task against its script. */
export function audit(
  job: Job,
  { task, events }: Stored,
  { effects, unnoticed, signalsTaken }: Evidence,
  posts: Post[],
): Violation[] {
  const violations: Violation[] = [];
  const found = (kind: Violation["kind"], detail: string): void => {
    violations.push({ kind, detail: `${job.script.label} (${job.agent}, ${job.taskId}): ${detail}` });
  };

  for (const { name, occurs } of allSteps(job.script).flatMap(expectedEffects)) {
    const labels = effects.get(name) ?? [];
    if (labels.length > 1)
      found("duplicateEffects", `${name} took effect ${labels.length} times: ${labels.join(", ")}`);
    else if (labels.length === 1 && occurs === "never")
      found("wrongResults", `${name} took effect though it was refused`);
    else if (labels.length === 0 && occurs === "once" && task?.state === "completed")
      found("wrongResults", `${name} never took effect`);
    if (unnoticed.has(name)) found("wrongResults", `${name} took effect with no reply, and nobody was asked about it`);
  }
  if (!task || !isFinal(task.state)) {
    found("lost", task ? `it is still ${task.state}, waiting for ${task.waiting?.reason ?? "nothing"}` : "it is gone");
    return violations;
  }

  const gap = streamFault(job.events, { task, events });
  if (gap) found("streamGaps", gap);
  const unposted = webhookFault(posts, { task, events });
  if (unposted) found("webhookGaps", unposted);
  for (const fault of replayFaults(job, { task, events })) found("wrongResults", fault);
  if (task.state === "canceled" && job.cancelAfter !== undefined) return violations;
  for (const step of allSteps(job.script)) {
    if (step.kind !== "signal") continue;
    const [outcome] = effects.get(`${step.label}/got`) ?? [];
    const expected = step.sent === "before" || signalsTaken.has(step.label) ? "signal" : "timeout";
    if (outcome && outcome !== `${step.label}/got=${expected}`)
      found("wrongResults", `${outcome}, and not the ${expected}`);
  }
  const expected = expectedAnswer(job.script, effects);
  if (task.state !== "completed") found("wrongResults", `it ended as ${task.state}: ${task.error?.message}`);
  else if (task.text !== expected) found("wrongResults", `it answered "${task.text}", not "${expected}"`);
  return violations;
}

/**
 * Finds faults of replay that leave the final answer right, and show only in the event log: a child that diverged after
 * it had lost its race, or a question that was asked twice.
 */
function* replayFaults({ deploy }: Job, { task, events }: { task: Task; events: TaskEvent[] }): Generator<string> {
  if (deploy && !deploy.held) yield "it was not held, though its code had been reworded";
  const questions = new Map<string | undefined, string>();
  for (const { type, data } of events) {
    if (type !== "status" && type !== "done") continue;
    if (data.error?.code === "replay_diverged") {
      if (type === "done") yield `${data.taskId} failed as diverged: ${data.error.message}`;
      else if (!deploy) yield `${data.taskId} was held, though its code had not changed: ${data.error.message}`;
    }
    if (type !== "status" || data.taskId !== task.id || !data.questionId) continue;
    const earlier = questions.get(data.text);
    if (earlier && earlier !== data.questionId) yield `it lost the answer to "${data.text}", and asked again`;
    questions.set(data.text, data.questionId);
  }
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
