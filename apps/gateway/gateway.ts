import { Hono } from "hono";
import { openBackend } from "../../shared/backend.ts";
import { listen } from "../../shared/listen.ts";
import type { Settings } from "../../shared/settings/settings.ts";
import type { Log } from "../../shared/telemetry/log.ts";

const GRACE_MS = 3_000;

export async function startGateway(settings: Settings, log: Log): Promise<{ url: string; stop(): Promise<void> }> {
  const backend = await openBackend(settings, log, { patienceMs: 2_000 });
  const app = new Hono().get("/health", (c) => c.json({ status: "ok" }));
  const listener = await listen(app.fetch, { host: settings.host, port: settings.port, setting: "PORT" }).catch(
    async (error: unknown) => {
      await backend.close();
      throw error;
    },
  );
  return {
    url: listener.url,
    async stop() {
      await listener.close(GRACE_MS);
      await backend.close();
    },
  };
}
