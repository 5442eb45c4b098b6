import { openBackend, type Commons } from "../../shared/backend.ts";
import { listen, type Listener } from "../../shared/http/index.ts";
import { createKeyring, createRateLimit } from "../../shared/keys/index.ts";
import type { Log } from "../../shared/log.ts";
import type { Telemetry } from "../../shared/observability/index.ts";
import type { Settings } from "../../shared/settings/index.ts";
import { createHeldReplies } from "./limits/held-replies.ts";
import { createQueueLimit } from "./limits/queue-limit.ts";
import { createApp } from "./app.ts";
import { openFeed } from "./feed/feed.ts";
import { createEventStreams } from "./http/event-streams.ts";
import type { Services } from "./services.ts";

/** How long a request tries to reach Postgres before it is answered with 503. */
const OUTAGE_TIMEOUT_MS = 2_000;
/** On stopping: how long a blocking send may still wait, before it is answered with its task as it is. */
const LAST_WAIT_MS = 1_500;
const GRACE_MS = 3_000;

export interface Gateway {
  url: string;
  stop(): Promise<void>;
}

export async function startGateway(
  settings: Settings,
  log: Log,
  { heartbeatMs = 15_000, telemetry, commons }: { heartbeatMs?: number; telemetry?: Telemetry; commons?: Commons } = {},
): Promise<Gateway> {
  const backend = await openBackend(settings, log, { outageTimeoutMs: OUTAGE_TIMEOUT_MS, telemetry, commons });
  const feed = openFeed(backend, settings.redisUrl, log);
  const streams = createEventStreams(heartbeatMs, log);
  const keyring = createKeyring(backend.db, settings, log);
  // A mistake in the issuer's address is then logged at the start, and the start does not wait for it.
  keyring.issuer?.discover().catch(() => {});
  const { requestsPerMinute, queuedTasks, openStreams } = settings.tenantLimits;
  const access = {
    keyring,
    requestLimit: createRateLimit(requestsPerMinute),
    queueLimit: createQueueLimit(backend.db, queuedTasks),
    held: createHeldReplies(keyring, openStreams, log),
  };
  const services: Services = { ...backend, ...access, feed, streams, settings, log, telemetry, bound: {} };
  const listeners: Pick<Listener, "close">[] = [];

  async function stop(): Promise<void> {
    access.held.close();
    streams.close();
    const lastWait = setTimeout(() => feed.close(), LAST_WAIT_MS);
    await Promise.all(listeners.map((listener) => listener.close(GRACE_MS)));
    clearTimeout(lastWait);
    feed.close();
    await backend.close();
  }

  try {
    const http = await listen(createApp(services).fetch, { host: settings.host, port: settings.port, setting: "PORT" });
    listeners.push(http);
    services.bound.url = http.url;
    if (settings.grpcPort !== undefined) {
      const grpc = await (await import("./a2a/grpc.ts")).listenGrpc(services, settings.grpcPort);
      listeners.push(grpc);
      services.bound.grpcPort = grpc.port;
    }
    return { url: http.url, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}
