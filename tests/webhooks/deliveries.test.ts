import { randomBytes, randomUUID } from "node:crypto";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { prepareDatabase } from "../../apps/launcher/prepare-database.ts";
import type { Approval } from "../../sdk/client/index.ts";
import { WebhookEvent } from "../../sdk/client/webhooks.ts";
import { inFlightLimits } from "../../workers/webhooks/receivers.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { ended, pendingApprovals } from "../support/notes.ts";
import { startReceiver, typeOf, verify, type Receiver } from "../support/receiver.ts";
import { agents, allowHosts } from "./agents.ts";

const LIFE = ["task.submitted", "task.working", "task.completed"];
const standingSecret = `whsec_${randomBytes(32).toString("base64")}`;

let fleet: TestFleet;
let receiver: Receiver;
let approvals: ReturnType<Receiver["endpoint"]>;
let failures: typeof approvals;

beforeAll(async () => {
  receiver = await startReceiver();
  approvals = receiver.endpoint();
  failures = receiver.endpoint();
  fleet = await startTestFleet(
    {
      agents,
      webhooks: [{ url: approvals.url, events: ["approval.*"], secret: standingSecret }],
      include: [{ webhooks: [{ url: failures.url, events: ["task.failed"] }] }],
    },
    { settings: { allowHosts, leaseMs: 3_000 } },
  );
});
afterAll(async () => {
  await fleet.stop();
  receiver.stop();
});

const submit = (url: string, agent = "parrot") => fleet.client.submit({ agent, text: "你好 👋", webhook: { url } });

/** Oldest first. */
const logOf = async (taskId: string, url: string) =>
  (await fleet.client.deliveries({ taskId })).items.filter((delivery) => delivery.url === url).toReversed();

const statesOf = async (taskId: string, url: string) => (await logOf(taskId, url)).map(({ state }) => state);

/** The first delivery, once it has had this many attempts. */
async function afterAttempts(taskId: string, url: string, count: number) {
  await expect.poll(async () => (await logOf(taskId, url))[0]?.attempts.length).toBe(count);
  return (await logOf(taskId, url))[0]!;
}

