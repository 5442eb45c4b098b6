import type { MiddlewareHandler } from "hono";

const LOOPBACK_NAME = /^(localhost|.+\.localhost|127(\.\d{1,3}){3}|\[::1\])$/;

/**
 * Keeps web pages away from a server that has no keys. A page can send a request to loopback from its own origin, or
 * under its own host name by DNS rebinding; other clients send no Origin.
 */
export function loopbackGuard(allowed: { publicUrl?: string; origins?: string[] } = {}): MiddlewareHandler {
  const published = allowed.publicUrl === undefined ? undefined : new URL(allowed.publicUrl);
  const origins = new Set([published?.origin, ...(allowed.origins ?? [])]);

  function objection(url: URL, origin: string | undefined): string | undefined {
    if (!LOOPBACK_NAME.test(url.hostname) && url.hostname !== published?.hostname) {
      return `This server has no keys, so it answers only to localhost, not to ${url.hostname}`;
    }
    if (origin === undefined || origin === url.origin || origins.has(origin)) return undefined;
    return `This server has no keys, so it takes no requests from pages at ${origin}`;
  }

  return async (c, next) => {
    const message = objection(new URL(c.req.url), c.req.header("origin"));
    return message ? c.json({ error: { code: "forbidden", message } }, 403) : next();
  };
}
