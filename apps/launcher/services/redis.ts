import { spawn } from "node:child_process";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Redis } from "ioredis";
import { startServer, type Access, type LocalServer, type ServerOptions } from "./local-server.ts";
import { loopback } from "./ports.ts";
import { redisProgram } from "./programs.ts";

export async function startRedis({ folder, program, detached }: ServerOptions): Promise<LocalServer> {
  const redisServer = program ?? (await redisProgram());
  await mkdir(folder, { recursive: true, mode: 0o700 });
  return startServer({
    name: "Redis",
    folder,
    pidFile: join(folder, "redis.pid"),
    stopSignal: "SIGTERM",
    url,
    probe,
    async spawn({ port, password }, logFd) {
      // In a file, because any user can read a command line.
      const lines = [`bind ${loopback}`, `port ${port}`, `requirepass ${password}`, "pidfile redis.pid"];
      await writeFile(join(folder, "redis.conf"), [...lines, "appendonly yes", 'save ""', ""].join("\n"), {
        mode: 0o600,
      });
      return spawn(redisServer, ["redis.conf"], { cwd: folder, detached, stdio: ["ignore", logFd, logFd] });
    },
  });
}

function url({ port, password }: Access): string {
  return `redis://:${password}@${loopback}:${port}`;
}

async function probe(access: Access) {
  const options = { lazyConnect: true, enableReadyCheck: false, retryStrategy: () => null, commandTimeout: 2000 };
  // A failure to connect also rejects `connect()`, and is handled there.
  const redis = new Redis(url(access), options).on("error", () => {});
  try {
    await redis.connect();
    await redis.ping();
    return "ready";
  } catch (error) {
    return String(error).includes("LOADING") ? "busy" : "absent";
  } finally {
    if (redis.status !== "end") redis.disconnect();
  }
}
