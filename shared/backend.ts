import { once } from "node:events";
import type { Redis } from "ioredis";
import { createRegistry, type Registry } from "./agents/index.ts";
import { createPool, type Pool } from "./db/index.ts";
import type { Log } from "./log.ts";
import type { Telemetry } from "./observability/index.ts";
import { connectRedis, createDispatcher, EventBus, type Dispatcher } from "./queue/index.ts";
import type { Settings } from "./settings/index.ts";
import { createTaskStore, STORE_CONNECTIONS, KnownTrees, type TaskStore } from "./tasks/index.ts";

const READ_CONNECTIONS = 4;
const FIRST_CONNECT_MS = 2_000;

/** One role's way to Postgres and Redis. */
export interface Backend {
  /** For reads, and for writes that belong to no tree. */
  db: Pool;
  store: TaskStore;
  registry: Registry;
  /** Commands fail at once while it is disconnected. */
  redis: Redis;
  dispatcher: Dispatcher;
  bus: EventBus;
  close(): Promise<void>;
}

/** What the roles of one process share, so that one is spared a trip for what another already has. */
export interface Commons {
  known: KnownTrees;
  bus: EventBus;
}

export function createCommons(): Commons {
  return { known: new KnownTrees(), bus: new EventBus() };
}

export interface BackendOptions {
  /** How long a change to a task keeps trying while Postgres is away. */
  outageTimeoutMs: number;
  telemetry?: Telemetry | undefined;
  commons?: Commons | undefined;
}

export async function openBackend(
  settings: Pick<Settings, "databaseUrl" | "redisUrl" | "leaseMs">,
  log: Log,
  { outageTimeoutMs, telemetry, commons = createCommons() }: BackendOptions,
): Promise<Backend> {
  const db = createPool(settings.databaseUrl, log, READ_CONNECTIONS);
  // Its own connections, so that slow reads cannot keep the store waiting.
  const storePool = createPool(settings.databaseUrl, log, STORE_CONNECTIONS);
  const redis = connectRedis(settings.redisUrl, log);
  const dispatcher = createDispatcher(redis, log);
  const store = createTaskStore({
    pool: storePool,
    log,
    leaseMs: settings.leaseMs,
    outageTimeoutMs,
    known: commons.known,
    queues: { redis, dispatcher, bus: commons.bus },
    // In a later turn of the event loop, so that counting and exporting delay no reply.
    observe: telemetry && ((outboxes) => void setImmediate(() => telemetry.committed(outboxes))),
  });
  // A role works without Redis, but its first tasks would wait for recovery. The connection logs any failure.
  await once(redis, "ready", { signal: AbortSignal.timeout(FIRST_CONNECT_MS) }).catch(() => {});

  return {
    db,
    store,
    registry: createRegistry(db),
    redis,
    dispatcher,
    bus: commons.bus,
    async close() {
      store.close();
      await Promise.all([db.end(), storePool.end(), dispatcher.close()]);
      redis.disconnect();
    },
  };
}
