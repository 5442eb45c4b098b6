import { ErrorReply } from "./schemas.ts";

export interface ClientOptions {
  /** The gateway's address, such as `http://127.0.0.1:8000`. */
  url: string;
  /**
   * A key or a token. A function is asked before each request, so a stream or a wait goes on after its token has ended.
   * If the gateway refuses what it gave, it is asked once more, and is told which token that was.
   */
  apiKey?: string | ((refused?: string) => string | Promise<string>);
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
  if (body) headers.set("content-type", "application/json");

  function attempt(credential: string | undefined): Promise<Response> {
    if (credential) headers.set("authorization", `Bearer ${credential}`);
    return fetch(`${url.replace(/\/+$/, "")}/api${path}${search && `?${search}`}`, {
      method: call.method ?? (body ? "POST" : "GET"),
      body: body && JSON.stringify(body),
      headers,
      signal,
    }).catch((cause: unknown) => {
      signal?.throwIfAborted();
      throw unreachable(url, cause);
    });
  }

  const credential = typeof apiKey === "function" ? await unlessAborted(apiKey(), signal) : apiKey;
  let response = await attempt(credential);
  // A refused request has changed nothing, so it is safe to send again.
  if (response.status === 401 && typeof apiKey === "function") {
    const fresh = await unlessAborted(apiKey(credential), signal);
    if (fresh !== credential) {
      await response.body?.cancel();
      response = await attempt(fresh);
    }
  }
  if (response.ok) return response;

  const { status } = response;
  const error = ErrorReply.safeParse(await response.json().catch(() => null)).data?.error;
  if (error) throw new GatewayError(error.code, error.message, status);
  throw new GatewayError("unexpected_reply", `${url} answered with HTTP ${status}, and not as a gateway does`, status);
}

/** Fetching a token may hang, and the caller's signal must still end the call. */
function unlessAborted<Value>(value: Value | Promise<Value>, signal: AbortSignal | undefined): Promise<Value> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal?.reason);
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    void Promise.resolve(value)
      .then(resolve, reject)
      .finally(() => signal?.removeEventListener("abort", abort));
  });
}

export function unreachable(url: string, cause: unknown): GatewayError {
  return new GatewayError("unreachable", `No gateway answers at ${url}`, null, { cause });
}
