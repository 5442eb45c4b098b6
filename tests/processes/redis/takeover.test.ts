import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Redis } from "ioredis";
import { describe, expect, it, onTestFinished } from "vitest";
import { startTcpProxy } from "../../../apps/drill/tcp-proxy.ts";
import { startRedis } from "../../../apps/launcher/services/redis.ts";
import { createClient } from "../../../sdk/client/index.ts";
import { ended } from "../../support/notes.ts";
import { runCommand, startProcess } from "../../support/processes.ts";
import { startReceiver, verify } from "../../support/receiver.ts";
import { createServices, queryOnce, scratchFolder } from "../../support/services.ts";

const config = fileURLToPath(new URL("takeover.config.ts", import.meta.url));
const TEN_MINUTES = 600_000;

/** No lease expires within a test, so whatever is taken over was taken early. */
async function openSite() {
  const servers = await createServices();
  const { databaseUrl } = servers;
  const redis = await startRedis({ folder: await scratchFolder() });
  onTestFinished(() => servers.stop().finally(() => redis.stop()));
  async function through(direct: string) {
    const proxy = await startTcpProxy([Number(new URL(direct).port)]);
    onTestFinished(() => proxy.close());
    return { ...proxy, url: Object.assign(new URL(direct), { port: proxy.port }).href };
  }
  const proxies = { postgres: await through(databaseUrl), redis: await through(redis.url) };
  const services = { databaseUrl: proxies.postgres.url, redisUrl: proxies.redis.url };
  const start = (role: string, env = {}, urls = {}) =>
    startProcess([role], {
      config,
      services: { ...services, ...urls },
      env: { TASKFLEET_ALLOW_HOSTS: "127.0.0.1", TASKFLEET_LEASE_MS: String(TEN_MINUTES), ...env },
    });
  await runCommand(["migrate"], { config, services });
  const client = createClient({ url: (await start("gateway")).gatewayUrl! });
  const until = join(await scratchFolder(), "go");
  const query = (text: string, values?: unknown[]) => queryOnce(databaseUrl, text, values);

  /** A new worker, and the tasks that it is running. No other may be taking jobs. */
  async function busyWorker(count: number, env = {}, urls = {}) {
    const worker = await start("worker", env, urls);
    const submit = () => client.submit({ text: "go", metadata: { until } });
    const ids = (await Promise.all(Array.from({ length: count }, submit))).map(({ id }) => id);
    for (const id of ids) await expect.poll(worker.output).toContain(`running ${id}`);
    return { ...worker, ids };
  }

  /** Kills a worker and waits until `successor` has its task. That shows that a takeover could have happened by now. */
  async function takeOverAnother(successor: () => Promise<unknown>) {
    const victim = await busyWorker(1);
    await successor();
    await victim.kill("SIGKILL");
    await expect.poll(async () => (await client.get(victim.ids[0]!)).attempts).toBe(2);
  }

  async function finish(ids: string[]) {
    await writeFile(until, "");
    return (await Promise.all(ids.map((id) => ended(client, id)))).map(({ text, attempts }) => [text, attempts]);
  }

  return { redis, proxies, through, client, query, start, busyWorker, takeOverAnother, finish };
}

