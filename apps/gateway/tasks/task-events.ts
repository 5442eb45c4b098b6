import type { TaskEvent } from "../../../sdk/client/events.ts";
import { Refusal } from "../../../shared/errors.ts";
import type { LogExtent } from "../../../shared/tasks/index.ts";
import type { Follower } from "../feed/follower.ts";

/** A stream that began past the end of the log would skip events that are still to come. */
export function checkResumePoint(after: number, { last }: LogExtent): void {
  if (after > last) throw new Refusal("invalid_request", `Cannot resume after event ${after}: the last is ${last}`);
}

/** The events of one task and of its descendants, up to its own end. A descendant's end becomes a `status`. */
export async function* taskEvents(
  follower: Follower,
  taskId: string,
  extent: LogExtent,
): AsyncGenerator<TaskEvent[], void> {
  const family = extent.family && new Set(extent.family);
  try {
    for (let events = await follower.next(); events.length > 0; events = await follower.next()) {
      const shown: TaskEvent[] = [];
      for (const event of events) {
        if (family && !family.has(event.data.taskId)) continue;
        if (event.type === "delegate") family?.add(event.data.childId);
        if (event.type === "done" && event.data.taskId === taskId) {
          yield [...shown, event];
          return;
        }
        shown.push(event.type === "done" ? asStatus(event) : event);
      }
      if (shown.length > 0) yield shown;
    }
  } finally {
    follower.close();
  }
}

function asStatus({ id, data }: Extract<TaskEvent, { type: "done" }>): TaskEvent {
  const { taskId, agent, state, text, error } = data;
  return { id, type: "status", data: { taskId, agent, state, text: text ?? undefined, data: data.data, error } };
}
