import { execFileSync, fork } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Redis } from "ioredis";
import pg from "pg";
import { z } from "zod";
import { commandFile, neutralEnvironment, spawnRole } from "../../apps/launcher/role-process.ts";
import { startPostgres } from "../../apps/launcher/services/postgres.ts";
import { startRedis } from "../../apps/launcher/services/redis.ts";

export type Environment = Record<string, string>;

/** One contender's own database, and the processes that it has started. All end with it. */
export interface Site {
  db: pg.Pool;
  databaseUrl: string;
  redisUrl: string;
  /** Its own processes, whose memory is reported. */
  pids: number[];
  /** Postgres and Redis, whose CPU time counts too. */
  serverPids: number[];
  migrate(env?: Environment): void;
  /** Runs `taskfleet` with these arguments, and otherwise its defaults. */
  role(args: string[], env?: Environment): Promise<{ url: string; toolsUrl: string; pid: number }>;
  /** Runs a file of this folder, which sends its URL when it is ready. */
  program(file: string, env?: Environment): Promise<string>;
}

export interface Rig {
  folder: string;
  withSite<Result>(use: (site: Site) => Promise<Result>): Promise<Result>;
  stop(): Promise<void>;
}

const here = (file: string): string => fileURLToPath(new URL(file, import.meta.url));
export const BENCH_CONFIG = { TASKFLEET_CONFIG: here("fleet.config.ts") };
export const FREE_PORTS = { PORT: "0", TASKFLEET_TOOLS_PORT: "0" };

/** One throw-away Postgres and Redis for every contender, as `taskfleet start` runs them, plus statement counts. */
export async function startRig(): Promise<Rig> {
  const folder = await mkdtemp(join(tmpdir(), "taskfleet-bench-"));
  const postgresOptions = { folder: join(folder, "postgres") };
  const first = await startPostgres(postgresOptions);
  await queryOnce(first.url, "alter system set shared_preload_libraries = pg_stat_statements");
  await first.stop();
  const postgres = await startPostgres(postgresOptions);
  const redis = await startRedis({ folder: join(folder, "redis") });
  let sites = 0;

  async function withSite<Result>(use: (site: Site) => Promise<Result>): Promise<Result> {
    const name = `site_${++sites}`;
    await queryOnce(postgres.url, `create database ${name}`);
    const databaseUrl = new URL(`/${name}`, postgres.url).href;
    const urls = { DATABASE_URL: databaseUrl, REDIS_URL: redis.url };
    const db = new pg.Pool({ connectionString: databaseUrl, max: 1 });
    const pids: number[] = [];
    const stops: (() => Promise<unknown>)[] = [];
    try {
      await db.query("create extension pg_stat_statements");
      return await use({
        db,
        databaseUrl,
        redisUrl: redis.url,
        pids,
        serverPids: [Number(postgres.pid), Number(redis.pid)],
        migrate(env) {
          const options = { cwd: folder, env: { ...neutralEnvironment(), ...urls, ...env } };
          execFileSync(process.execPath, [commandFile, "migrate", "--sample-data"], options);
        },
        async role(args, env) {
          const role = await spawnRole(args, { cwd: folder, env: { ...urls, ...FREE_PORTS, ...env } });
          pids.push(role.pid);
          stops.push(() => role.kill("SIGKILL"));
          return { url: role.gatewayUrl ?? "", toolsUrl: role.toolsUrl ?? "", pid: role.pid };
        },
        async program(file, env) {
          const options = { env: { ...neutralEnvironment(), ...urls, ...env }, execArgv: ["--import", "tsx"] };
          const child = fork(here(file), { ...options, stdio: ["ignore", "ignore", "inherit", "ipc"] });
          const exited = once(child, "exit");
          pids.push(Number(child.pid));
          stops.push(() => (child.kill("SIGKILL"), exited));
          const ready = await Promise.race([once(child, "message"), exited]);
          return z.url(`${file} exited before it was ready`).parse(ready[0]);
        },
      });
    } finally {
      await Promise.all([db.end(), ...stops.map((stop) => stop())]);
      await queryOnce(postgres.url, `drop database ${name} with (force)`);
      const connection = new Redis(redis.url);
      await connection.flushall().finally(() => connection.disconnect());
    }
  }

  return {
    folder,
    withSite,
    async stop() {
      await Promise.all([postgres.stop(), redis.stop()]);
      await rm(folder, { recursive: true, force: true });
    },
  };
}

async function queryOnce(url: string, text: string): Promise<void> {
  const client = new pg.Client(url);
  await client.connect();
  await client.query(text).finally(() => client.end());
}
