import type * as A2A from "@a2a-js/sdk";
import type { TaskEvent } from "../../../sdk/client/events.ts";
import { isFinal, type Artifact, type TaskState } from "../../../sdk/client/schemas.ts";
import {
  answerArtifact,
  dataArtifacts,
  exchangesOf,
  namedArtifact,
  toArtifacts,
  toHistory,
  toStatus,
  toTask,
} from "../../../shared/a2a/index.ts";
import type { Queryable } from "../../../shared/db/index.ts";
import { readAsked, readOwnEvents, type StoredTask } from "../../../shared/tasks/index.ts";
import type { Follower } from "../feed/follower.ts";
import { withArtifact } from "../tasks/settle.ts";
import type { Call } from "./call.ts";

/** A task at one point of its log. Being made from the log, it fits exactly with the events that follow. */
export interface View {
  position: number;
  state: TaskState;
  waitId?: string;
  /** The answer so far. */
  answer: string;
  artifacts: Artifact[];
}

export function firstView(): View {
  return { position: 1, state: "submitted", answer: "", artifacts: [] };
}

export async function viewAt(db: Queryable, task: StoredTask, position: number): Promise<View> {
  return {
    ...(await readOwnEvents(db, task, ["status", "token", "artifact"], position)).reduce(advance, firstView()),
    position,
  };
}

function advance(view: View, { type, data }: TaskEvent): View {
  if (type === "token") return { ...view, answer: view.answer.slice(0, data.offset) + data.text };
  if (type === "artifact") return { ...view, artifacts: withArtifact(view.artifacts, data.artifact) };
  if (type === "status") return { ...view, state: data.state, waitId: data.questionId ?? data.approvalId };
  return type === "done" ? { ...view, state: data.state, waitId: undefined } : view;
}

export interface StreamPlan {
  task: StoredTask;
  view: View;
  follower: Follower;
  /** A send's stream ends at a question; a subscription stays open. */
  endsAtQuestion: boolean;
  historyLength?: number;
}

/** The task as of the view, and then its updates. */
export async function* streamTask(
  db: Queryable,
  call: Call,
  { task, view, follower, endsAtQuestion, historyLength }: StreamPlan,
): AsyncGenerator<A2A.StreamResponse, void, undefined> {
  try {
    const history = toHistory(task, await exchangesOf(db, [task], historyLength), historyLength);
    const shown = {
      status: await statusOf(db, task, view),
      artifacts: toArtifacts(view.answer, view.artifacts),
      history,
    };
    call.eventId = view.position;
    yield { payload: { $case: "task", value: toTask(task, shown) } };

    for (let events = await follower.next(); events.length > 0; events = await follower.next()) {
      for (const event of events) {
        if (event.data.taskId !== task.id || event.id <= view.position) continue;
        const before = view;
        view = advance(before, event);
        const updates = await updatesFor(db, task, event, before, view);
        for (const update of updates) {
          call.eventId = update === updates.at(-1) ? event.id : undefined;
          yield update;
        }
        if (isFinal(view.state) || (endsAtQuestion && view.state === "input-required")) return;
      }
    }
  } finally {
    follower.close();
  }
}

async function updatesFor(
  db: Queryable,
  task: StoredTask,
  { type, data }: TaskEvent,
  before: View,
  after: View,
): Promise<A2A.StreamResponse[]> {
  if (type === "token") {
    const append = data.offset > 0 && data.offset === before.answer.length;
    return [artifactUpdate(task, answerArtifact(append ? data.text : after.answer), { append, lastChunk: false })];
  }
  if (type === "artifact")
    return [artifactUpdate(task, namedArtifact(data.artifact), { append: false, lastChunk: true })];
  if (type === "done") {
    const status = statusUpdate(task, toStatus(task, { state: data.state, error: data.error, at: data.endedAt }));
    if (data.state !== "completed") return [status];
    const result = dataArtifacts(data.data).map((each) =>
      artifactUpdate(task, each, { append: false, lastChunk: true }),
    );
    return [...lastChunk(task, before.answer, data.text ?? ""), ...result, status];
  }
  const changed = after.state !== before.state || after.waitId !== before.waitId;
  return changed ? [statusUpdate(task, await statusOf(db, task, after))] : [];
}

/** Makes the chunks add up to the final answer, which need not be what was streamed. */
function lastChunk(task: StoredTask, streamed: string, answer: string): A2A.StreamResponse[] {
  if (streamed === "" && answer === "") return [];
  const append = streamed !== "" && answer.startsWith(streamed);
  return [
    artifactUpdate(task, answerArtifact(answer.slice(append ? streamed.length : 0)), { append, lastChunk: true }),
  ];
}

async function statusOf(db: Queryable, task: StoredTask, { state, waitId }: View): Promise<A2A.TaskStatus> {
  const [asked] = await readAsked(db, waitId ? [waitId] : []);
  return toStatus(task, { state, asked });
}

function statusUpdate({ id: taskId, contextId }: StoredTask, status: A2A.TaskStatus): A2A.StreamResponse {
  return { payload: { $case: "statusUpdate", value: { taskId, contextId, status, metadata: undefined } } };
}

function artifactUpdate(
  { id: taskId, contextId }: StoredTask,
  artifact: A2A.Artifact,
  chunk: { append: boolean; lastChunk: boolean },
): A2A.StreamResponse {
  return {
    payload: { $case: "artifactUpdate", value: { taskId, contextId, artifact, ...chunk, metadata: undefined } },
  };
}
