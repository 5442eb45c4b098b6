import type { Context, MiddlewareHandler } from "hono";
import { bodyLimit } from "hono/body-limit";

/** Hono's limit builds a whole web Request and stream, so it is used only for a body of unknown length. */
export function limitBody(maxSize: number, onError: (c: Context) => Response): MiddlewareHandler {
  const countBytes = bodyLimit({ maxSize, onError });
  return async (c, next) => {
    if (c.req.header("transfer-encoding")) return countBytes(c, next);
    return Number(c.req.header("content-length")) > maxSize ? onError(c) : next();
  };
}
