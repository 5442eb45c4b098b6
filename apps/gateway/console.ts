import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { serveStatic } from "@hono/node-server/serve-static";
import type { MiddlewareHandler } from "hono";
import { compress } from "hono/compress";
import { allow } from "./access/allow.ts";
import type { Api } from "./api/describe-route.ts";

/** The page shows text from models and tools, and holds a key: it may run, load and call only what is its own. */
const POLICY =
  "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/** The console's files, as the build leaves them. They hold no data, so they need no key. */
export function addConsole(api: Api): void {
  const root = join(dirname(createRequire(import.meta.url).resolve("taskfleet/package.json")), "dist", "console");
  const files = serveStatic({ root });
  api.get("/", allow("anyone"), withHeaders("no-cache"), files);
  // An asset's name holds a hash of its content.
  api.get("/assets/:name", allow("anyone"), withHeaders("max-age=31536000, immutable"), compress(), files);
}

function withHeaders(caching: string): MiddlewareHandler {
  return async (c, next) => {
    await next();
    if (!c.res.ok) return;
    c.header("Cache-Control", caching);
    c.header("Content-Security-Policy", POLICY);
    c.header("X-Content-Type-Options", "nosniff");
  };
}
