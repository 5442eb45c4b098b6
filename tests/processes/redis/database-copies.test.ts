import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Redis } from "ioredis";
import { expect, it, onTestFinished } from "vitest";
import { startPostgres } from "../../../apps/launcher/services/postgres.ts";
import { startRedis } from "../../../apps/launcher/services/redis.ts";
import { runCommand, startProcess } from "../../support/processes.ts";
import { scratchFolder } from "../../support/services.ts";

const config = fileURLToPath(new URL("takeover.config.ts", import.meta.url));

it("keeps a fleet's id through a crash of Postgres, and gives another to a copy of the server's files", async () => {
  const folder = await scratchFolder();
  const [original, redisServer] = await Promise.all([
    startPostgres({ folder: join(folder, "original") }),
    startRedis({ folder: join(folder, "redis") }),
  ]);
  const redis = new Redis(redisServer.url);
  onTestFinished(async () => {
    redis.disconnect();
    await Promise.all([original.stop(), redisServer.stop()]);
  });
  const on = ({ url }: { url: string }) => ({ config, services: { databaseUrl: url, redisUrl: redisServer.url } });
  /** How many workers each fleet has, fewest first. */
  async function fleetSizes() {
    const ids = ((await redis.pubsub("CHANNELS", "*:worker:*")) as string[]).map((channel) => channel.split(":")[1]);
    return [...new Set(ids)].map((id) => ids.filter((other) => other === id).length).sort((a, b) => a - b);
  }

  await runCommand(["migrate"], on(original));
  await startProcess(["worker"], on(original));
  await original.stop();
  execFileSync("cp", ["-a", join(folder, "original"), join(folder, "copy")]);
  await original.restart();
  await original.kill();
  await original.restart();
  const copy = await startPostgres({ folder: join(folder, "copy") });
  onTestFinished(() => copy.stop());

  await Promise.all([original, original, copy, copy].map((server) => startProcess(["worker"], on(server))));
  await expect.poll(fleetSizes).toEqual([2, 3]);
});
