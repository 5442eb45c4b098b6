import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { serveStatic } from "@hono/node-server/serve-static";
import type { Context, MiddlewareHandler } from "hono";
import { compress } from "hono/compress";
import { allow } from "./access/allow.ts";
import type { Api } from "./api/describe-route.ts";
import type { Services } from "./services.ts";

/** The page shows text from models and tools, and holds a key: it may run, load and call only what is its own. */
const POLICY =
  "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/** The console's files, as the build leaves them. They hold no data, so they need no key. */
export function addConsole(api: Api, services: Services): void {
  const root = join(dirname(createRequire(import.meta.url).resolve("taskfleet/package.json")), "dist", "console");
  const files = serveStatic({ root });
  api.get(
    "/",
    allow("anyone"),
    withHeaders("no-cache", (c) => pagePolicy(services, c)),
    files,
  );
  // An asset's name holds a hash of its content.
  api.get("/assets/:name", allow("anyone"), withHeaders("max-age=31536000, immutable"), compress(), files);
}

/** To sign a person in and out, the page may also call two of the issuer's endpoints. */
async function pagePolicy({ settings: { oidc }, keyring: { issuer } }: Services, c: Context): Promise<string> {
  if (!oidc?.clientId || !issuer) return POLICY;
  // Only a page that has a code to redeem waits for the issuer, so that whoever has a key never does.
  const discovery = c.req.query("code") ? await issuer.discover().catch(() => undefined) : issuer.discovered();
  // Until the issuer has first answered, its own host is the best guess at where a token is renewed.
  const endpoints = discovery
    ? [discovery.token_endpoint, discovery.revocation_endpoint]
    : [new URL(oidc.issuer).origin];
  const sources = endpoints.flatMap((endpoint) => {
    if (endpoint === undefined) return [];
    const { origin, pathname } = new URL(endpoint);
    return (origin + pathname).replace(/[;,]/g, encodeURIComponent);
  });
  return `${POLICY}; connect-src ${["'self'", ...sources].join(" ")}`;
}

function withHeaders(
  caching: string,
  policy: (c: Context) => string | Promise<string> = () => POLICY,
): MiddlewareHandler {
  return async (c, next) => {
    await next();
    if (!c.res.ok) return;
    c.header("Cache-Control", caching);
    c.header("Content-Security-Policy", await policy(c));
    c.header("X-Content-Type-Options", "nosniff");
  };
}
