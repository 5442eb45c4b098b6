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

/** Validators and serializers recurse, so deeper JSON could overflow the stack. */
const MAX_JSON_DEPTH = 64;

export const TOO_DEEP = `JSON may be nested ${MAX_JSON_DEPTH} levels deep`;

export function isTooDeep(value: unknown, depth = 1): boolean {
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return false;
  return depth > MAX_JSON_DEPTH || Object.values(value).some((member) => isTooDeep(member, depth + 1));
}
