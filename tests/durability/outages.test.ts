import { setTimeout as sleep } from "node:timers/promises";
import { Queue, Worker } from "bullmq";
import { Redis } from "ioredis";
import { describe, it, type TestContext } from "vitest";
import { startTcpProxy } from "../../apps/drill/tcp-proxy.ts";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { prepareDatabase } from "../../apps/launcher/prepare-database.ts";
import { startRoles, type RoleOptions } from "../../apps/launcher/roles.ts";
import { createClient } from "../../sdk/client/index.ts";
import { defineAgent, type Agent } from "../../sdk/index.ts";
import { createLog } from "../../shared/log.ts";
import { ended, gate, note, notesConfig, notesOf } from "../support/notes.ts";
import { createServices, testSettings, withFleetId } from "../support/services.ts";

const LEASE_MS = 1_500;
const echo = defineAgent({ name: "a", description: "a", run: ({ text }) => text });

/** A gateway and a tool service that reach Postgres and Redis through proxies, which `away` makes cut everything. */
async function site(onTestFinished: TestContext["onTestFinished"], agent: Agent) {
  const services = await createServices();
  const config = flattenConfig({ agents: [agent], include: [notesConfig] });
  await prepareDatabase(services.databaseUrl, config);
  const cleanUp: (() => unknown)[] = [() => services.stop()];
  onTestFinished(async () => {
    for (const undo of cleanUp.toReversed()) await undo();
  });
  async function through(direct: string) {
    const url = new URL(direct);
    const proxy = await startTcpProxy([Number(url.port)]);
    cleanUp.push(() => proxy.close());
    url.port = String(proxy.port);
    return { url: url.href, away: (away: boolean) => proxy.refuse(away) };
  }
  const [postgres, redis] = [await through(services.databaseUrl), await through(services.redisUrl)];
  const settings = testSettings({ databaseUrl: postgres.url, redisUrl: redis.url }, { leaseMs: LEASE_MS });
  async function start(roles: RoleOptions["roles"]) {
    const started = await startRoles({ settings, config, log: createLog(process.env.TEST_LOG ?? "silent"), roles });
    cleanUp.push(() => started.stop());
    return started;
  }
  const front = await start({ gateway: true, tools: true });
  settings.toolsUrl = front.toolsUrl;
  const directRedis = new Redis(services.redisUrl, { maxRetriesPerRequest: null });
  cleanUp.push(() => directRedis.disconnect());
  return {
    services,
    postgres,
    redis,
    directRedis,
    prefix: `taskfleet:${new URL((await withFleetId(settings)).redisUrl).searchParams.get("fleet")}`,
    url: front.gatewayUrl!,
    client: createClient({ url: front.gatewayUrl! }),
    startWorker: () => start({ worker: {} }),
  };
}

describe.concurrent("Redis", () => {
  it("can be down when a task is submitted", async ({ expect, onTestFinished }) => {
    const { redis, client, startWorker } = await site(onTestFinished, echo);
    await startWorker();
    redis.away(true);
    const task = await client.submit("later");
    expect(task.state).toBe("submitted");
    redis.away(false);
    expect((await ended(client, task.id)).text).toBe("later");
  });

  it("can be flushed of queued tasks and of delayed retries", async ({ expect, onTestFinished }) => {
    let broken = true;
    const { directRedis, client, startWorker } = await site(onTestFinished, {
      ...echo,
      attempts: 20,
      run: ({ text }) => (broken ? JSON.parse("{") : text),
    } as Agent);
    const first = await startWorker();
    const retried = await client.submit("retried");
    await expect.poll(async () => (await client.get(retried.id)).waiting?.reason).toBe("retry");
    await first.stop();
    const queued = await Promise.all(Array.from({ length: 150 }, () => client.submit("queued")));
    await directRedis.flushall();
    broken = false;
    await startWorker();
    await expect.poll(async () => (await client.list({ state: "completed", limit: 100 })).items).toHaveLength(100);
    for (const { id, input } of [retried, ...queued]) expect((await ended(client, id)).text).toBe(input.text);
  });

  it("can give a job to a worker that dies before it claims the task", async ({ expect, onTestFinished }) => {
    const { directRedis, prefix, client, startWorker } = await site(onTestFinished, echo);
    const task = await client.submit("popped");
    const thief = new Worker("a", null, { connection: directRedis, prefix, lockDuration: 3_600_000 });
    await expect.poll(() => thief.getNextJob("token")).toMatchObject({ data: { id: task.id } });
    await thief.close(true);
    await startWorker();
    expect((await ended(client, task.id)).text).toBe("popped");
  });

  it("can be restored with the jobs of tasks that have ended", async ({ expect, onTestFinished }) => {
    let runs = 0;
    const { directRedis, prefix, client, startWorker } = await site(onTestFinished, {
      ...echo,
      run: () => String(++runs),
    } as Agent);
    const task = await client.submit("once");
    const queue = new Queue("a", { connection: directRedis, prefix });
    await expect.poll(() => queue.getPrioritizedCount()).toBe(1);
    const [job] = await queue.getPrioritized();
    await startWorker();
    await ended(client, task.id);
    await queue.add("run", job!.data, { jobId: "restored" });
    await expect.poll(() => queue.getJob("restored")).toBeUndefined();
    expect(runs).toBe(1);
  });

  it("does not hold up a worker that is stopping, whose run another then finishes", async ({
    expect,
    onTestFinished,
  }) => {
    const hold = gate();
    const { redis, client, startWorker } = await site(onTestFinished, { ...echo, run: hold.pass } as Agent);
    const worker = await startWorker();
    const task = await client.submit("go");
    await hold.reached;
    redis.away(true);
    await worker.stop();
    redis.away(false);
    hold.open();
    await startWorker();
    expect(await ended(client, task.id)).toMatchObject({ state: "completed", attempts: 1 });
  });
});

