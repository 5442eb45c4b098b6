import { TaskPushNotificationConfig } from "@a2a-js/sdk";
import { RequestMalformedError, TaskNotFoundError } from "@a2a-js/sdk/errors";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { bindings, officialClient, rpc, says, statesOf } from "../gateway/a2a-rig.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { ended } from "../support/notes.ts";
import { startReceiver, verify, type Post, type Receiver } from "../support/receiver.ts";
import { agents, allowHosts } from "./agents.ts";

let fleet: TestFleet;
let receiver: Receiver;

beforeAll(async () => {
  receiver = await startReceiver();
  fleet = await startTestFleet({ agents }, { settings: { allowHosts, grpcPort: 0 } });
});
afterAll(async () => {
  await fleet.stop();
  receiver.stop();
});

const bearer = { scheme: "Bearer", credentials: "abc" };
const bodies = (posts: Post[]) => posts.map(({ body }) => body);

/** The states that posts of either version tell of. */
const states = (posts: Post[]) =>
  bodies(posts).flatMap((body) => (body.kind ? body.status.state.toUpperCase().replace("-", "_") : statesOf([body])));

describe.each(bindings)("over %s", (binding) => {
  let a2a: Awaited<ReturnType<typeof officialClient>>;
  beforeAll(async () => {
    a2a = await officialClient(fleet.url, "planner", binding);
  });

  const asking = async () => (await a2a.send(says("A trip"))).id;
  const create = (config: object) =>
    a2a.client.createTaskPushNotificationConfig(TaskPushNotificationConfig.fromJSON(config));
  const get = (taskId: string, id: string) => a2a.client.getTaskPushNotificationConfig({ tenant: "", taskId, id });
  const remove = (taskId: string, id: string) =>
    a2a.client.deleteTaskPushNotificationConfig({ tenant: "", taskId, id });
  const list = async (taskId: string) =>
    (await a2a.client.listTaskPushNotificationConfig({ tenant: "", taskId, pageSize: 0, pageToken: "" })).configs;

  test("an inline config gets every state, signed and with its credentials", async () => {
    const hook = receiver.endpoint();
    const taskPushNotificationConfig = { url: hook.url, token: "t-1", authentication: bearer };
    const { id } = await a2a.send(says("A trip", {}, { taskPushNotificationConfig }));
    await a2a.send(says("Rome", { taskId: id }));

    await expect.poll(() => states(hook.posts).at(-1)).toBe("COMPLETED");
    const changes = states(hook.posts).filter((state, index, all) => state !== all[index - 1]);
    expect(changes).toEqual(["SUBMITTED", "WORKING", "INPUT_REQUIRED", "WORKING", "COMPLETED"]);
    const secret = await fleet.client.webhookSecret();
    const contentType = binding === "0.3" ? "application/json" : "application/a2a+json";
    for (const post of hook.posts) {
      expect(verify(post, secret)).toEqual(post.body);
      expect(post.headers).toMatchObject({
        authorization: "Bearer abc",
        "x-a2a-notification-token": "t-1",
        "content-type": contentType,
      });
    }
  });

  test("configs are created, replaced, read, listed and deleted; a deleted one gets no more posts", async () => {
    const [kept, deleted] = [receiver.endpoint(), receiver.endpoint()];
    const taskId = await asking();
    const first = await create({ taskId, url: deleted.url, authentication: bearer });
    await create({ taskId, id: "mine", url: kept.url, token: "old" });
    const second = await create({ taskId, id: "mine", url: kept.url, token: "new" });

    expect(first).toMatchObject({ taskId, url: deleted.url, authentication: bearer });
    expect(await get(taskId, first.id)).toEqual(first);
    expect(await list(taskId)).toEqual([first, second]);
    await remove(taskId, first.id);
    await remove(taskId, first.id);
    expect(await list(taskId)).toEqual([second]);

    await a2a.cancel(taskId);
    await expect.poll(() => states(kept.posts)).toEqual(["CANCELED"]);
    expect(kept.posts[0]!.headers["x-a2a-notification-token"]).toBe("new");
    expect((await fleet.client.deliveries({ taskId })).items).toMatchObject([{ url: kept.url }]);
    expect(deleted.posts).toEqual([]);
  });

  test("each fault has its own error", async () => {
    const { url } = receiver.endpoint();
    const taskId = await asking();
    const others = await fleet.client.submit({ agent: "parrot", text: "Hi" });
    for (const missing of [
      get(taskId, "none"),
      list("none"),
      remove("none", "a"),
      create({ taskId: others.id, url }),
    ].map((call) => call.catch((error: unknown) => error))) {
      expect(await missing).toBeInstanceOf(TaskNotFoundError);
    }
    for (const bad of [
      { url: "nowhere" },
      { url, token: "a\r\nb: c" },
      { url, authentication: { credentials: "x" } },
    ]) {
      await expect(create({ taskId, ...bad })).rejects.toBeInstanceOf(RequestMalformedError);
    }
  });
});

