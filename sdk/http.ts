import type { IncomingHttpHeaders } from "node:http";

export interface HttpRequest {
  url: string;
  method: string;
  headers: Record<string, string>;
  body?: string;
  /** Bounds the whole exchange, from the name's lookup to the last byte. */
  signal: AbortSignal;
  /** No more of the reply's body than this is read. */
  maxBytes: number;
}

export interface HttpReply {
  status: number;
  headers: IncomingHttpHeaders;
  body: Buffer;
  /** False if the body was longer than `maxBytes`, or broke off. */
  whole: boolean;
}

/**
 * For URLs that somebody else chose. It connects only to public addresses and to `TASKFLEET_ALLOW_HOSTS`.
 * A redirect is a reply like any other: to follow it, send another request.
 */
export interface Http {
  send(request: HttpRequest): Promise<HttpReply>;
}