describe("a worker's tasks", () => {
  it.for(["running", "started later"])("go to a worker that is %s, when it is killed", async (successorIs) => {
    const site = await openSite();
    const killed = await site.busyWorker(5);
    if (successorIs === "started later") await killed.kill("SIGKILL");
    const successor = await site.start("worker");
    await killed.kill("SIGKILL");

    expect(await site.finish(killed.ids)).toEqual(Array(5).fill([String(successor.pid), 2]));
    expect((await site.client.workers()).map(({ pid }) => pid)).toEqual([successor.pid]);
  });

  it("stay with it while it is frozen or blocked, also if Redis is flushed or restarts", async () => {
    const site = await openSite();
    const frozen = await site.busyWorker(2);
    frozen.signal("SIGSTOP");
    const blocked = await site.busyWorker(1, { BLOCKS: "1" });
    const redis = new Redis(site.redis.url);
    await redis.flushall().finally(() => redis.disconnect());
    let successor: Awaited<ReturnType<typeof site.start>> | undefined;
    await site.takeOverAnother(async () => (successor = await site.start("worker")));

    // The workers that judge them next have never known another Redis.
    await successor!.kill("SIGTERM");
    await site.redis.restart();
    await site.takeOverAnother(() => site.start("worker"));

    frozen.signal("SIGCONT");
    expect(await site.finish([...frozen.ids, ...blocked.ids])).toEqual(
      [frozen, frozen, blocked].map(({ pid }) => [String(pid), 1]),
    );
  });

  it("stay with it while it is frozen and everyone's way to Redis is cut", async () => {
    const site = await openSite();
    const frozen = await site.busyWorker(1);
    const witness = await site.start("worker");
    frozen.signal("SIGSTOP");
    site.proxies.redis.refuse(true);
    await expect.poll(witness.output).toContain("Redis is unreachable");
    site.proxies.redis.refuse(false);
    await silentFor(site, frozen.pid, "5 s");

    frozen.signal("SIGCONT");
    expect(await site.finish(frozen.ids)).toEqual([[String(frozen.pid), 1]]);
  });

  it("stay with it while it cannot reach Redis, also through an outage of Postgres", async () => {
    const site = await openSite();
    const ownWay = await site.through(site.redis.url);
    const cutOff = await site.busyWorker(2, {}, { redisUrl: ownWay.url });
    ownWay.refuse(true);
    await site.takeOverAnother(() => site.start("worker"));

    site.proxies.postgres.refuse(true);
    await silentFor(site, cutOff.pid, "3 s");
    site.proxies.postgres.refuse(false);
    const [{ now }] = await site.query("select now()");
    const heard = "select from taskfleet.workers where heard_at > $1::timestamptz + interval '3 s'";
    await expect.poll(() => site.query(heard, [now])).toHaveLength(2);

    expect(await site.finish(cutOff.ids)).toEqual(Array(2).fill([String(cutOff.pid), 1]));
  });
});

function silentFor({ query }: Awaited<ReturnType<typeof openSite>>, pid: number, interval: string) {
  const silent = "select from taskfleet.workers where pid = $1 and heard_at < now() - $2::interval";
  return expect.poll(() => query(silent, [pid, interval])).toHaveLength(1);
}

describe("a retry", () => {
  it.for([
    ["fast", TEN_MINUTES, 0],
    ["right, for one whose clock is slow", 0, -TEN_MINUTES],
  ] as const)("runs after its worker stops, whose clock is %s", async ([, firstSkew, secondSkew]) => {
    const site = await openSite();
    const first = await site.start("worker", { CLOCK_SKEW_MS: String(firstSkew), FAILS: "1" });
    const { id } = await site.client.submit("go");
    await expect.poll(async () => (await site.client.get(id)).attempts).toBe(3);
    await expect.poll(async () => (await site.client.get(id)).waiting?.reason).toBe("retry");
    await first.kill("SIGTERM");

    const second = await site.start("worker", { CLOCK_SKEW_MS: String(secondSkew) });
    await expect.poll(async () => (await site.client.get(id)).text, { timeout: 30_000 }).toBe(String(second.pid));
  });

  it("is not started early by a worker whose clock is fast", async () => {
    const site = await openSite();
    await site.query(`
      create table early (task_id uuid);
      create function note_early() returns trigger language plpgsql as
        'begin insert into early select new.task_id where new.claimed_at < new.due_at; return new; end';
      create trigger note_early before insert on taskfleet.leases for each row execute function note_early()`);
    await Promise.all([0, TEN_MINUTES].map((ms) => site.start("worker", { CLOCK_SKEW_MS: String(ms), FAILS: "1" })));
    await Promise.all(Array.from({ length: 10 }, () => site.client.submit("go")));
    await expect.poll(() => site.query("select from taskfleet.tasks where attempts < 3")).toHaveLength(0);
    expect(await site.query("select from early")).toHaveLength(0);
  });
});

it("signs a webhook with the right time, whatever its sender's clock says", async () => {
  const [site, receiver] = await Promise.all([openSite(), startReceiver()]);
  onTestFinished(() => receiver.stop());
  const hook = receiver.endpoint();
  await site.start("worker", { CLOCK_SKEW_MS: String(TEN_MINUTES) });
  const { id } = await site.client.submit({ text: "go", webhook: { url: hook.url } });
  await expect.poll(() => hook.posts.length).toBeGreaterThan(0);
  expect(verify(hook.posts[0]!, await site.client.webhookSecret())).toMatchObject({ task: { id } });
});
