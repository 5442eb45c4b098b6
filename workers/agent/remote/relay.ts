import type * as A2A from "@a2a-js/sdk";
import { TaskState } from "@a2a-js/sdk";
import type { Client } from "@a2a-js/sdk/client";
import { TaskError, type Artifact, type Message } from "../../../sdk/index.ts";
import { derivedId, fingerprint, type Queryable } from "../../../shared/db/index.ts";
import { answerOrWait } from "../context/ask.ts";
import type { Frame } from "../context/frame.ts";
import { noteAt } from "../history/stored-state.ts";
import { jsonIn } from "../models/structured-output.ts";
import type { Run } from "../run/run.ts";
import { begin } from "./begin.ts";
import {
  answerOf,
  artifactsOf,
  attachmentsOf,
  contentOf,
  objectionTo,
  resultArtifact,
  sendRequest,
  withUniqueNames,
} from "./messages.ts";
import { failureOf, isRefusal, type Peer } from "./peer.ts";
import { watchTask } from "./watch.ts";

const ASKING = new Set([TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED]);
const ENDED = new Map<TaskState | undefined, "completed" | "failed" | "canceled" | "rejected">([
  [TaskState.TASK_STATE_COMPLETED, "completed"],
  [TaskState.TASK_STATE_FAILED, "failed"],
  [TaskState.TASK_STATE_CANCELED, "canceled"],
  [TaskState.TASK_STATE_REJECTED, "rejected"],
]);

/** Runs a task through a remote one. Each run goes by what that task shows now, so a run can start at any point. */
export async function relay(frame: Frame, db: Queryable, peer: Peer): Promise<unknown> {
  const reached = await peer.reach();
  const begun = await begin(frame.run, db, peer.agent, reached.client);
  if (typeof begun !== "string") return replyOf(frame, [], contentOf(begun.parts));

  const fail = (error: unknown): never => {
    throw failureOf(peer.agent, error);
  };
  // A task may go on showing a question for a while after it has taken the answer.
  const answered = new Set<string | undefined>([undefined]);
  for (;;) {
    const task = await watchTask(reached, begun, {
      signal: frame.run.signal,
      until: (seen) => ENDED.has(seen.status?.state) || !answered.has(questionKey(seen)),
      progress: progressTo(frame),
    }).catch(fail);
    const key = questionKey(task);
    if (key === undefined) return resultOf(frame, task);
    attach(frame, artifactsOf(task));
    await passQuestion(frame.run, reached.client, task, key).catch(fail);
    answered.add(key);
  }
}

/** Tells one question from the next, even if their words are the same. */
function questionKey({ id, status }: A2A.Task): string | undefined {
  if (!status || !ASKING.has(status.state)) return undefined;
  const { message, timestamp } = status;
  return `remote/${fingerprint([id, message?.messageId || timestamp, contentOf(message?.parts)])}`;
}

/** Asks our caller, and gives the answer to the remote task. If the agent refuses it, the caller is asked again. */
async function passQuestion(run: Run, client: Client, task: A2A.Task, key: string): Promise<void> {
  const { text, data } = contentOf(task.status?.message?.parts);
  const question = text || `${run.agent.name} is waiting for an answer`;
  // An answer names what our caller was shown. The remote task may have gone on to a confirmation, which an "ok" would give.
  const questionId = task.status?.message?.messageId;
  const naming = questionId ? { metadata: { questionId } } : {};
  let refusal: string | null = null;
  for (let turn = 1; turn === 1 || refusal !== null; turn++) {
    const name = `${key}/${turn}`;
    const asked: Message = { text: refusal === null ? question : `${refusal}\n${question}`, data };
    const answer: Message = answerOrWait(run, name, asked) ?? (await run.pauseWhenQuiet());
    const ids = { messageId: derivedId(run.request.taskId, name), taskId: task.id, contextId: task.contextId };
    const send = () => client.sendMessage(sendRequest(answer, { ...ids, ...naming }), { signal: run.signal });
    const objection = objectionTo(answer, asked);
    refusal = objection === undefined ? await sendOnce(run, `step/${name}`, send) : refusedAs(objection);
  }
}

const refusedAs = (why: string): string => `That answer was refused: ${why}`;

/** Gives the agent's refusal, if there was one. That is no part of a history, since a run here replays nothing. */
async function sendOnce(run: Run, key: string, send: () => Promise<unknown>): Promise<string | null> {
  const sent = noteAt(run.stored, key);
  if (sent) return typeof sent.value === "string" ? sent.value : null;
  const refusal = await send().then(
    () => null,
    (error: unknown) => (isRefusal(error) ? refusedAs(error.message) : Promise.reject(error)),
  );
  run.note(key, refusal, "replay");
  run.journal.saveSoon();
  return refusal;
}

function progressTo({ run, context }: Frame): (task: A2A.Task) => void {
  let said = "";
  return (task) => {
    const answer = answerOf(task) ?? "";
    if (!answer.startsWith(run.journal.answer)) run.journal.restartAnswer();
    context.write(answer.slice(run.journal.answer.length));
    const { text } = contentOf(questionKey(task) ? [] : task.status?.message?.parts);
    if (text && text !== said) context.think((said = text));
  };
}

function resultOf(frame: Frame, task: A2A.Task): unknown {
  const state = ENDED.get(task.status?.state);
  const closing = contentOf(task.status?.message?.parts);
  if (state === "completed") {
    const result = frame.run.agent.returns && resultArtifact(task);
    const reply = { ...closing, text: answerOf(task) ?? closing.text };
    if (!result) return replyOf(frame, artifactsOf(task), reply);
    const rest = { ...result, parts: result.parts.filter(({ content }) => content?.$case !== "data") };
    const artifacts = task.artifacts
      .map((each) => (each === result ? rest : each))
      .filter(({ parts }) => parts.length > 0);
    return replyOf(frame, artifactsOf({ ...task, artifacts }), { ...reply, data: contentOf(result.parts).data });
  }
  attach(frame, artifactsOf(task));
  const message = closing.text || `The task of the remote agent ${frame.run.agent.name} ended as ${state}`;
  throw new TaskError(message, state === "rejected" ? { state } : { code: `remote_${state}` });
}

/** What the agent's function returns: the text, or with `returns` the data, which some agents write as their text. */
function replyOf(frame: Frame, artifacts: Artifact[], reply: Message): unknown {
  const { agent, journal } = frame.run;
  attach(frame, [...artifacts, ...attachmentsOf(agent.returns ? { ...reply, data: undefined } : reply)]);
  if (!agent.returns) return reply.text;
  journal.completeAnswer(reply.text);
  return reply.data ?? jsonIn(reply.text);
}

function attach({ context }: Frame, artifacts: Artifact[]): void {
  for (const artifact of withUniqueNames(artifacts)) context.artifact(artifact);
}
