import { A2AError, RequestMalformedError, TaskNotFoundError, UnsupportedOperationError } from "@a2a-js/sdk/errors";
import type { Log } from "../../../shared/log.ts";
import { HttpError, publicError } from "../errors.ts";

/** UNAUTHENTICATED, PERMISSION_DENIED, RESOURCE_EXHAUSTED, INTERNAL and UNAVAILABLE. */
const GRPC_STATUS: Record<number, number | undefined> = { 401: 16, 403: 7, 429: 8, 500: 13, 503: 14 };

/** A failure that A2A has no error for, and leaves to the status of HTTP or gRPC. */
class TransportError extends A2AError {
  readonly http: HttpError;
  // The SDK's gRPC binding reads these two, and would otherwise answer UNKNOWN.
  readonly transport = "grpc";
  readonly status: number;

  constructor(http: HttpError, grpcStatus: number) {
    super(http.message);
    this.http = http;
    this.status = grpcStatus;
  }
}

/** The status and headers that an error must have over HTTP, unless the binding's own will do. */
export function httpErrorOf(error: A2AError): HttpError | undefined {
  const http = "http" in error ? error.http : undefined;
  return http instanceof HttpError && http.status !== 500 ? http : undefined;
}

/** The SDK would send any error's text to the client, so every error passes through here. */
export function toA2aError(error: unknown, log: Log): A2AError {
  if (error instanceof A2AError) return error;
  const http = publicError(error, log);
  const { status, message } = http;
  const grpcStatus = GRPC_STATUS[status];
  if (grpcStatus !== undefined) return new TransportError(http, grpcStatus);
  if (status === 404) return new TaskNotFoundError(message);
  return status === 409 ? new UnsupportedOperationError(message) : new RequestMalformedError(message);
}
