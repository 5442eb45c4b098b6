import type { Message } from "./client/schemas.ts";

interface ToolErrorOptions extends ErrorOptions {
  code?: string;
  retry?: boolean | { afterMs: number };
  correction?: Message;
}

/**
 * A tool's own failure, which says that the call did not take effect. `ctx.call` throws it, and a model is shown its
 * message. With `retry` neither happens: the task waits, and the call is made again until the task's deadline.
 *
 * @example
 * if (reply.status === 402) throw new ToolError("The card was declined", { code: "declined" });
 * if (reply.status === 429) throw new ToolError("The bank is busy", { retry: { afterMs: 30_000 } });
 */
export class ToolError extends Error {
  override readonly name = "ToolError";
  /** `tool_error`, `invalid_arguments`, `timeout`, `rejected` (by a person), or a code that the tool chose. */
  readonly code: string;
  /** Nothing happened, and the call may work later, though not before `afterMs`. */
  readonly retry: boolean | { afterMs: number };
  /**
   * What the caller said instead of confirming the call. The tool may then be called again, under the same key.
   *
   * @example
   * await ctx.call(refund, { orderId: 7, cents: 6000 }).catch((error: unknown) => {
   *   if (!(error instanceof ToolError) || !error.correction) throw error;
   *   return ctx.call(refund, { orderId: 7, cents: Number(error.correction.text) });
   * });
   */
  declare readonly correction?: Message;

  constructor(message: string, options: ToolErrorOptions = {}) {
    super(message, options);
    this.retry = options.retry ?? false;
    this.code = options.code ?? "tool_error";
    if (options.correction) this.correction = options.correction;
  }
}

/**
 * Ends a task at once, where any other error is tried again until the agent's attempts are used up.
 *
 * @example
 * if (!ctx.metadata.customerId) throw new TaskError("Sign in first", { state: "rejected", code: "not_signed_in" });
 */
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
