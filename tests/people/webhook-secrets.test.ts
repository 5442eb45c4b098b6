import { randomUUID } from "node:crypto";
import { afterAll, beforeAll, expect, test } from "vitest";
import type { Client } from "../../sdk/client/index.ts";
import { rpc, says, V1 } from "../gateway/a2a-rig.ts";
import { startKeyedFleet, type KeyedFleet } from "../security/keyed-fleet.ts";
import { runCommand } from "../support/processes.ts";
import { signersOf, type Post } from "../support/receiver.ts";

let fleet: KeyedFleet;
let operator: Client;
beforeAll(async () => {
  fleet = await startKeyedFleet();
  operator = (await fleet.addKey({ scopes: ["deployment"] })).client;
});
afterAll(() => fleet.stop());

const deployment = true;
const addTenant = (tenant?: string) => fleet.addKey({ tenant, scopes: ["tasks", "admin"] });

async function nextPost(client: Client): Promise<Post> {
  const hook = fleet.receiver.endpoint();
  await client.submit({ text: "Hello", webhook: { url: hook.url } });
  await expect.poll(() => hook.posts.length).toBeGreaterThan(0);
  return hook.posts[0]!;
}

async function nextStandingPost(client: Client): Promise<Post> {
  const { id } = await client.submit({ text: "approve", wait: true });
  const find = () => fleet.standing.posts.find(({ body }) => body.task.id === id);
  await expect.poll(find).toBeDefined();
  return find()!;
}

test("each tenant's posts, A2A's too, are signed with its secret alone, and standing ones with the deployment's", async () => {
  const [ann, bob] = [await addTenant("default"), await addTenant()];
  // Bob's first post comes before anybody has asked for his secret.
  const [anns, bobs] = [await nextPost(ann.client), await nextPost(bob.client)];
  const push = fleet.receiver.endpoint();
  const request = says("Hello", {}, { taskPushNotificationConfig: { url: push.url } });
  await rpc(`${fleet.url}/a2a/router`, "SendMessage", request, { ...V1, ...bob.headers });
  await expect.poll(() => push.posts.length).toBeGreaterThan(0);

  const secrets = {
    ann: await ann.client.webhookSecret(),
    bob: await bob.client.webhookSecret(),
    deployment: (await operator.readWebhookSecret({ deployment })).secret,
  };
  const posts = [anns, bobs, push.posts[0]!, await nextStandingPost(ann.client)];
  expect(posts.map((post) => signersOf(post, secrets))).toEqual([["ann"], ["bob"], ["bob"], ["deployment"]]);

  // Naming the standing webhook's URL gets nothing signed for it.
  const { id } = await bob.client.submit({ text: "Hello", webhook: { url: fleet.standing.url } });
  const asked = () => fleet.standing.posts.find(({ body }) => body.task.id === id);
  await expect.poll(() => asked() && signersOf(asked()!, secrets)).toEqual(["bob"]);
});

test("a new tenant gets one secret, however many ask at once", async () => {
  const { client } = await addTenant();
  expect(new Set(await Promise.all(Array.from({ length: 8 }, () => client.webhookSecret()))).size).toBe(1);
});

test("after a rotation every post, a retry too, carries both signatures until the stated time", async () => {
  const { client, tenant } = await addTenant();
  const bystander = await addTenant();
  const [old, others] = [await client.webhookSecret(), await bystander.client.readWebhookSecret()];
  const hook = fleet.receiver.endpoint((_post, count) => (count === 1 ? undefined : 200));
  await client.submit({ text: "Hello", webhook: { url: hook.url } });
  await expect.poll(() => hook.posts.length).toBe(1);

  const { secret: fresh, previous } = await client.rotateWebhookSecret({ overlapSeconds: 7_200 });
  expect(Math.round((Date.parse(previous[0]!.endsAt!) - Date.now()) / 3_600_000)).toBe(2);
  hook.posts[0]!.response.writeHead(503).end();
  await expect.poll(() => hook.posts.length).toBe(4);
  expect(hook.posts[1]!.id).toBe(hook.posts[0]!.id);
  const both = ["old", "fresh"];
  expect(hook.posts.map((post) => signersOf(post, { old, fresh }))).toEqual([["old"], both, both, both]);
  expect(await bystander.client.readWebhookSecret()).toEqual(others);

  await fleet.query(
    `update taskfleet.webhook_secrets set previous = jsonb_set(previous, '{0,endsAt}', to_jsonb(now())) where tenant = $1`,
    [tenant],
  );
  expect(signersOf(await nextPost(client), { old, fresh })).toEqual(["fresh"]);
  expect(await client.readWebhookSecret()).toEqual({ secret: fresh, previous: [] });
});

