import { Redis } from "ioredis";
import { afterAll, beforeAll, expect, test } from "vitest";
import { createClient, type Client } from "../../sdk/client/index.ts";
import { projectFolder, runCommand, spawnProcess, startProcess, type CommandOptions } from "../support/processes.ts";
import { startReceiver, typeOf, verify, type Post, type Receiver } from "../support/receiver.ts";
import { createServices, queryOnce, type Services } from "../support/services.ts";

const LIFE = ["task.submitted", "task.working", "task.completed"];
const secret = `whsec_${btoa("a secret from the environment")}`;
const config = `export default { agents: [{ name: "parrot", description: "Repeats", run: ({ text }) => text }] }`;

let services: Services;
let receiver: Receiver;
let gateway: Awaited<ReturnType<typeof spawnProcess>>;
let client: Client;
let options: CommandOptions;

beforeAll(async () => {
  [services, receiver] = await Promise.all([createServices(), startReceiver()]);
  const env = {
    TASKFLEET_LEASE_MS: "1500",
    TASKFLEET_ALLOW_HOSTS: `127.0.0.1:${receiver.port}`,
    TASKFLEET_WEBHOOK_SECRET: secret,
  };
  options = { services, env, cwd: await projectFolder({ "taskfleet.config.mjs": config }) };
  await runCommand(["migrate"], options);
  gateway = await spawnProcess(["gateway"], options);
  client = createClient({ url: gateway.gatewayUrl! });
});
afterAll(async () => {
  await gateway.kill("SIGKILL");
  receiver.stop();
  await services.stop();
});

const finals = (posts: Post[]) => posts.filter((post) => typeOf(post) === "task.completed");

test("the final event outlives three 503s, two killed senders and a flushed Redis, under one webhook-id", async () => {
  // The first sender dies between two attempts, and the second in the middle of one.
  const answers = [503, 503, undefined, 503, 200];
  const hook = receiver.endpoint((post) => {
    post.response.setHeader("Retry-After", "3600");
    return typeOf(post) === "task.completed" ? answers[finals(hook.posts).length - 1] : 200;
  });
  const first = await startProcess(["worker"], options);
  const { id: taskId } = await client.submit({ text: "Hi", webhook: { url: hook.url }, wait: true });
  const { id } = (await client.deliveries({ taskId })).items[0]!;
  const attempted = (count: number) =>
    expect.poll(async () => (await client.delivery(id)).attempts).toHaveLength(count);
  const letAnHourPass = () =>
    queryOnce(services.databaseUrl, "update taskfleet.deliveries set due_at = now() where id = $1", [id]);
  await attempted(1);
  await first.kill("SIGKILL");

  const redis = new Redis(services.redisUrl);
  await redis.flushall();
  redis.disconnect();
  await letAnHourPass();
  const second = await startProcess(["worker"], options);
  await attempted(2);
  await letAnHourPass();
  await expect.poll(() => finals(hook.posts)).toHaveLength(3);
  await second.kill("SIGKILL");

  await startProcess(["worker"], options);
  await attempted(4);
  await letAnHourPass();
  await attempted(5);

  const { state, attempts } = await client.delivery(id);
  expect(state).toBe("delivered");
  expect(attempts.map(({ status }) => status)).toEqual([503, 503, null, 503, 200]);
  expect(attempts[2]!.error).toMatch(/sender died/);
  expect(await client.webhookSecret()).toBe(secret);
  for (const post of finals(hook.posts)) {
    expect(post.id).toBe(id);
    expect(verify(post, secret)).toMatchObject({ task: { id: taskId, text: "Hi" } });
  }
});

test("two senders keep each task's order, and a post that outlasts the lease is sent once", async () => {
  await Promise.all([startProcess(["worker"], options), startProcess(["worker"], options)]);
  const slow = receiver.endpoint((_post, count) => (count === 1 ? undefined : 200));
  const hook = receiver.endpoint();
  await client.submit({ text: "Hi", webhook: { url: slow.url } });
  await expect.poll(slow.types).toEqual(["task.submitted"]);

  const submit = () => client.submit({ text: "Hi", webhook: { url: hook.url } });
  const tasks = await Promise.all(Array.from({ length: 50 }, submit));
  await expect.poll(() => finals(hook.posts)).toHaveLength(tasks.length);
  for (const { id } of tasks) expect(hook.posts.filter(({ body }) => body.task.id === id).map(typeOf)).toEqual(LIFE);

  const sentAt = Number(slow.posts[0]!.headers["webhook-timestamp"]) * 1_000;
  await expect.poll(() => Date.now() - sentAt).toBeGreaterThan(3_000);
  slow.posts[0]!.response.end();
  await expect.poll(slow.types).toEqual(LIFE);
});

test("a host that the setting does not allow is never connected to, and the log says how to allow it", async () => {
  const other = await startReceiver();
  const worker = await startProcess(["worker"], options);
  const { id: taskId } = await client.submit({ text: "Hi", webhook: { url: other.endpoint().url }, wait: true });

  await expect.poll(async () => (await client.deliveries({ taskId, state: "failed" })).items).toHaveLength(3);
  const { items } = await client.deliveries({ taskId });
  expect(items[0]!.attempts).toMatchObject([{ error: expect.stringContaining("add it to TASKFLEET_ALLOW_HOSTS") }]);
  expect(other.connections()).toBe(0);
  other.stop();

  // A post in flight does not keep a worker from stopping, and is left for the next.
  const hanging = receiver.endpoint(() => undefined);
  await client.submit({ text: "Hi", webhook: { url: hanging.url } });
  await expect.poll(() => hanging.posts).toHaveLength(1);
  expect(await worker.kill("SIGTERM")).toMatchObject({ code: 0 });
  expect(worker.output()).toContain("a webhook delivery has failed");
  const left = await client.delivery(hanging.posts[0]!.id);
  expect(left).toMatchObject({ state: "pending", attempts: [{ error: "The sender was stopping" }] });
});
