import type * as A2A from "@a2a-js/sdk";
import { Role, TaskState as A2AState } from "@a2a-js/sdk";
import type { Artifact, Failure, Message, TaskState, Turn } from "../../sdk/client/schemas.ts";
import { promptOf, type Asked, type StoredTask, type TaskRef } from "../tasks/index.ts";
import { artifactParts, toParts } from "./parts.ts";

// The fleet's tasks, as A2A shows them.

export const A2A_STATES: Record<TaskState, A2AState> = {
  submitted: A2AState.TASK_STATE_SUBMITTED,
  working: A2AState.TASK_STATE_WORKING,
  "input-required": A2AState.TASK_STATE_INPUT_REQUIRED,
  completed: A2AState.TASK_STATE_COMPLETED,
  failed: A2AState.TASK_STATE_FAILED,
  canceled: A2AState.TASK_STATE_CANCELED,
  rejected: A2AState.TASK_STATE_REJECTED,
};

export interface Standing {
  state: TaskState;
  /** The question or approval that is shown. */
  asked?: Asked;
  error?: Failure | null;
  at?: string;
}

export function toStatus(task: TaskRef, { state, asked, error, at }: Standing): A2A.TaskStatus {
  const explained = error && (state === "failed" || state === "rejected");
  const ending = explained ? errorMessage(task, error) : undefined;
  return { state: A2A_STATES[state], message: asked ? askingMessage(task, asked) : ending, timestamp: at };
}

function askingMessage(task: TaskRef, asked: Asked): A2A.Message {
  const { text, data } = promptOf(asked);
  const details = asked.kind === "approval" ? { approvalId: asked.id, ...asked.request } : data;
  return message(task, asked.id, Role.ROLE_AGENT, toParts({ text, data: details }));
}

function errorMessage(task: TaskRef, { code, message: text }: Failure): A2A.Message {
  return { ...message(task, `${task.id}-end`, Role.ROLE_AGENT, toParts({ text })), metadata: { code } };
}

export function answerArtifact(text: string): A2A.Artifact {
  return artifact("answer", "answer", toParts({ text }));
}

export const DATA_ARTIFACT = "data";

/** The result of an agent with `returns`. There is none for null, which A2A's parts cannot hold. */
export function dataArtifacts(data: unknown): A2A.Artifact[] {
  return data == null ? [] : [artifact(DATA_ARTIFACT, DATA_ARTIFACT, toParts({ data }))];
}

export function namedArtifact(named: Artifact): A2A.Artifact {
  return artifact(`artifact-${named.name}`, named.name, artifactParts(named), named.description);
}

export function toArtifacts(answer: string, artifacts: Artifact[], data?: unknown): A2A.Artifact[] {
  const others = [...dataArtifacts(data), ...artifacts.map(namedArtifact)];
  return answer === "" ? others : [answerArtifact(answer), ...others];
}

/** The request, and then each question and answer. The answer to the request is an artifact. */
export function toHistory(task: StoredTask, exchanges: Turn[], length = Infinity): A2A.Message[] {
  const turns: (Message & Pick<Turn, "role">)[] = [{ ...task.input, role: "user" }, ...exchanges];
  return turns
    .map((turn, index) => {
      const role = turn.role === "user" ? Role.ROLE_USER : Role.ROLE_AGENT;
      return message(task, turn.messageId ?? `${task.id}-${index}`, role, toParts(turn));
    })
    .slice(Math.max(0, turns.length - length));
}

export function toTask(task: StoredTask, shown: Pick<A2A.Task, "status" | "artifacts" | "history">): A2A.Task {
  const { id, contextId, metadata } = task;
  return { id, contextId, ...shown, metadata: Object.keys(metadata).length > 0 ? metadata : undefined };
}

/** The message that takes a completed task's place, if its agent gave one. */
export function directReply(task: StoredTask): A2A.Message | undefined {
  const reply = task.state === "completed" && task.artifacts.findLast(({ asMessage }) => asMessage);
  if (!reply) return undefined;
  // With a taskId, a client would send its next message to a task that has ended.
  return { ...message(task, `${task.id}-end`, Role.ROLE_AGENT, artifactParts(reply)), taskId: "" };
}

function message({ id: taskId, contextId }: TaskRef, messageId: string, role: Role, parts: A2A.Part[]): A2A.Message {
  return { messageId, contextId, taskId, role, parts, metadata: undefined, extensions: [], referenceTaskIds: [] };
}

function artifact(artifactId: string, name: string, parts: A2A.Part[], description = ""): A2A.Artifact {
  return { artifactId, name, description, parts, metadata: undefined, extensions: [] };
}
