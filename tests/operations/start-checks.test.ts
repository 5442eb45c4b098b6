import { Redis } from "ioredis";
import { pino } from "pino";
import { afterAll, expect, test } from "vitest";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { prepareDatabase } from "../../apps/launcher/prepare-database.ts";
import { startRoles, type RoleOptions } from "../../apps/launcher/roles.ts";
import { createClient } from "../../sdk/client/index.ts";
import { defineAgent } from "../../sdk/index.ts";
import { gate } from "../support/notes.ts";
import { createServices, queryOnce, testSettings } from "../support/services.ts";

const hold = gate();
const config = flattenConfig({ agents: [defineAgent({ name: "slow", description: "Waits", run: hold.pass })] });
const services = await createServices();
await prepareDatabase(services.databaseUrl, config);
afterAll(() => services.stop());

const warnings: string[] = [];
const log = pino({ level: "warn" }, { write: (line) => warnings.push(line) });
const start = (roles: RoleOptions["roles"]) =>
  startRoles({ settings: testSettings(services, { drainMs: 30_000 }), config, log, roles });
const status = async (path: string, base: string | undefined) => (await fetch(new URL(path, base))).status;

test("every role answers probes, and a worker that is draining is alive but not ready", async () => {
  const roles = await start({ gateway: true, tools: true, worker: {} });
  for (const url of [roles.gatewayUrl, roles.toolsUrl, roles.workerUrl]) {
    expect([await status("/health", url), await status("/ready", url)]).toEqual([200, 200]);
  }
  await createClient({ url: roles.gatewayUrl! }).submit("go");
  await hold.reached;
  const stopped = roles.stop();
  expect([await status("/health", roles.workerUrl), await status("/ready", roles.workerUrl)]).toEqual([200, 503]);
  hold.open();
  await stopped;
});

test("a Redis that may evict keys draws a warning", async () => {
  expect(warnings.join()).not.toContain("evict");
  const redis = new Redis(services.redisUrl);
  await redis.config("SET", "maxmemory-policy", "allkeys-lru");
  redis.disconnect();
  await (await start({})).stop();
  expect(warnings.join()).toMatch(/allkeys-lru.*set maxmemory-policy to noeviction/);
});

test("a schema that is newer than the code is used, and an older one is refused by every role", async () => {
  await queryOnce(services.databaseUrl, "insert into taskfleet.migrations (owner, name) values ('fleet', '999-later')");
  await (await start({})).stop();
  await queryOnce(services.databaseUrl, "delete from taskfleet.migrations where name = '007-retention'");
  for (const roles of [{ gateway: true }, { tools: true }, { worker: {} }]) {
    await expect(start(roles)).rejects.toThrow('lacks the migration 007-retention: run "taskfleet migrate"');
  }
});
