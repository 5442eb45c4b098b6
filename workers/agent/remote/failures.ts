import { A2A_ERROR_CODE, A2AError, isJsonRpcError, TaskNotFoundError } from "@a2a-js/sdk/errors";
import { TaskError } from "../../../sdk/index.ts";
import type { RemoteAgent } from "../../../sdk/remote-agent.ts";
import { messageOf } from "../../../shared/errors.ts";
import { Outage } from "../outage.ts";
import { unavailable } from "./peer.ts";

/** Whether the agent understood a request and said no, so that it would say no again. */
export function isRefusal(error: unknown): error is A2AError {
  return error instanceof A2AError && !(isJsonRpcError(error) && error.envelopeCode === A2A_ERROR_CODE.INTERNAL_ERROR);
}

/** What a failed request means for the task: an outage, its end, or an error that uses an attempt. */
export function failureOf(agent: RemoteAgent, cause: unknown): Error {
  if (cause instanceof Outage || cause instanceof TaskError) return cause;
  // A reply that was cut off, or was too slow, after its headers.
  if (cause instanceof DOMException || (cause instanceof TypeError && cause.cause)) return unavailable(agent, cause);
  const subject = `The remote agent ${agent.name}`;
  if (cause instanceof TaskNotFoundError) {
    return new TaskError(`${subject} no longer knows the task that it began`, { code: "remote_task_lost" });
  }
  if (isRefusal(cause)) return new TaskError(`${subject} refused: ${cause.message}`, { code: "remote_refused" });
  return new Error(`${subject} failed: ${messageOf(cause)}`, { cause });
}
