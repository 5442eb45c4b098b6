import { A2AError, RequestMalformedError, TaskNotFoundError, UnsupportedOperationError } from "@a2a-js/sdk/errors";
import type { Log } from "../../../shared/telemetry/log.ts";
import { publicError } from "../http/errors.ts";

const GRPC_INTERNAL = 13;
const GRPC_UNAVAILABLE = 14;

/** A failure that is not the request's fault. */
export class ServerError extends A2AError {
  readonly isOutage: boolean;
  // The SDK's gRPC binding reads these two, and would otherwise answer UNKNOWN.
  readonly transport = "grpc";
  readonly status: number;

  constructor(message: string, isOutage: boolean) {
    super(message);
    this.isOutage = isOutage;
    this.status = isOutage ? GRPC_UNAVAILABLE : GRPC_INTERNAL;
  }
}

export function isOutage(error: A2AError): boolean {
  return "isOutage" in error && error.isOutage === true;
}

/** The SDK would send any error's text to the client, so every error passes through here. */
export function toA2aError(error: unknown, log: Log): A2AError {
  if (error instanceof A2AError) return error;
  const { status, message } = publicError(error, log);
  if (status >= 500) return new ServerError(message, status === 503);
  if (status === 404) return new TaskNotFoundError(message);
  return status === 409 ? new UnsupportedOperationError(message) : new RequestMalformedError(message);
}