describe("a task's webhook", () => {
  test("gets a small file whole, and only the name of one of over 4 MiB", async () => {
    const hook = receiver.endpoint();
    const [small, large] = [30_000, 4_300_000].map((size) => ({
      name: `${size}`,
      bytes: randomBytes(size).toString("base64"),
    }));
    await fleet.client.submit({ agent: "parrot", text: "see", files: [small!, large!], webhook: { url: hook.url } });
    await expect.poll(hook.types).toEqual(LIFE);
    expect(hook.posts.map(({ body }) => body.task.input.files)).toEqual(LIFE.map(() => [small, { name: large!.name }]));
  });

  test("gets each state in order, with the task as it then was, signed with the tenant's secret", async () => {
    const hook = receiver.endpoint();
    const { id } = await fleet.client.wait((await submit(hook.url, "planner")).id);
    const finished = await fleet.client.answer(id, { text: "Paris", wait: true });

    await expect
      .poll(hook.types)
      .toEqual(["task.submitted", "task.working", "task.input-required", "task.working", "task.completed"]);
    const secret = await fleet.client.webhookSecret();
    const tasks = hook.posts.map((post) => WebhookEvent.parse(verify(post, secret)).task!);
    expect(tasks.map(({ state }) => `task.${state}`)).toEqual(hook.types());
    expect(tasks[2]).toMatchObject({ text: "Which city?", artifacts: [{ text: "draft" }] });
    expect(tasks[4]).toEqual(finished);
    expect(hook.posts[0]!.headers["content-type"]).toBe("application/json");
    await expect.poll(() => statesOf(id, hook.url)).toEqual(Array(5).fill("delivered"));

    // Long after the task has moved on, a redelivery is the same post.
    for (const first of [hook.posts[0]!, hook.posts[2]!]) {
      const count = hook.posts.length;
      await fleet.client.redeliver(first.id);
      await expect.poll(() => hook.posts[count]).toMatchObject({ id: first.id, raw: first.raw });
    }
  });

  test("is signed with its own secret, and a password in its URL is sent but not logged", async () => {
    const hook = receiver.endpoint();
    const secret = randomBytes(32).toString("base64");
    const url = ` ${hook.url.replace("http://", "HTTP://ops:p%40ss@")}#top\n`;
    const { id } = await fleet.client.submit({ text: "Hi", webhook: { url, secret: `${secret}\n` } });

    await expect.poll(hook.types).toEqual(LIFE);
    const fleetSecret = await fleet.client.webhookSecret();
    for (const post of hook.posts) {
      expect(verify(post, secret)).toMatchObject({ task: { id } });
      expect(() => verify(post, fleetSecret)).toThrow("No matching signature");
      expect(post.headers.authorization).toBe(`Basic ${btoa("ops:p@ss")}`);
    }
    expect(await logOf(id, hook.url)).toHaveLength(3);
  });

  test("is told once although the request is repeated, and goes on to the task's retry", async () => {
    const hook = receiver.endpoint();
    const request = { agent: "broken", text: "Hi", webhook: { url: hook.url }, wait: true };
    const options = { idempotencyKey: randomUUID() };
    const { id } = await fleet.client.submit(request, options);
    await fleet.client.submit(request, options);
    const elsewhere = fleet.client.submit({ ...request, webhook: { url: `${hook.url}?other` } }, options);
    await expect(elsewhere).rejects.toMatchObject({ code: "idempotency_conflict" });
    const retry = await ended(fleet.client, (await fleet.client.retry(id)).id);

    for (const taskId of [id, retry.id]) {
      const types = ["task.submitted", "task.working", "task.failed"];
      expect((await logOf(taskId, hook.url)).map(({ type }) => type)).toEqual(types);
      const told = () => failures.posts.filter(({ body }) => body.task.id === taskId).map(({ body }) => body);
      await expect.poll(told).toMatchObject([{ type: "task.failed", task: { error: { message: "No such order" } } }]);
    }
  });

  test.each([
    [{ url: "hooks.test/x" }, "webhook.url: Expected an http:// or https:// URL"],
    [{ url: "ftp://hooks.test/x" }, "webhook.url: Expected an http"],
    [{ url: "", secret: "my-secret" }, 'webhook.secret: Expected "whsec_"'],
  ])("%j is refused with the cause", async (webhook, message) => {
    await expect(fleet.client.submit({ text: "Hi", webhook })).rejects.toThrow(message);
  });

  test("with a URL that is too long once it is encoded is refused", async () => {
    await expect(submit(`${receiver.endpoint().url}?${"é".repeat(400)}`)).rejects.toThrow("at most 2000 characters");
  });

  test("costs a task that has none no row", async () => {
    const { id } = await fleet.client.submit({ text: "Hi", wait: true });
    expect((await fleet.client.deliveries({ taskId: id })).items).toEqual([]);
  });
});

