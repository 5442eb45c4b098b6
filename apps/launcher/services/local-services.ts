import { randomBytes } from "node:crypto";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { SetupError } from "../../../shared/settings/setup-error.ts";
import { lockHolder, tryLock } from "./folder-lock.ts";
import type { LocalServer } from "./local-server.ts";
import { dataVersion, startPostgres } from "./postgres.ts";
import { postgresProgram, redisProgram, type Search } from "./programs.ts";
import { startRedis } from "./redis.ts";
import { readState, writeState } from "./state-file.ts";

const Published = z.object({ pid: z.int(), databaseUrl: z.string(), redisUrl: z.string(), toolsToken: z.string() });
export type ServiceAddresses = Omit<z.infer<typeof Published>, "pid">;

export interface LocalServices extends ServiceAddresses {
  /** Undefined where a URL was given instead. */
  postgres: LocalServer | undefined;
  redis: LocalServer | undefined;
  stop(): Promise<void>;
}

export interface LocalServicesOptions extends Search {
  dataDir: string;
  /** A server whose URL is given is not started. */
  databaseUrl?: string | undefined;
  redisUrl?: string | undefined;
  /** See `ServerOptions`. */
  detached?: boolean;
}

/** Runs Postgres and Redis on a data folder, and publishes their addresses there for other processes to join. */
export async function startLocalServices(options: LocalServicesOptions): Promise<LocalServices> {
  const { dataDir, detached } = options;
  await makeDataDir(dataDir);
  const lock = await tryLock(join(dataDir, "lock"));
  if ("heldBy" in lock) {
    throw new SetupError(
      `Taskfleet is already running on ${dataDir} (process ${lock.heldBy}). Stop it, or set another TASKFLEET_DATA_DIR.`,
    );
  }

  let postgres: LocalServer | undefined;
  let redis: LocalServer | undefined;
  const stop = async () => {
    await Promise.all([postgres?.stop(), redis?.stop()]);
    lock.release();
  };
  try {
    let { databaseUrl, redisUrl } = options;
    // Redis goes first: if it has to be installed, new data gets the Postgres that comes with it, which has pgvector.
    if (redisUrl === undefined) {
      redis = await startRedis({ folder: join(dataDir, "redis"), program: await redisProgram(options), detached });
      redisUrl = redis.url;
    }
    if (databaseUrl === undefined) {
      const folder = join(dataDir, "postgres");
      const program = await postgresProgram(await dataVersion(folder), options);
      postgres = await startPostgres({ folder, program, detached });
      databaseUrl = postgres.url;
    }
    const toolsToken =
      (await readState(publishedFile(dataDir), Published))?.toolsToken ?? randomBytes(24).toString("hex");
    await writeState(publishedFile(dataDir), { pid: process.pid, databaseUrl, redisUrl, toolsToken });
    return { databaseUrl, redisUrl, toolsToken, postgres, redis, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

/** The services of the launcher that is running on this folder, once they are up. Undefined if none is running. */
export async function joinLocalServices(dataDir: string): Promise<ServiceAddresses | undefined> {
  for (;;) {
    const holder = await lockHolder(join(dataDir, "lock"));
    if (holder === undefined) return undefined;
    const published = await readState(publishedFile(dataDir), Published);
    if (published?.pid === holder) return published;
    await sleep(100);
  }
}

/** Services in a temporary folder, which `stop` deletes. */
export async function startThrowAwayServices(): Promise<LocalServices & { postgres: LocalServer; redis: LocalServer }> {
  const dataDir = await mkdtemp(join(tmpdir(), "taskfleet-"));
  const discard = () => rm(dataDir, { recursive: true, force: true });
  try {
    const { postgres, redis, ...services } = await startLocalServices({ dataDir });
    if (!postgres || !redis) throw new Error("Both servers start when neither URL is given");
    return { ...services, postgres, redis, stop: () => services.stop().finally(discard) };
  } catch (error) {
    await discard();
    throw error;
  }
}

async function makeDataDir(dataDir: string): Promise<void> {
  try {
    const created = await mkdir(dataDir, { recursive: true, mode: 0o700 });
    if (created) await writeFile(join(dataDir, ".gitignore"), "*\n");
  } catch (cause) {
    throw new SetupError(`Cannot create the data folder (${String(cause)}). Set another TASKFLEET_DATA_DIR.`, {
      cause,
    });
  }
}

function publishedFile(dataDir: string): string {
  return join(dataDir, "services.json");
}
