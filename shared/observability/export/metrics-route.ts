import { Hono } from "hono";
import type { Queryable } from "../../db/index.ts";
import { loopbackGuard } from "../../http/index.ts";
import { bearerOf, createKeyring, CredentialError } from "../../keys/index.ts";
import type { Log } from "../../log.ts";
import type { Settings } from "../../settings/index.ts";

/** `/metrics` for a worker or the tool service. It lets in those whom the gateway's does, so one scrape job serves. */
export function metricsRoute(settings: Settings, db: Queryable, log: Log, scrape: () => Promise<Response>): Hono {
  const keyring = createKeyring(db, settings, log);
  const app = new Hono();
  if (settings.auth === "none") app.use(loopbackGuard({ publicUrl: undefined }));
  return app.get("/", async (c) => {
    const caller = await keyring
      .identify(bearerOf(c.req.header("authorization")))
      .catch((error: unknown) =>
        error instanceof CredentialError && error.code === "unauthorized" ? null : undefined,
      );
    if (caller?.rights.includes("deployment")) return scrape();
    if (caller === undefined) {
      return c.json({ error: { code: "unavailable", message: "The key or token could not be checked" } }, 503);
    }
    const message = 'This needs a key with the scope deployment: send the header "Authorization: Bearer <key>"';
    return c.json({ error: { code: caller ? "forbidden" : "unauthorized", message } }, caller ? 403 : 401);
  });
}
