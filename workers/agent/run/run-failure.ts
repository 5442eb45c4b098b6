import { TaskError, ToolError } from "../../../sdk/index.ts";
import { CALL_LIMIT_ERROR } from "../../../shared/checkpoints/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import type { RunOutcome } from "../../../shared/tasks/index.ts";
import { Outage } from "../outage.ts";

const MAX_MESSAGE_LENGTH = 2_000;
/** Another attempt would meet the same refusal. */
const FINAL_TOOL_CODES = new Set(["rejected", "invalid_arguments", "not_allowed"]);

/** What becomes of a task whose run ended with this error. */
export function outcomeOfError(error: unknown): RunOutcome {
  const message = messageOf(error).slice(0, MAX_MESSAGE_LENGTH);
  // LangChain's middleware wraps what is thrown through it.
  const cause = knownCause(error);
  if (!cause && isCallLimit(error)) return { type: "end", state: "failed", error: { code: "call_limit", message } };
  if (!cause) return { type: "error", error: { code: "agent_error", message } };
  const failure = { code: cause.code, message };
  if (cause instanceof Outage) return { type: "outage", error: failure, retryAfterMs: cause.retryAfterMs };
  if (cause instanceof TaskError) return { type: "end", state: cause.state, error: failure };
  if (FINAL_TOOL_CODES.has(cause.code)) return { type: "end", state: "failed", error: failure };
  return { type: "error", error: failure };
}

function isCallLimit(error: unknown): boolean {
  return error instanceof Error && CALL_LIMIT_ERROR.test(`${error.name}: ${error.message}`);
}

function knownCause(error: unknown, depth = 0): Outage | TaskError | ToolError | undefined {
  if (error instanceof Outage || error instanceof TaskError || error instanceof ToolError) return error;
  return error instanceof Error && depth < 8 ? knownCause(error.cause, depth + 1) : undefined;
}

export function databaseOutage(cause: unknown): Outage {
  return new Outage("The database is unavailable", { code: "database_unavailable", cause });
}
