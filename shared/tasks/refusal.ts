type RefusalCode =
  | "invalid_request"
  | "not_found"
  | "task_ended"
  | "no_open_question"
  | "not_retryable"
  | "already_decided"
  | "context_busy"
  | "context_full"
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
