import { randomBytes } from "node:crypto";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { SetupError } from "../../../shared/errors.ts";
import { lockHolder, tryLock } from "./folder-lock.ts";
import type { LocalServer } from "./local-server.ts";
import { dataVersion, startPostgres } from "./postgres.ts";
import { postgresProgram, redisProgram, type Search } from "./programs.ts";
import { startRedis } from "./redis.ts";
import { readState, writeState } from "./state-file.ts";

export const ServiceAddresses = z.object({
  databaseUrl: z.string(),
  redisUrl: z.string(),
  toolsToken: z.string(),
  toolsUrl: z.string().optional(),
});
export type ServiceAddresses = z.infer<typeof ServiceAddresses>;

const Published = ServiceAddresses.extend({ pid: z.int() });

export interface LocalServices extends ServiceAddresses {
  /** Undefined where a URL was given instead. */
  postgres: LocalServer | undefined;
  redis: LocalServer | undefined;
  /** Lets other processes join. Call it once the database is migrated and the tool service is up. */
  publish(toolsUrl: string | undefined): Promise<void>;
  stop(): Promise<void>;
}

export interface LocalServicesOptions extends Search {
  dataDir: string;
  /** A server whose URL is given is not started. */
  databaseUrl?: string | undefined;
  redisUrl?: string | undefined;
  /** Default: generated once, and kept in the data folder. */
  toolsToken?: string | undefined;
  /** See `ServerOptions`. */
  detached?: boolean;
}

class FolderInUse extends SetupError {}

/** Runs Postgres and Redis on a data folder. */
export async function startLocalServices(options: LocalServicesOptions): Promise<LocalServices> {
  const { dataDir, detached } = options;
  await makeDataDir(dataDir);
  const lock = await tryLock(join(dataDir, "lock"));
  if ("heldBy" in lock) {
    throw new FolderInUse(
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
    const lastStart = await readState(publishedFile(dataDir), Published);
    // In a container every start has the same pid, so a file left by the last start would look as if this process had
    // published it.
    if (lastStart) await writeState(publishedFile(dataDir), { ...lastStart, pid: 0 });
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
    const toolsToken = options.toolsToken ?? lastStart?.toolsToken ?? randomBytes(24).toString("hex");
    const addresses = { databaseUrl, redisUrl, toolsToken };
    const publish = (toolsUrl: string | undefined) =>
      writeState(publishedFile(dataDir), { ...addresses, toolsUrl, pid: process.pid });
    return { ...addresses, postgres, redis, publish, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

/** The services of the launcher that is running on this folder, once it has published them. Undefined if none is running. */
export async function joinLocalServices(dataDir: string): Promise<ServiceAddresses | undefined> {
  for (;;) {
    const holder = await lockHolder(join(dataDir, "lock"));
    if (holder === undefined) return undefined;
    const published = await readState(publishedFile(dataDir), Published);
    if (published?.pid === holder) return published;
    await sleep(100);
  }
}

/** Joins the folder's services, or else starts them. They are `own` if this process did, and so must stop them. */
export async function joinOrStartLocalServices(
  options: LocalServicesOptions,
): Promise<ServiceAddresses & { own?: LocalServices }> {
  for (;;) {
    const joined = await joinLocalServices(options.dataDir);
    if (joined) return joined;
    try {
      const own = await startLocalServices(options);
      return { ...own, own };
    } catch (error) {
      // Another command found the folder free at the same moment, and came first.
      if (!(error instanceof FolderInUse)) throw error;
    }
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
