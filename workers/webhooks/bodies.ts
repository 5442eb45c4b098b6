import type * as A2A from "@a2a-js/sdk";
import { V03PushNotificationSerializer } from "@a2a-js/sdk/compat/v0_3/server";
import { V1PushNotificationSerializer } from "@a2a-js/sdk/server";
import { isFinal, type Approval, type Artifact } from "../../sdk/client/schemas.ts";
import { answerArtifact, dataArtifacts, namedArtifact, snapshot } from "../../shared/a2a/index.ts";
import { publicApproval } from "../../shared/approvals/index.ts";
import type { Queryable } from "../../shared/db/index.ts";
import { unpack } from "../../shared/large-values/index.ts";
import {
  dataOf,
  publicTask,
  readApproval,
  readAsked,
  readOwnEvents,
  readTask,
  withoutFiles,
  type StoredTask,
} from "../../shared/tasks/index.ts";
import type { ClaimedDelivery, Target } from "../../shared/webhooks/index.ts";

// A body is made only of things that can no longer change, so it is the same in every attempt.

/** A little over 4 MiB in base64. Few receivers take more, and a post that one refuses holds up the task's later posts. */
const LONGEST_FILE = 5_600_000;

export interface Body {
  /** Of the task that it tells of, if there is one. */
  traceId?: string | undefined;
  contentType: string;
  body: string;
}

/** Undefined if what the delivery tells of has been deleted. */
export async function bodyOf(
  db: Queryable,
  delivery: ClaimedDelivery,
  format: Target["format"],
): Promise<Body | undefined> {
  const { type, taskId, approvalId } = delivery;
  const [then, approval] = await Promise.all([taskThen(db, delivery), approvalThen(db, delivery)]);
  if ((taskId && !then) || (approvalId && !approval)) return undefined;
  const traceId = then?.task.traceId;
  if (format === "fleet" || !then) {
    const event = { type, task: then ? publicTask(then.task) : null, approval };
    return { traceId, contentType: "application/json", body: JSON.stringify(event) };
  }

  const task = await snapshot(db, then.task, 0);
  if (format === "a2a-0.3") {
    return { traceId, ...new V03PushNotificationSerializer().serialize({ payload: { $case: "task", value: task } }) };
  }
  const named = type === "artifact" && then.newest ? namedArtifact(then.newest) : undefined;
  const [result] = type === "data" ? dataArtifacts(dataOf(then.task).data) : [];
  const artifact = type === "answer" ? answerArtifact(then.task.text ?? "") : (result ?? named);
  return { traceId, ...new V1PushNotificationSerializer().serialize(update(task, artifact)) };
}

function update({ id: taskId, contextId, status }: A2A.Task, artifact: A2A.Artifact | undefined): A2A.StreamResponse {
  const origin = { taskId, contextId, metadata: undefined };
  if (!artifact) return { payload: { $case: "statusUpdate", value: { ...origin, status } } };
  return { payload: { $case: "artifactUpdate", value: { ...origin, artifact, append: false, lastChunk: true } } };
}

/** The task as it was at the event, and the last artifact that it had made by then. */
async function taskThen(
  db: Queryable,
  { tenant, taskId, moment, type }: ClaimedDelivery,
): Promise<{ task: StoredTask; newest?: Artifact } | undefined> {
  const stored =
    taskId === null ? undefined : await readTask(db, tenant, taskId, (task) => withoutFiles(task, LONGEST_FILE));
  if (!stored) return undefined;
  const then = { ...stored, ...(await unpack(db, moment)) };
  const [asked] = await readAsked(db, then.waiting === "question" && then.shownWait ? [then.shownWait] : []);
  const task = { ...then, unserved: false, retriedAs: null, confirming: asked?.kind === "approval" ? asked : null };
  if (task.artifacts.length === 0 || (isFinal(task.state) && type !== "artifact")) return { task };

  const events = await readOwnEvents(db, task, ["artifact"], task.lastEvent);
  const whole = events.flatMap(({ type, data }) => (type === "artifact" ? data.artifact : []));
  const made = withoutFiles({ ...task, artifacts: whole }, LONGEST_FILE).artifacts;
  const artifacts = [...new Map(made.map((artifact) => [artifact.name, artifact])).values()];
  // An artifact may have been stored together with the task's end or question, which has a post of its own after this.
  const working = { state: "working" as const, text: null, error: null, shownWait: null };
  return { task: { ...task, ...(type === "artifact" && working), artifacts }, newest: made.at(-1) };
}

async function approvalThen(
  db: Queryable,
  { tenant, approvalId, type }: ClaimedDelivery,
): Promise<Approval | undefined> {
  const row = approvalId === null ? undefined : await readApproval(db, tenant, approvalId);
  const undecided = { state: "pending" as const, verdict: null, settledAt: null };
  const wasPending = type === "approval.requested" || type === "approval.reminder";
  return row && publicApproval({ ...row, ...(wasPending && undecided) });
}
