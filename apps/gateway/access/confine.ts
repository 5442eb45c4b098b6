import type { TaskEvent } from "../../../sdk/client/events.ts";
import type { Registry } from "../../../shared/agents/index.ts";
import { actorOf, isConfined, userOf, type Caller } from "../../../shared/keys/index.ts";
import type { Submission } from "../../../shared/tasks/index.ts";
import { forbidden, type HttpError } from "../errors.ts";

// Browser tokens and users are confined: they speak for one person from outside, and not for the tenant. This is what
// that changes about a request and its events. What they can find is settled in `tasks/find.ts`.

/** A user is like a key whose list of agents is those that have `forUsers` at this moment. */
export async function confineAgents(registry: Registry, caller: Caller): Promise<Caller> {
  if (userOf(caller) === undefined) return caller;
  const agents = (await registry.agents()).filter(({ forUsers }) => forUsers);
  return { ...caller, agents: agents.map(({ name }) => name) };
}

/** What a binding asks to have submitted. Who sends it is never the binding's to say. */
export type TaskRequest = Omit<Submission, "tenant" | "sentBy" | "user">;

/** Naming what is allowed keeps a field that is added later closed. */
const OPEN_FIELDS = new Set(["agent", "input", "contextId", "metadata", "idempotencyKey", "traceId", "parentSpanId"]);

/** A confined caller's task has the metadata of their token, in place of any that they sent. */
export function submissionBy(caller: Caller, request: TaskRequest): Submission {
  const { tenant, conversation, person } = caller;
  const sender = { tenant, sentBy: actorOf(caller), idempotencyKey: ownKey(caller, request.idempotencyKey) };
  if (!isConfined(caller)) return { ...request, ...sender };

  const [closed] = Object.entries(request).find(([field, value]) => value != null && !OPEN_FIELDS.has(field)) ?? [];
  if (closed) throw cannot(caller, `set "${closed}"`);
  if (!conversation) return { ...request, ...sender, metadata: person?.metadata ?? {}, user: userOf(caller) };
  const { contextId, metadata } = conversation;
  if ((request.contextId ?? contextId) !== contextId) throw forbidden("This token is for another conversation");
  return { ...request, ...sender, contextId, metadata };
}

/**
 * A visitor or a person must not be able to take, or probe for, the idempotency keys of the tenant's other callers. A
 * key that a caller gives has no line break, so it cannot pass for one of these.
 */
function ownKey({ conversation, person }: Caller, key: string | undefined): string | undefined {
  if (key === undefined) return undefined;
  if (conversation) return `browser\n${conversation.contextId}\n${key}`;
  return person ? `person\n${JSON.stringify(person.id)}\n${key}` : key;
}

/** For what a key may do on a route that a confined caller may call too. */
export function refuseConfined(caller: Caller, action: string): void {
  if (isConfined(caller)) throw cannot(caller, action);
}

function cannot({ conversation }: Caller, action: string): HttpError {
  return forbidden(`${conversation ? "A browser token" : "A user"} cannot ${action}`);
}

const SHOWN = new Set<TaskEvent["type"]>(["status", "token", "artifact", "done"]);

/** A confined caller sees what the task says to them, and nothing of how that came about, its descendants included. */
export function maySeeEvent(caller: Caller, taskId: string, { type, data }: TaskEvent): boolean {
  return !isConfined(caller) || (data.taskId === taskId && SHOWN.has(type));
}