describe("approvals", () => {
  const about = (approvalId: string) => approvals.posts.filter(({ body }) => body.approval.id === approvalId);
  const expire = (id: string) => fleet.query("update taskfleet.waits set expires_at = now() where id = $1", [id]);

  async function callDirectly(cents: number) {
    const reply = await fetch(new URL("/tools/call", fleet.toolsUrl), {
      method: "POST",
      headers: { "content-type": "application/json", authorization: `Bearer ${fleet.settings.toolsToken}` },
      body: JSON.stringify({ name: "refund", arguments: { cents } }),
    });
    await reply.text();
    const { items } = await fleet.client.approvals({ state: "pending" });
    return items.find(({ summary }) => summary === `Refund ${cents}`)!;
  }

  test("a child's reaches the root's webhook and the standing one, each as it then stood", async () => {
    const hook = receiver.endpoint();
    const { id } = await fleet.client.wait((await submit(hook.url, "boss")).id);
    // A post is for no one caller, so it does not say who may decide.
    const posted = ({ mayDecide: _mayDecide, ...approval }: Approval) => approval;
    const [pending] = (await pendingApprovals(fleet.client, id)).map(posted);
    const decided = posted(await fleet.client.approve(pending!.id, { comment: "Fine" }));

    const asking = ["approval.requested", "task.input-required", "approval.decided", "task.working"];
    await expect.poll(hook.types).toEqual(["task.submitted", "task.working", ...asking, "task.completed"]);
    await expect.poll(() => about(decided.id)).toHaveLength(2);
    await fleet.client.redeliver(about(decided.id)[0]!.id);
    await expect.poll(() => about(decided.id)).toHaveLength(3);
    const requested = { type: "approval.requested", task: { id, state: "input-required" }, approval: pending };
    expect(about(decided.id).map((post) => verify(post, standingSecret))).toMatchObject([
      requested,
      { type: "approval.decided", task: { id }, approval: decided },
      requested,
    ]);
  });

  test("one that expires says so", async () => {
    const { id } = await fleet.client.submit({ agent: "clerk", text: "Refund", wait: true });
    const [pending] = await pendingApprovals(fleet.client, id);
    await expire(pending!.id);
    await expect.poll(() => about(pending!.id).map(typeOf)).toEqual(["approval.requested", "approval.expired"]);
  });

  test("a direct MCP caller's count too, once however often it asks", async () => {
    const [rejected] = await Promise.all([callDirectly(1), callDirectly(1), callDirectly(1)]);
    const expired = await callDirectly(2);
    await Promise.all([fleet.client.reject(rejected.id), expire(expired.id)]);

    await expect.poll(() => about(expired.id).map(typeOf)).toEqual(["approval.requested", "approval.expired"]);
    await expect
      .poll(() => about(rejected.id).map(({ body }) => body))
      .toMatchObject([
        { type: "approval.requested", task: null, approval: { state: "pending", taskId: null } },
        { type: "approval.decided", task: null, approval: { state: "rejected", decidedBy: "local" } },
      ]);
  });
});

describe("a receiver that fails", () => {
  test("gets the same post again, and the later ones only after it; the log has each attempt", async () => {
    const hook = receiver.endpoint(({ response }, count) => {
      if (count === 1) return void response.destroy();
      return count === 2 ? 500 : 204;
    });
    const { id } = await submit(hook.url);

    await expect.poll(hook.types).toEqual(["task.submitted", "task.submitted", ...LIFE]);
    expect(new Set(hook.posts.map((post) => post.id)).size).toBe(3);
    expect(await fleet.client.delivery(hook.posts[0]!.id)).toMatchObject({
      taskId: id,
      state: "delivered",
      nextAttemptAt: null,
      attempts: [{ status: null, error: "socket hang up" }, { status: 500, reply: "Answered 500" }, { status: 204 }],
    });
  });

  test("is left alone for its Retry-After, unless somebody redelivers", async () => {
    const hook = receiver.endpoint(({ response }, count) => {
      response.setHeader("Retry-After", "3600");
      return count === 1 ? 429 : 200;
    });
    const { id } = await ended(fleet.client, (await submit(hook.url)).id);
    const { attempts, nextAttemptAt } = await afterAttempts(id, hook.url, 1);
    expect(Date.parse(nextAttemptAt!) - Date.parse(attempts[0]!.at)).toBeGreaterThanOrEqual(3_600_000);

    await fleet.client.redeliver((await logOf(id, hook.url))[2]!.id);
    await expect.poll(hook.types).toEqual(["task.submitted", ...LIFE]);
  });

  test("is given up after a day, and then gets the next post", async () => {
    const hook = receiver.endpoint((post) => (typeOf(post) === "task.submitted" ? 500 : 200));
    const { id } = await submit(hook.url);
    const backdate = "update taskfleet.deliveries set trying_since = now() - interval '1 day' where task_id = $1";
    await fleet.query(backdate, [id]);

    await expect.poll(() => statesOf(id, hook.url)).toEqual(["failed", "delivered", "delivered"]);
    const { items } = await fleet.client.deliveries({ taskId: id, state: "failed" });
    expect(items).toMatchObject([{ type: "task.submitted" }]);
  });

  test("gets nothing more after a 410, until somebody redelivers", async () => {
    const hook = receiver.endpoint((_post, count) => (count === 1 ? 410 : 200));
    const { id } = await fleet.client.wait((await submit(hook.url, "planner")).id);
    await expect.poll(() => statesOf(id, hook.url)).toEqual(["failed", "canceled", "canceled"]);
    expect(hook.posts).toHaveLength(1);

    await fleet.client.redeliver((await logOf(id, hook.url))[2]!.id);
    await fleet.client.cancel(id);
    await expect.poll(hook.types).toEqual(["task.submitted", "task.input-required", "task.canceled"]);
  });

  test("is not followed to where it redirects", async () => {
    const elsewhere = receiver.endpoint();
    const hook = receiver.endpoint(({ response }) => {
      response.setHeader("Location", elsewhere.url).setHeader("Retry-After", "3600");
      return 307;
    });
    const { id } = await submit(hook.url);
    expect(await afterAttempts(id, hook.url, 1)).toMatchObject({ state: "pending", attempts: [{ status: 307 }] });
    expect(elsewhere.posts).toEqual([]);
  });

  test("by hanging delays no other, on its own server or elsewhere", async () => {
    const server = await startReceiver();
    onTestFinished(() => server.stop());
    const hanging = server.endpoint(() => undefined);
    const tasks = await Promise.all(Array.from({ length: inFlightLimits.url * 3 }, () => submit(hanging.url)));
    await expect.poll(() => hanging.posts.length).toBe(inFlightLimits.url);

    for (const hook of [server.endpoint(), receiver.endpoint()]) {
      await submit(hook.url);
      await expect.poll(hook.types).toEqual(LIFE);
    }
    expect(hanging.posts.filter(({ response }) => !response.destroyed)).toHaveLength(inFlightLimits.url);

    hanging.answer = () => 200;
    for (const { response } of hanging.posts) response.end();
    await expect.poll(() => hanging.posts.length).toBe(tasks.length * LIFE.length);
    for (const { id } of tasks)
      expect(hanging.posts.filter(({ body }) => body.task.id === id).map(typeOf)).toEqual(LIFE);
  });
});

