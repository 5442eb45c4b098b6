import type { Context } from "hono";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import { isDatabaseOutage } from "../../shared/db/index.ts";
import { Refusal } from "../../shared/errors.ts";
import { CredentialError } from "../../shared/keys/index.ts";
import type { Log } from "../../shared/log.ts";

/** Every code that a caller can get, with its status. */
export const ERROR_STATUS = {
  invalid_json: 400,
  invalid_request: 400,
  unauthorized: 401,
  forbidden: 403,
  not_found: 404,
  task_ended: 409,
  no_open_question: 409,
  not_retryable: 409,
  already_decided: 409,
  idempotency_conflict: 409,
  context_busy: 409,
  context_full: 409,
  context_taken: 409,
  several_approvals: 409,
  schedule_exists: 409,
  schedule_in_config: 409,
  schedule_busy: 409,
  too_many_schedules: 409,
  too_large: 413,
  rate_limited: 429,
  queue_full: 429,
  too_many_streams: 429,
  too_many_signals: 429,
  internal: 500,
  unavailable: 503,
} as const;
type ErrorCode = keyof typeof ERROR_STATUS;

const RETRY_AFTER: Partial<Record<ErrorCode, string>> = { unavailable: "2", too_many_signals: "60" };

/** A failure as the caller may see it. */
export class HttpError extends Error {
  override readonly name = "HttpError";
  readonly status: ContentfulStatusCode;
  readonly code: ErrorCode;
  readonly headers: Record<string, string>;

  constructor(code: ErrorCode, message: string, headers: Record<string, string> = {}) {
    super(message);
    this.status = ERROR_STATUS[code];
    this.code = code;
    const seconds = RETRY_AFTER[code];
    this.headers = seconds ? { "Retry-After": seconds } : headers;
  }
}

export function forbidden(message: string): HttpError {
  return new HttpError("forbidden", message);
}

export function tooMany(code: ErrorCode, limit: string, retryAfterSeconds: number): HttpError {
  const message = `${limit}: try again in ${retryAfterSeconds} s`;
  return new HttpError(code, message, { "Retry-After": String(retryAfterSeconds) });
}

/** The text of an unexpected error goes to the log, and never to the caller. */
export function publicError(error: unknown, log: Log): HttpError {
  if (error instanceof HttpError) return error;
  if (error instanceof CredentialError) {
    return new HttpError(error.code, error.message, { "WWW-Authenticate": 'Bearer error="invalid_token"' });
  }
  if (error instanceof Refusal) return new HttpError(error.code, error.message);
  if (isDatabaseOutage(error)) return new HttpError("unavailable", "The database is unavailable: try again soon");
  log.error({ err: error }, "a request failed");
  return new HttpError("internal", "The gateway failed; its log has the cause");
}

export function errorReply(c: Context, { status, code, message, headers }: HttpError): Response {
  return c.json({ error: { code, message } }, status, headers);
}
