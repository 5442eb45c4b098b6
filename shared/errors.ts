import type { z } from "zod";

export function messageOf(error: unknown): string {
  // A failed connection to a name with several addresses is an AggregateError with no message of its own.
  if (error instanceof AggregateError && !error.message) return messageOf(error.errors[0]);
  return error instanceof Error ? error.message : String(error);
}

/** A failed parse in one line: `amount: Invalid input: expected number, received string`. */
export function describeIssues({ issues }: z.ZodError): string {
  return issues.map(({ path, message }) => (path.length > 0 ? `${path.join(".")}: ${message}` : message)).join("; ");
}

/** `fetch` says only "fetch failed", and keeps the reason further down. */
export function rootCause(error: unknown): unknown {
  return error instanceof Error && error.cause instanceof Error ? rootCause(error.cause) : error;
}

const MAX_CAUSE_LENGTH = 2_000;

/** Whatever was thrown, in words. It adds the root cause, and never throws. */
export function causeOf(error: unknown): string {
  try {
    const [message, reason] = [messageOf(error), messageOf(rootCause(error))];
    return (message.includes(reason) ? message : `${message} (${reason})`).slice(0, MAX_CAUSE_LENGTH);
  } catch {
    return "something that has no text was thrown";
  }
}

/** The codes of a request that reached no server, and so can have had no effect. */
export const NEVER_CONNECTED = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|EHOSTUNREACH|ENETUNREACH|UND_ERR_CONNECT_TIMEOUT)$/;

/** A mistake in the settings, the config or the machine. Its message is one line that names the fix. */
export class SetupError extends Error {
  override readonly name = "SetupError";
}

type RefusalCode =
  | "invalid_request"
  | "forbidden"
  | "too_large"
  | "not_found"
  | "task_ended"
  | "no_open_question"
  | "not_retryable"
  | "already_decided"
  | "context_busy"
  | "context_full"
  | "context_taken"
  | "schedule_exists"
  | "schedule_in_config"
  | "schedule_busy"
  | "too_many_schedules"
  | "too_many_signals"
  | "idempotency_conflict";

/** A request that the fleet will not carry out. Nothing was changed, and the message is fit for the caller. */
export class Refusal extends Error {
  override readonly name = "Refusal";
  readonly code: RefusalCode;

  constructor(code: RefusalCode, message: string) {
    super(message);
    this.code = code;
  }
}

/** The run's lease no longer stands: its task has ended, or has been given to another worker. */
export class LeaseLost extends Error {
  override readonly name = "LeaseLost";

  constructor(taskId: string) {
    super(`The lease on task ${taskId} no longer stands`);
  }
}