describe.concurrent("Postgres", () => {
  it("can be away for several leases: callers get 503, and no run is taken over or repeated", async ({
    expect,
    onTestFinished,
  }) => {
    const hold = gate();
    let runs = 0;
    const agent = defineAgent({
      name: "a",
      description: "a",
      tools: [note],
      run: async (ctx) => (runs++, await hold.pass(), await ctx.call(note, ctx), "saved"),
    });
    const { services, postgres, url, client, startWorker } = await site(onTestFinished, agent);
    await Promise.all([startWorker(), startWorker()]);
    const task = await client.submit("x");
    await hold.reached;

    postgres.away(true);
    const post = { method: "POST", headers: { "content-type": "application/json" }, body: '{"text":"y"}' };
    const replies = await Promise.all([
      fetch(`${url}/api/tasks`, post),
      fetch(`${url}/api/tasks/${task.id}`),
      fetch(`${url}/ready`),
      sleep(2 * LEASE_MS),
    ]);
    expect(replies.slice(0, 3).map((reply) => reply!.status)).toEqual([503, 503, 503]);
    expect(replies[0].headers.get("retry-after")).toMatch(/^\d+$/);
    postgres.away(false);
    // Long enough for a reaper to have taken the lease, if it were going to.
    await sleep(1.5 * LEASE_MS);
    hold.open();

    expect(await ended(client, task.id)).toMatchObject({ text: "saved", attempts: 1 });
    expect(runs).toBe(1);
    expect(await notesOf({ settings: services }, task.id)).toEqual(["x"]);
  });

  it("does not hold up a worker that is stopping", async ({ expect, onTestFinished }) => {
    const hold = gate();
    const { postgres, client, startWorker } = await site(onTestFinished, { ...echo, run: hold.pass } as Agent);
    const worker = await startWorker();
    const task = await client.submit("go");
    await hold.reached;
    postgres.away(true);
    await worker.stop();
    postgres.away(false);
    hold.open();
    await startWorker();
    expect((await ended(client, task.id)).state).toBe("completed");
  });
});

describe.concurrent("an agent's limits", () => {
  it("run no more at once than its concurrency", async ({ expect, onTestFinished }) => {
    const hold = gate();
    let running = 0;
    let most = 0;
    const run = async () => ((most = Math.max(most, ++running)), await hold.pass(), String(running--));
    const { client, startWorker } = await site(onTestFinished, { ...echo, concurrency: 2, run } as Agent);
    const tasks = await Promise.all([1, 2, 3, 4, 5].map(() => client.submit("go")));
    await startWorker();
    await expect.poll(() => running).toBe(2);
    hold.open();
    await Promise.all(tasks.map(({ id }) => ended(client, id)));
    expect(most).toBe(2);
  });

  it("start no more than its rate allows, over all workers", async ({ expect, onTestFinished }) => {
    const { directRedis, prefix, client, startWorker } = await site(onTestFinished, {
      ...echo,
      rateLimit: { max: 2, perMs: 3_600_000 },
    });
    await Promise.all([1, 2, 3, 4, 5].map(() => client.submit("go")));
    const workers = await Promise.all([startWorker(), startWorker()]);
    await expect.poll(async () => (await client.list({ state: "completed" })).items).toHaveLength(2);
    await Promise.all(workers.map((worker) => worker.stop()));
    expect(await new Queue("a", { connection: directRedis, prefix }).getPrioritizedCount()).toBe(3);
  });
});
