import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, inject, onTestFinished, test } from "vitest";
import { freePort } from "../../apps/launcher/services/ports.ts";
import { createClient } from "../../sdk/client/index.ts";
import { readSettings } from "../../shared/settings/index.ts";
import { runCommand, startProcess } from "../support/processes.ts";
import { createServices, scratchFolder } from "../support/services.ts";
import { infra, placeOrders, run, shopConfig } from "./site.ts";

async function composeConfig(file: string, secrets: string) {
  const envFile = join(await scratchFolder(), "secrets");
  await writeFile(envFile, secrets);
  const compose = join(inject("deploy").bin, "docker-compose");
  return JSON.parse(await run(compose, "--file", join(infra, file), "--env-file", envFile, "config", "--format=json"));
}

test("Compose accepts the development services, and refuses the fleet without its secrets", async () => {
  expect(Object.keys((await composeConfig("compose.services.yaml", "")).services)).toEqual(["postgres", "redis"]);
  await expect(composeConfig("compose.yaml", "")).rejects.toThrow("see the top of compose.yaml");
});

test("the compose file's commands, settings and health checks work as plain processes, with two workers", async () => {
  const { services: roles } = await composeConfig("compose.yaml", "POSTGRES_PASSWORD=a\nREDIS_PASSWORD=b");
  expect(readSettings(roles.gateway.environment)).toMatchObject({ host: "0.0.0.0", auth: "keys" });
  // Either would keep --scale from working.
  expect([roles.worker.ports, roles.worker.container_name]).toEqual([undefined, undefined]);

  const services = await createServices();
  onTestFinished(() => services.stop());
  const shared = { 8000: await freePort(), 8003: await freePort() };
  /** A container's view, with loopback and free ports in place of the network that Compose would make. */
  async function onThisMachine(name: string) {
    const ports = { ...shared, 8004: await freePort() };
    const text = JSON.stringify(roles[name]).replace(/0\.0\.0\.0|(?<=\/\/)tools/g, "127.0.0.1");
    const { command, environment, healthcheck } = JSON.parse(
      text.replace(/(?<=[":])800[034](?=["/])/g, (port) => ports[port]),
    );
    const urls = { DATABASE_URL: services.databaseUrl, REDIS_URL: services.redisUrl };
    return {
      command,
      healthcheck,
      options: { config: shopConfig, env: { TASKFLEET_TOOLS_TOKEN: "", ...environment, ...urls } },
    };
  }

  const migrate = await onThisMachine("migrate");
  expect(await runCommand(migrate.command, migrate.options)).toMatchObject({ code: 0 });
  await Promise.all(
    ["gateway", "tools", "worker", "worker"].map(async (name) => {
      const { command, options, healthcheck } = await onThisMachine(name);
      const probe = () => run(process.execPath, ...healthcheck.test.slice(2));
      await expect(probe()).rejects.toThrow("ECONNREFUSED");
      await startProcess(command, options);
      await probe();
    }),
  );

  const created = await runCommand(
    ["keys", "create", "--tenant", "acme", "--scopes", "tasks,approve,admin,deployment", "--json"],
    migrate.options,
  );
  const client = createClient({ url: `http://127.0.0.1:${shared[8000]}`, apiKey: JSON.parse(created.stdout).key });
  await placeOrders(client, services.databaseUrl, 4);
  expect(await client.workers()).toHaveLength(2);
});
