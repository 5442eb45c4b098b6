import type { TaskEvent } from "../../../sdk/client/events.ts";
import { isSettled, type Artifact } from "../../../sdk/client/schemas.ts";
import { toDataJson, type StoredTask } from "../../../shared/tasks/index.ts";
import { maySeeEvent } from "../access/confine.ts";
import type { Services } from "../services.ts";
import { findTask } from "./find.ts";
import type { Followed } from "./send.ts";

/**
 * Yields those of the tree's events that the caller may see, until the task ends or asks, and returns the task as it is
 * then. It returns a task that is still running only if the caller has left or the gateway is stopping.
 */
export async function* eventsUntilSettled(
  services: Services,
  { caller, task, follower, after }: Followed,
): AsyncGenerator<TaskEvent[], StoredTask> {
  try {
    // A read of the task can be ahead of the follower. The events between are still given, but are no news of it.
    for (let given = after; !isSettled(task.state) || given < task.lastEvent;) {
      const events = await follower.next();
      if (events.length === 0) break;
      yield events.filter((event) => maySeeEvent(caller, task.id, event));
      given = events.at(-1)?.id ?? given;
      const news = events.filter(({ id, data }) => id > task.lastEvent && data.taskId === task.id);
      task = news.reduce(applyEvent, task);
      // Events do not tell all about a task that waits, and somebody may have answered it already.
      if (news.length > 0 && task.state === "input-required") task = await findTask(services, task, task.id);
    }
    return task;
  } finally {
    follower.close();
  }
}

export async function settle(services: Services, followed: Followed): Promise<StoredTask> {
  const events = eventsUntilSettled(services, { ...followed, after: followed.task.lastEvent });
  for (;;) {
    const step = await events.next();
    if (step.done) return step.value;
  }
}

/** After `done`, the result is what a read would give, so that a blocking send needs none. */
function applyEvent(task: StoredTask, { type, data }: TaskEvent): StoredTask {
  if (type === "artifact") return { ...task, artifacts: withArtifact(task.artifacts, data.artifact) };
  if (type === "status") return { ...task, state: data.state, waiting: null };
  if (type !== "done") return task;
  const { agent, state, text, usage, attempts, agentVersion, endedAt: updatedAt, error = null } = data;
  const ending = { agent, state, text, usage, attempts, agentVersion, updatedAt, error };
  return { ...task, ...ending, dataJson: toDataJson(data.data), waiting: null, shownWait: null, unserved: false };
}

/** A later artifact of the same name takes the earlier one's place. */
export function withArtifact(artifacts: Artifact[], artifact: Artifact): Artifact[] {
  const index = artifacts.findIndex(({ name }) => name === artifact.name);
  return index < 0 ? [...artifacts, artifact] : artifacts.with(index, artifact);
}
