import { z } from "zod";
import { eventData, type TaskEvent } from "../../../sdk/client/events.ts";
import type { Caller } from "../../../shared/keys/index.ts";
import { readLogExtent } from "../../../shared/tasks/index.ts";
import { allow } from "../access/allow.ts";
import { maySeeEvent } from "../access/confine.ts";
import { EventNumber, framed, parseLastEventId } from "../http/event-streams.ts";
import { untilClosed } from "../http/request.ts";
import type { Services } from "../services.ts";
import { findTaskRow } from "../tasks/find.ts";
import { checkResumePoint, taskEvents } from "../tasks/task-events.ts";
import { errors, idParam, type Api } from "./describe-route.ts";

const EventData = z.union(Object.entries(eventData).map(([type, data]) => data.meta({ title: type })));

export function addEventRoute(api: Api, services: Services): void {
  api.openapi(
    {
      method: "get",
      path: "/api/tasks/{id}/events",
      tags: ["Tasks"],
      summary: "Follow a task and its descendants",
      description: "Server-sent events from the start, or from `Last-Event-ID`. The stream ends after `done`.",
      middleware: allow("tasks", "browser", "user"),
      request: {
        params: idParam,
        query: z.object({
          after: EventNumber.optional().meta({ description: "As `Last-Event-ID`, which wins." }),
          token: z.string().optional().meta({ description: "A browser token, since `EventSource` sends no header." }),
        }),
      },
      responses: {
        200: { description: "Each event's `data`", content: { "text/event-stream": { schema: EventData } } },
        204: { description: "The client already has `done`. This stops an `EventSource` from reconnecting." },
        ...errors,
      },
    },
    async (c) => {
      const after = parseLastEventId(c.req.header("last-event-id")) ?? c.req.valid("query").after ?? 0;
      const task = await findTaskRow(services, c.var.caller, c.req.valid("param").id);
      const extent = await readLogExtent(services.db, task);
      if (extent.end !== null && after >= extent.end) return c.body(null, 204);
      checkResumePoint(after, extent);
      const follower = services.feed.follow(task.rootId, after, untilClosed(c));
      follower.learnOf(extent.last);
      return services.streams.open(c, shownFrames(taskEvents(follower, task.id, extent), c.var.caller, task.id));
    },
  );
}

async function* shownFrames(
  batches: AsyncIterable<TaskEvent[]>,
  caller: Caller,
  taskId: string,
): AsyncGenerator<string, void> {
  const isShown = (event: TaskEvent): boolean => maySeeEvent(caller, taskId, event);
  for await (const events of batches) {
    yield* framed(...events.filter(isShown).map(({ id, type, data }) => ({ id, event: type, data })));
  }
}
