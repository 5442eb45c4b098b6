import { spawn } from "node:child_process";
import { once } from "node:events";
import { Redis } from "ioredis";
import { describe, inject, it } from "vitest";
import { freePort } from "../../apps/launcher/services/ports.ts";
import { ended } from "../support/notes.ts";
import { scratchFolder } from "../support/services.ts";
import { openSite } from "./site.ts";

const everyRole = { gateway: true, tools: true, worker: {} };
const { redisProgram } = inject("run");

async function readiness(url: string | undefined) {
  const reply = await fetch(`${url}/ready`);
  return [reply.status, ((await reply.json()) as { redis: boolean }).redis];
}

describe.concurrent("a role", () => {
  it("says that Redis is silent, and replaces every connection that is", async ({ expect, onTestFinished }) => {
    const site = await openSite({ onTestFinished });
    const proxy = await site.proxy();
    const { client, gatewayUrl, workerUrl } = await site.start(everyRole, { redisUrl: proxy.url });
    await client.submit({ text: "before", wait: true });

    const stillOpen = proxy.watchOpen();
    proxy.goSilent();
    expect(await Promise.all([gatewayUrl, workerUrl].map(readiness))).toEqual([
      [200, false],
      [503, false],
    ]);
    const { id } = await client.submit("during");
    await expect.poll(stillOpen).toBe(0);
    expect(await ended(client, id)).toMatchObject({ text: "during", attempts: 1 });
    await expect.poll(() => readiness(workerUrl)).toEqual([200, true]);
  });

  it("leaves a primary that is demoted, with its subscriptions too", async ({ expect, onTestFinished }) => {
    const site = await openSite({ onTestFinished });
    const [proxy, successor] = [await site.proxy(), await site.addServices()];
    await successor.redis.config("SET", "requirepass", new URL(site.redisUrl).password);
    const { client, workerUrl } = await site.start(everyRole, { redisUrl: proxy.url });
    await client.submit({ text: "before", wait: true });

    const stillOpen = proxy.watchOpen();
    await site.redis.replicaof("127.0.0.1", new URL(successor.redisUrl).port);
    expect(await readiness(workerUrl)).toEqual([503, false]);
    const { id } = await client.submit("during");
    proxy.sendNewTo(successor.redisUrl);
    await expect.poll(stillOpen).toBe(0);
    expect(await ended(client, id)).toMatchObject({ text: "during", attempts: 1 });
    await expect.poll(() => readiness(workerUrl)).toEqual([200, true]);
  });

  it("is not ready while Redis is full", async ({ expect, onTestFinished }) => {
    const site = await openSite({ onTestFinished });
    const { workerUrl } = await site.start({ worker: {} });
    await site.redis.config("SET", "maxmemory", "1");
    expect(await readiness(workerUrl)).toEqual([503, false]);
  });

  it("works as a user who may run no dangerous command, such as INFO", async ({ expect, onTestFinished }) => {
    const site = await openSite({ onTestFinished });
    await site.redis.acl("SETUSER", "fleet", "on", ">secret", "~taskfleet:*", "&taskfleet:*", "+@all", "-@dangerous");
    const url = Object.assign(new URL(site.redisUrl), { username: "fleet", password: "secret" });
    const { client, gatewayUrl, workerUrl } = await site.start(everyRole, { redisUrl: url.href });
    expect(await client.submit({ text: "hi", wait: true })).toMatchObject({ text: "hi" });
    expect(await readiness(workerUrl)).toEqual([200, true]);
    expect((await fetch(`${gatewayUrl}/queues/api/queues`)).status).toBe(200);
  });

  it.runIf(redisProgram)("refuses to start on a cluster", async ({ expect, onTestFinished }) => {
    const [port, busPort] = [await freePort(), await freePort()];
    const options = `--bind 127.0.0.1 --port ${port} --cluster-enabled yes --cluster-port ${busPort}`.split(" ");
    const server = spawn(redisProgram!, options, { cwd: await scratchFolder(), stdio: "ignore" });
    const redis = new Redis(port, "127.0.0.1", { maxRetriesPerRequest: null }).on("error", () => {});
    onTestFinished(async () => {
      redis.disconnect();
      server.kill("SIGKILL");
      await once(server, "exit");
    });
    const site = await openSite({ onTestFinished });
    const refused = () =>
      expect(site.start({ gateway: true }, { redisUrl: `redis://127.0.0.1:${port}` })).rejects.toThrow(
        "Redis Cluster is not supported",
      );

    await redis.ping();
    await refused();
    await redis.call("cluster", "addslotsrange", 0, 16383);
    await expect.poll(() => redis.cluster("INFO")).toContain("cluster_state:ok");
    await refused();
  });
});
