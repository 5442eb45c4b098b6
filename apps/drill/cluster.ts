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
  /** A company's own, on another server. */
  second: { server: LocalServer; proxy: TcpProxy };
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
  /** The label of each row that a write tool has added, in either database. */
  written(this: void): Promise<string[]>;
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
  const secondServer = keep(await startPostgres({ folder: join(cwd, "second") }), (server) => server.stop());
  const connect = ({ url }: LocalServer): pg.Pool =>
    keep(
      new pg.Pool({ connectionString: url, max: 1 }).on("error", () => {}),
      (pool) => pool.end(),
    );
  const [db, secondDb] = [connect(postgres), connect(secondServer)];
  await Promise.all([db, secondDb].map((pool) => pool.query("create table drill_effects (label text not null)")));

  const gatewayPorts = [await freePort(), await freePort(), ...(together ? [await freePort()] : [])];
  const toolPorts = [await freePort(), await freePort()];
  const toolsProxy = keep(await startTcpProxy(toolPorts), (proxy) => proxy.close());
  async function proxied(server: LocalServer): Promise<[TcpProxy, url: string]> {
    const url = new URL(server.url);
    const proxy = keep(await startTcpProxy([Number(url.port)]), (started) => started.close());
    url.port = String(proxy.port);
    return [proxy, url.href];
  }
  const [postgresProxy, databaseUrl] = await proxied(postgres);
  const [secondProxy, secondUrl] = await proxied(secondServer);
  const [redisProxy, redisUrl] = await proxied(redis);

  const env = {
    DATABASE_URL: databaseUrl,
    DRILL_SECOND_URL: secondUrl,
    REDIS_URL: redisUrl,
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
  async function written(): Promise<string[]> {
    const read = (pool: pg.Pool) => pool.query<{ label: string }>("select label from drill_effects");
    return (await Promise.all([db, secondDb].map(read))).flatMap(({ rows }) => rows.map(({ label }) => label));
  }
  const second = { server: secondServer, proxy: secondProxy };
  const proxies = { postgresProxy, redisProxy, toolsProxy };
  return {
    postgres,
    second,
    redis,
    ...proxies,
    gateways,
    workers,
    toolServices,
    client,
    written,
    probe: probeRuns(db),
  };
}
