import { Hono } from "hono";
import type { Backend } from "../../../shared/backend.ts";
import { probeDatabase } from "../../../shared/db/index.ts";
import { listen } from "../../../shared/http/index.ts";
import type { Telemetry } from "../../../shared/observability/index.ts";
import { probeRedis } from "../../../shared/queue/index.ts";
import type { Settings } from "../../../shared/settings/index.ts";

export interface WorkerListener {
  url: string;
  /** From now on `/ready` answers 503. `/health` still answers 200, so that nothing kills a worker that is draining. */
  beginDrain(): void;
  stop(): Promise<void>;
}

/** A worker takes its work from Redis. It listens only so that it can be watched. */
export async function startWorkerListener(
  settings: Settings,
  { db, redis }: Backend,
  telemetry: Telemetry,
): Promise<WorkerListener> {
  let draining = false;
  const app = new Hono()
    .get("/health", (c) => c.json({ status: "ok" }))
    .route("/metrics", telemetry.metricsRoute)
    .get("/ready", async (c) => {
      if (draining) return c.json({ status: "draining" }, 503);
      const postgres = probeDatabase(db).then(
        () => true,
        () => false,
      );
      const reached = { redis: await probeRedis(redis), postgres: await postgres };
      return reached.postgres && reached.redis
        ? c.json({ status: "ready", ...reached })
        : c.json({ status: "unavailable", ...reached }, 503);
    });

  const address = { host: settings.host, port: settings.workerPort, setting: "TASKFLEET_WORKER_PORT" };
  const listener = await listen(app.fetch, address);
  return { url: listener.url, beginDrain: () => void (draining = true), stop: () => listener.close(0) };
}
