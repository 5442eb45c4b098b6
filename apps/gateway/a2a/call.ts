import type { A2AError } from "@a2a-js/sdk/errors";
import { ServerCallContext } from "@a2a-js/sdk/server";
import type { AgentInfo } from "../../../sdk/client/schemas.ts";
import type { Caller } from "../../../shared/keys/index.ts";
import type { StoredTask } from "../../../shared/tasks/index.ts";
import type { Services } from "../services.ts";
import { findTask, noSuchTask } from "../tasks/find.ts";

export interface CallFacts {
  caller: Caller;
  /** The agent that the request is addressed to. */
  agent: AgentInfo;
  /** The gateway's address as the client knows it. */
  baseUrl: string;
  version: string;
  /** For a reply that stays open. It aborts when the client leaves, and throws if the caller has too many. */
  untilClosed(): AbortSignal;
  lastEventId?: string;
  traceparent?: string;
  /** For a binding that would buffer a stream without limit: resolves when the client has room for more. */
  drained?(): Promise<void>;
}

/** One A2A request, on any binding. It also carries back what the SDK's transports have no room for. */
export class Call extends ServerCallContext {
  readonly facts: CallFacts;
  /** The point in the log that a client has reached once it has the stream's latest item, if that is one. */
  eventId: number | undefined;
  /** What the handler threw, as opposed to the SDK's codecs. */
  failure: A2AError | undefined;

  constructor(facts: CallFacts) {
    super({ requestedVersion: facts.version });
    this.facts = facts;
  }
}

/** Patch digits do not count, and a request that names no version is a 0.3 request. */
export function protocolVersion(given: string | undefined): string {
  return given?.trim().replace(/^(\d+\.\d+)\.\d+$/, "$1") || "0.3";
}

/** An agent shows the tasks that were sent to it, and those that it has been handed. */
export async function findAgentTask(services: Services, { facts }: Call, id: string): Promise<StoredTask> {
  const task = await findTask(services, facts.caller, id);
  if (task.entryAgent !== facts.agent.name && task.agent !== facts.agent.name) throw noSuchTask(id);
  return task;
}
