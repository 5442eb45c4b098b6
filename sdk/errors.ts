/** A tool's own failure. `ctx.call` throws it, and a model is shown its message. */
export class ToolError extends Error {
  override readonly name = "ToolError";
  /** `tool_error`, `invalid_arguments`, `timeout`, `rejected` (by a person), or a code that the tool chose. */
  readonly code: string;

  constructor(message: string, options: ErrorOptions & { code?: string } = {}) {
    super(message, options);
    this.code = options.code ?? "tool_error";
  }
}

/** Ends a task at once, where any other error is tried again until the agent's attempts are used up. */
export class TaskError extends Error {
  override readonly name = "TaskError";
  readonly code: string;
  readonly state: "failed" | "rejected";

  constructor(message: string, options: ErrorOptions & { code?: string; state?: "failed" | "rejected" } = {}) {
    super(message, options);
    this.state = options.state ?? "failed";
    this.code = options.code ?? (this.state === "rejected" ? "rejected" : "agent_error");
  }
}
