import type { TaskEvent } from "../../../sdk/client/events.ts";
import type { NewTask } from "../../../sdk/client/requests.ts";
import type { Caller } from "../../../shared/keys/index.ts";
import { forbidden } from "../errors.ts";

// What a browser token changes about a request and its events. What it can find is settled in `tasks/find.ts`.

/** Naming what is allowed keeps a field that is added later closed. */
const BROWSER_FIELDS = new Set(["text", "data", "files", "wait", "agent", "contextId", "metadata"]);

/** A token's task goes to its conversation, with its metadata in place of any that the page sent. */
export function confineRequest({ conversation }: Caller, request: NewTask): NewTask {
  if (!conversation) return request;
  const closed = Object.keys(request).find((field) => !BROWSER_FIELDS.has(field));
  if (closed) throw forbidden(`A browser token cannot set "${closed}"`);
  const { contextId, metadata } = conversation;
  if ((request.contextId ?? contextId) !== contextId) throw forbidden("This token is for another conversation");
  return { ...request, contextId, metadata };
}

/** A visitor must not be able to take, or probe for, the idempotency keys of the tenant's other callers. */
export function confineIdempotencyKey({ conversation }: Caller, key: string | undefined): string | undefined {
  return conversation && key !== undefined ? `browser\n${conversation.contextId}\n${key}` : key;
}

const SHOWN = new Set<TaskEvent["type"]>(["status", "token", "artifact", "done"]);

/** A browser sees what the task says to it, and nothing of how that came about, its descendants' events included. */
export function maySeeEvent({ conversation }: Caller, taskId: string, { type, data }: TaskEvent): boolean {
  return !conversation || (data.taskId === taskId && SHOWN.has(type));
}