test("rotations at once lose no secret and cut no stated time short, up to a limit that a leak is not held to", async () => {
  const { client } = await addTenant();
  const first = await client.webhookSecret();
  const second = await client.rotateWebhookSecret();
  const more = await Promise.all(Array.from({ length: 9 }, () => client.rotateWebhookSecret({ overlapSeconds: 600 })));
  const all = Object.fromEntries([first, second.secret, ...more.map(({ secret }) => secret)].entries());
  expect(signersOf(await nextPost(client), all)).toHaveLength(11);
  expect((await client.readWebhookSecret()).previous.at(-1)).toEqual(second.previous[0]);
  await expect(client.rotateWebhookSecret()).rejects.toThrow("10 previous secrets still sign");

  const { secret: last } = await client.rotateWebhookSecret({ overlapSeconds: 0 });
  expect(signersOf(await nextPost(client), { ...all, last })).toEqual(["last"]);
});

test("the deployment's secret rotates in the same way, and a previous one can be ended alone", async () => {
  const { client } = await addTenant();
  const { secret: old } = await operator.readWebhookSecret({ deployment });
  const { secret: fresh } = await operator.rotateWebhookSecret({ deployment });
  expect(signersOf(await nextStandingPost(client), { old, fresh })).toEqual(["old", "fresh"]);
  expect(await operator.endPreviousWebhookSecrets({ deployment })).toEqual({ secret: fresh, previous: [] });
  expect(signersOf(await nextStandingPost(client), { old, fresh })).toEqual(["fresh"]);
});

test("a rotation needs no body, and a bad one changes nothing", async () => {
  const { client, headers } = await addTenant();
  const before = await client.readWebhookSecret();
  const rotate = (body?: string) => fetch(`${fleet.url}/api/webhook-secret/rotate`, { method: "POST", headers, body });
  for (const body of ['{"overlapSeconds": -1}', '{"overlapSeconds": 1e9}', '{"overlap": 0}', "{"]) {
    expect((await rotate(body)).status, body).toBe(400);
  }
  expect(await client.readWebhookSecret()).toEqual(before);
  const reply = await rotate();
  expect(reply.headers.get("cache-control")).toBe("no-store");
  expect(await reply.json()).toMatchObject({ previous: [{ endsAt: expect.any(String) }] });
});

test("the commands print the secret alone on stdout", async () => {
  const { client, key } = await addTenant(randomUUID());
  const run = (...args: string[]) =>
    runCommand(["webhook-secret", ...args], { env: { TASKFLEET_URL: fleet.url, TASKFLEET_API_KEY: key } });
  const [rotated, unitless, refused] = await Promise.all([
    run("rotate", "--overlap", "7d"),
    run("rotate", "--overlap", "24"),
    run("show", "--deployment"),
  ]);
  const { secret, previous } = await client.readWebhookSecret();
  expect(rotated).toMatchObject({
    code: 0,
    stdout: `${secret}\n`,
    stderr: expect.stringContaining("signs too, until"),
  });
  expect(previous.map(({ endsAt }) => Math.round((Date.parse(endsAt!) - Date.now()) / 86_400_000))).toEqual([7]);
  expect(unitless).toMatchObject({ code: 1, stderr: expect.stringContaining("with its unit") });
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining("the scope deployment") });
  expect(JSON.parse((await run("end-previous", "--json")).stdout)).toEqual({ secret, previous: [] });
});
