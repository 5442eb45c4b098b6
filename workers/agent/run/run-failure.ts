import { ModelRefusalError } from "@langchain/core/errors";
import { z } from "zod";
import { TaskError, ToolError } from "../../../sdk/index.ts";
import { BLOCKING_ERRORS, CALL_LIMIT_ERROR } from "../../../shared/checkpoints/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import type { RunOutcome } from "../../../shared/tasks/index.ts";
import { Outage } from "../outage.ts";

const MAX_MESSAGE_LENGTH = 2_000;
/** Another attempt would meet the same refusal. */
const FINAL_TOOL_CODES = new Set(["rejected", "invalid_arguments", "not_allowed"]);

/** A field in JSON, so that it is still there when the error is replayed. */
const Judged = z.object({
  taskFailure: z.object({
    code: z.string(),
    message: z.string(),
    isOutage: z.boolean(),
    retryAfterMs: z.number().optional(),
  }),
});

/** Notes on a library's error what it amounts to, should it end the run. */
export function noteVerdict(error: object, verdict: Outage | TaskError): void {
  const { code, message } = verdict;
  const isOutage = verdict instanceof Outage;
  Reflect.set(error, "taskFailure", {
    code,
    message,
    isOutage,
    ...(isOutage && { retryAfterMs: verdict.retryAfterMs }),
  });
}

/** What becomes of a task whose run ended with this error. */
export function outcomeOfError(error: unknown): RunOutcome {
  const message = messageOf(error).slice(0, MAX_MESSAGE_LENGTH);
  // LangChain's middleware wraps what is thrown through it.
  for (const cause of causesOf(error)) {
    const outcome = knownOutcome(cause, message);
    if (outcome) return outcome;
  }
  if (isCallLimit(error)) return { type: "end", state: "failed", error: { code: "call_limit", message } };
  return { type: "error", error: { code: "agent_error", message } };
}

function isCallLimit(error: unknown): boolean {
  return error instanceof Error && CALL_LIMIT_ERROR.test(`${error.name}: ${error.message}`);
}

function knownOutcome(cause: Error, message: string): RunOutcome | undefined {
  if (BLOCKING_ERRORS.includes(cause.name))
    return { type: "end", state: "rejected", error: { code: "blocked", message } };
  if (cause instanceof Outage)
    return { type: "outage", error: { code: cause.code, message }, retryAfterMs: cause.retryAfterMs };
  if (cause instanceof TaskError) return { type: "end", state: cause.state, error: { code: cause.code, message } };
  if (cause instanceof ToolError) {
    const error = { code: cause.code, message };
    return FINAL_TOOL_CODES.has(cause.code) ? { type: "end", state: "failed", error } : { type: "error", error };
  }
  const verdict = Judged.safeParse(cause).data?.taskFailure;
  if (verdict) {
    const { isOutage, retryAfterMs, ...error } = verdict;
    return isOutage ? { type: "outage", error, retryAfterMs } : { type: "end", state: "failed", error };
  }
  if (!ModelRefusalError.isInstance(cause)) return undefined;
  return { type: "end", state: "failed", error: { code: "model_refused", message } };
}

/** An error and its causes. LangGraph gathers the errors of nodes that fail in one step, of which the first counts. */
export function causesOf(error: unknown, depth = 8): Error[] {
  if (!(error instanceof Error) || depth < 0) return [];
  const first: unknown = error instanceof AggregateError && Array.isArray(error.errors) ? error.errors[0] : undefined;
  return [error, ...causesOf(error.cause ?? first, depth - 1)];
}

export function databaseOutage(cause: unknown): Outage {
  return new Outage("The database is unavailable", { code: "database_unavailable", cause });
}