describe("the log", () => {
  test("is paged, newest first", async () => {
    const { id: taskId } = await ended(fleet.client, (await submit(receiver.endpoint().url)).id);
    const first = await fleet.client.deliveries({ taskId, limit: 2 });
    const second = await fleet.client.deliveries({ taskId, limit: 2, cursor: first.nextCursor! });
    expect([...first.items, ...second.items].map(({ type }) => type)).toEqual(LIFE.toReversed());
    expect(second.nextCursor).toBeNull();
    await expect(fleet.client.deliveries({ cursor: "next" })).rejects.toMatchObject({ status: 400 });
  });

  test("hides another tenant's deliveries as it does unknown ones", async () => {
    const hook = receiver.endpoint();
    const { id: taskId } = await submit(hook.url);
    await expect.poll(hook.types).toEqual(LIFE);
    await fleet.query("update taskfleet.deliveries set tenant = 'other' where task_id = $1", [taskId]);

    expect((await fleet.client.deliveries({ taskId })).items).toEqual([]);
    for (const id of [hook.posts[0]!.id, randomUUID(), "none"]) {
      await expect(fleet.client.delivery(id)).rejects.toMatchObject({ status: 404 });
      await expect(fleet.client.redeliver(id)).rejects.toMatchObject({ status: 404 });
    }
  });
});

test("a standing webhook that leaves the config loses its pending posts, and the secret outlives migrations", async () => {
  failures.answer = ({ response }) => (response.setHeader("Retry-After", "3600"), 503);
  const secret = await fleet.client.webhookSecret();
  const before = await fleet.client.submit({ agent: "broken", text: "Hi", wait: true });
  const { id } = await afterAttempts(before.id, failures.url, 1);

  await prepareDatabase(fleet.settings.databaseUrl, flattenConfig({ agents }));
  const after = await fleet.client.submit({ agent: "broken", text: "Hi", wait: true });
  expect(await statesOf(before.id, failures.url)).toEqual(["canceled"]);
  expect(await statesOf(after.id, failures.url)).toEqual([]);
  await expect(fleet.client.redeliver(id)).rejects.toThrow("has been removed");
  expect(await fleet.client.webhookSecret()).toBe(secret);
});
