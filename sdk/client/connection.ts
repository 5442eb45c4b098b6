import { ErrorReply } from "./schemas.ts";

export interface ClientOptions {
  /** The gateway's address, such as `http://127.0.0.1:8000`. */
  url: string;
  apiKey?: string;
  fetch?: typeof fetch;
}

/**
 * The gateway refused a request, or could not be reached.
 *
 * @example
 * try {
 *   await fleet.get(task.id);
 * } catch (error) {
 *   if (!(error instanceof GatewayError) || error.status !== 404) throw error;
 *   console.log("The task has been erased");
 * }
 */
export class GatewayError extends Error {
  override readonly name = "GatewayError";
  /** The API's error code, or `unreachable`. */
  readonly code: string;
  /** Null when there was no reply. */
  readonly status: number | null;

  constructor(code: string, message: string, status: number | null, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
    this.status = status;
  }
}

export interface Call {
  /** Makes it a POST. */
  body?: object;
  method?: "PUT" | "DELETE";
  query?: Record<string, string | number | boolean | undefined>;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

/** Resolves with a successful reply, and throws `GatewayError` for anything else. */
export async function send(options: ClientOptions, path: string, call: Call = {}): Promise<Response> {
  const { url, apiKey, fetch = globalThis.fetch } = options;
  const { body, query = {}, signal } = call;
  const search = new URLSearchParams(
    Object.entries(query).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]])),
  ).toString();
  const headers = new Headers(call.headers);
  if (apiKey) headers.set("authorization", `Bearer ${apiKey}`);
  if (body) headers.set("content-type", "application/json");

  const response = await fetch(`${url.replace(/\/+$/, "")}/api${path}${search && `?${search}`}`, {
    method: call.method ?? (body ? "POST" : "GET"),
    body: body && JSON.stringify(body),
    headers,
    signal,
  }).catch((cause: unknown) => {
    signal?.throwIfAborted();
    throw unreachable(url, cause);
  });
  if (response.ok) return response;

  const { status } = response;
  const error = ErrorReply.safeParse(await response.json().catch(() => null)).data?.error;
  if (error) throw new GatewayError(error.code, error.message, status);
  throw new GatewayError("unexpected_reply", `${url} answered with HTTP ${status}, and not as a gateway does`, status);
}

export function unreachable(url: string, cause: unknown): GatewayError {
  return new GatewayError("unreachable", `No gateway answers at ${url}`, null, { cause });
}