describe("bodies", () => {
  const planner = () => `${fleet.url}/a2a/planner`;

  test("1.0 gets stream events: states and whole artifacts, and no tokens", async () => {
    const hook = receiver.endpoint();
    const a2a = await officialClient(fleet.url, "planner");
    const { id: taskId, contextId } = await a2a.send(says("A trip"));
    await a2a.send(says("Rome", { taskId }, { taskPushNotificationConfig: { url: hook.url } }));

    const status = (state: string) => ({ statusUpdate: { taskId, contextId, status: { state } } });
    const artifact = (name: string, text: string) => ({
      artifactUpdate: { taskId, contextId, lastChunk: true, artifact: { name, parts: [{ text }] } },
    });
    await expect
      .poll(() => bodies(hook.posts))
      .toMatchObject([
        status("TASK_STATE_WORKING"),
        artifact("plan", "to Rome"),
        artifact("answer", "Off to Rome"),
        status("TASK_STATE_COMPLETED"),
      ]);
  });

  test("0.3 gets the whole task, and may read its config without naming it", async () => {
    const hook = receiver.endpoint();
    const legacy = (method: string, params: object) =>
      rpc(planner(), method, params, { "Content-Type": "application/json" });
    const message = { kind: "message", messageId: "m-1", role: "user", parts: [{ kind: "text", text: "A trip" }] };
    const configuration = { blocking: true, pushNotificationConfig: { url: hook.url } };
    const { id } = (await legacy("message/send", { message, configuration })).result;
    await fleet.client.answer(id, "Oslo");

    await expect.poll(() => states(hook.posts).at(-1)).toBe("COMPLETED");
    expect(states(hook.posts).join(" ")).toBe("SUBMITTED WORKING WORKING INPUT_REQUIRED WORKING WORKING COMPLETED");
    expect(hook.posts[3]!.body.status.message.parts).toEqual([{ kind: "text", text: "Which city?" }]);
    expect(hook.posts[6]!.body).toEqual((await legacy("tasks/get", { id, historyLength: 0 })).result);
    const { result } = await legacy("tasks/pushNotificationConfig/get", { id });
    expect(result).toMatchObject({ taskId: id, pushNotificationConfig: { url: hook.url } });
  });
});

describe("a config", () => {
  const call = (method: string, params: object) => rpc(`${fleet.url}/a2a/parrot`, method, params);
  const create = (config: object) => call("CreateTaskPushNotificationConfig", config);
  const finished = async () => (await fleet.client.submit({ agent: "parrot", text: "Hi", wait: true })).id;

  test("that comes after its task has ended is told how it ended, once", async () => {
    const hook = receiver.endpoint();
    const taskId = await finished();
    await Promise.all([create({ taskId, url: hook.url }), create({ taskId, url: hook.url })]);
    await expect.poll(() => states(hook.posts)).toEqual(["COMPLETED"]);
    const { items } = await fleet.client.deliveries({ taskId });
    expect(items.map(({ type }) => type)).toEqual(["task.completed", "answer"]);
  });

  test("in a repeated send is added once", async () => {
    const request = says("Hi", {}, { taskPushNotificationConfig: { url: receiver.endpoint().url } });
    const [{ result }] = await Promise.all([call("SendMessage", request), call("SendMessage", request)]);
    await ended(fleet.client, result.task.id);
    expect((await fleet.client.deliveries({ taskId: result.task.id })).items).toHaveLength(4);
  });

  test("that is deleted loses the posts that were waiting to be tried again", async () => {
    const hook = receiver.endpoint(({ response }) => (response.setHeader("Retry-After", "3600"), 503));
    const taskId = await finished();
    await create({ taskId, id: "a", url: hook.url });
    await expect.poll(() => hook.posts).toHaveLength(1);
    await call("DeleteTaskPushNotificationConfig", { taskId, id: "a" });
    expect((await fleet.client.deliveries({ taskId })).items.map(({ state }) => state)).toEqual([
      "canceled",
      "canceled",
    ]);
  });

  test("is one of at most ten, which are listed in pages", async () => {
    const { url } = receiver.endpoint();
    const taskId = await finished();
    for (let id = 0; id < 10; id++) await create({ taskId, id: `c${id}`, url });
    expect((await create({ taskId, url })).error).toMatchObject({ code: -32602, message: expect.stringMatching(/10/) });

    const page = async (query: string) => {
      const path = `/a2a/parrot/tasks/${taskId}/pushNotificationConfigs?${query}`;
      return JSON.parse(await (await fetch(fleet.url + path, { headers: { "A2A-Version": "1.0" } })).text());
    };
    const first = await page("pageSize=8");
    expect(first.configs).toHaveLength(8);
    const { configs, nextPageToken = "" } = await page(`pageSize=8&pageToken=${first.nextPageToken}`);
    expect({ configs, nextPageToken }).toMatchObject({ configs: [{ id: "c8" }, { id: "c9" }], nextPageToken: "" });
  });
});
