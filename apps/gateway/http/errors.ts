import type { Context } from "hono";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import { isDatabaseOutage } from "../../../shared/db/postgres.ts";
import { Refusal, type RefusalCode } from "../../../shared/tasks/refusal.ts";
import type { Log } from "../../../shared/telemetry/log.ts";

/** A failure as the caller may see it. */
export class HttpError extends Error {
  override readonly name = "HttpError";
  readonly status: ContentfulStatusCode;
  readonly code: string;
  readonly headers: Record<string, string>;

  constructor(status: ContentfulStatusCode, code: string, message: string, headers: Record<string, string> = {}) {
    super(message);
    this.status = status;
    this.code = code;
    this.headers = status === 503 ? RETRY_SOON : headers;
  }
}

const RETRY_SOON = { "Retry-After": "2" };

export function forbidden(message: string): HttpError {
  return new HttpError(403, "forbidden", message);
}

export function tooMany(code: string, limit: string, retryAfterSeconds: number): HttpError {
  const message = `${limit}: try again in ${retryAfterSeconds} s`;
  return new HttpError(429, code, message, { "Retry-After": String(retryAfterSeconds) });
}

const STATUS: Record<RefusalCode, ContentfulStatusCode> = {
  invalid_request: 400,
  not_found: 404,
  task_ended: 409,
  no_open_question: 409,
  not_retryable: 409,
  already_decided: 409,
  idempotency_conflict: 409,
  context_busy: 409,
  context_full: 409,
};

/** The text of an unexpected error goes to the log, and never to the caller. */
export function publicError(error: unknown, log: Log): HttpError {
  if (error instanceof HttpError) return error;
  if (error instanceof Refusal) return new HttpError(STATUS[error.code], error.code, error.message);
  if (isDatabaseOutage(error)) return new HttpError(503, "unavailable", "The database is unavailable: try again soon");
  log.error({ err: error }, "a request failed");
  return new HttpError(500, "internal", "The gateway failed; its log has the cause");
}

export function errorReply(c: Context, { status, code, message, headers }: HttpError): Response {
  return c.json({ error: { code, message } }, status, headers);
}
