import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pg from "pg";
import { createClient, type Client } from "../../sdk/client/index.ts";
import { migrateDatabase } from "../launcher/launch.ts";
import { packageRoot } from "../launcher/package-root.ts";
import { probeRuns, type RunProbe } from "../launcher/run-probe.ts";
import type { LocalServer } from "../launcher/services/local-server.ts";
import { freePort, loopback } from "../launcher/services/ports.ts";
import { startPostgres } from "../launcher/services/postgres.ts";
import { startRedis } from "../launcher/services/redis.ts";
import { environmentOf } from "./builds.ts";
import { startReplica, type Replica } from "./replica.ts";
import { startTcpProxy, type TcpProxy } from "./tcp-proxy.ts";

/** Shorter than the default, so that the drill is too. */
export const LEASE_MS = 4_000;
const DRAIN_MS = 500;

export interface Cluster {
  postgres: LocalServer;
  redis: LocalServer;
  /** Between every role and Postgres, and Redis. */
  postgresProxy: TcpProxy;
  redisProxy: TcpProxy;
  /** Between the workers and the tool services. */
  toolsProxy: TcpProxy;
  gateways: Replica[];
  workers: Replica[];
  toolServices: Replica[];
  /** Each request goes to the next gateway. */
  client: Client;
  probe: RunProbe;
  query<Row extends object>(this: void, text: string, values?: unknown[]): Promise<Row[]>;
}

/**
 * Throw-away services and seven role processes, or with `together` three that each have every role. Whatever is started
 * is pushed on `cleanUp`, to be undone in reverse.
 */
export async function startCluster(
  cleanUp: (() => unknown)[],
  together: boolean,
  report: (problem: string) => void,
): Promise<Cluster> {
  const keep = <Started>(started: Started, stop: (started: Started) => unknown): Started => {
    cleanUp.push(() => stop(started));
    return started;
  };
  const cwd = keep(await mkdtemp(join(tmpdir(), "taskfleet-drill-")), (folder) =>
    rm(folder, { recursive: true, force: true }),
  );
  const postgres = keep(await startPostgres({ folder: join(cwd, "postgres") }), (server) => server.stop());
  const redis = keep(await startRedis({ folder: join(cwd, "redis") }), (server) => server.stop());
  const db = keep(
    new pg.Pool({ connectionString: postgres.url, max: 1 }).on("error", () => {}),
    (pool) => pool.end(),
  );

  const gatewayPorts = [await freePort(), await freePort(), ...(together ? [await freePort()] : [])];
  const toolPorts = [await freePort(), await freePort()];
  const toolsProxy = keep(await startTcpProxy(toolPorts), (proxy) => proxy.close());
  const databaseUrl = new URL(postgres.url);
  const postgresProxy = keep(await startTcpProxy([Number(databaseUrl.port)]), (proxy) => proxy.close());
  databaseUrl.port = String(postgresProxy.port);
  const redisUrl = new URL(redis.url);
  const redisProxy = keep(await startTcpProxy([Number(redisUrl.port)]), (proxy) => proxy.close());
  redisUrl.port = String(redisProxy.port);

  const env = {
    DATABASE_URL: databaseUrl.href,
    REDIS_URL: redisUrl.href,
    TASKFLEET_CONFIG: join(packageRoot, "dist", "apps", "drill", "fleet", "config.js"),
    ...(!together && { TASKFLEET_TOOLS_URL: `http://${loopback}:${toolsProxy.port}/mcp` }),
    TASKFLEET_LEASE_MS: String(LEASE_MS),
    TASKFLEET_DRAIN_MS: String(DRAIN_MS),
    TASKFLEET_ALLOW_HOSTS: loopback,
  };
  await migrateDatabase(env, {});
  const replica = async (role: string, index: number, own: Record<string, string> = {}): Promise<Replica> =>
    keep(await startReplica(`${role} ${index + 1}`, [role], { cwd, env: { ...env, ...own } }, report), (started) =>
      started.stop("SIGKILL"),
    );
  const everyRole = (port: number, index: number): Promise<Replica> =>
    replica("start", index, { PORT: String(port), TASKFLEET_TOOLS_PORT: "0", ...environmentOf("original") });
  const [gateways, toolServices = gateways, workers = gateways] = await Promise.all(
    together
      ? ([Promise.all(gatewayPorts.map(everyRole))] as const)
      : ([
          Promise.all(gatewayPorts.map((port, index) => replica("gateway", index, { PORT: String(port) }))),
          Promise.all(toolPorts.map((port, index) => replica("tools", index, { TASKFLEET_TOOLS_PORT: String(port) }))),
          Promise.all([0, 1, 2].map((index) => replica("worker", index, environmentOf("original")))),
        ] as const),
  );

  let requests = 0;
  const client = createClient({
    url: `http://${loopback}`,
    fetch(target, init) {
      const url = new URL(target instanceof Request ? target.url : target);
      url.port = String(gatewayPorts[requests++ % gatewayPorts.length]);
      return fetch(url, init);
    },
  });
  const query = async <Row extends object>(text: string, values?: unknown[]) =>
    (await db.query<Row>(text, values)).rows;
  const proxies = { postgresProxy, redisProxy, toolsProxy };
  return { postgres, redis, ...proxies, gateways, workers, toolServices, client, query, probe: probeRuns(db) };
}
