import { randomUUID } from "node:crypto";
import { AIMessage } from "@langchain/core/messages";
import { END, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { afterAll, describe, expect, test } from "vitest";
import { createClient, type Client } from "../../sdk/client/index.ts";
import { defineAgent, remember, TaskError } from "../../sdk/index.ts";
import { createPool } from "../../shared/db/index.ts";
import { createLog } from "../../shared/log.ts";
import { createTaskStore, deleteExpired, submissionRef, submitTask } from "../../shared/tasks/index.ts";
import { rpc, says, V1 } from "../gateway/a2a-rig.ts";
import { http } from "../gateway/rig.ts";
import { startKeyedFleet } from "../security/keyed-fleet.ts";
import { eventsOf } from "../support/notes.ts";

const recall = defineAgent({
  name: "recall",
  description: "Repeats what its conversation has held, and fails when told to",
  forUsers: true,
  tools: [remember],
  async run(ctx) {
    if (ctx.text === "fail") throw new TaskError("Broken");
    if (ctx.text.startsWith("prefer")) await ctx.call(remember, { key: "drink", value: ctx.text });
    return JSON.stringify(ctx.history.filter(({ role }) => role === "user").map(({ text }) => text));
  },
});
const diary = defineAgent({
  name: "diary",
  description: "Keeps what each user says in the store",
  forUsers: true,
  graph: () =>
    new StateGraph(MessagesAnnotation)
      .addNode("keep", async ({ messages }, { store, configurable }) => {
        const namespace = ["diary", String(configurable?.user_id)];
        await store!.put(namespace, messages.at(-1)!.text, {});
        const kept = (await store!.search(namespace)).map(({ key }) => key).toSorted();
        return { messages: [new AIMessage(`${kept.join()} / ${messages.length}`)] };
      })
      .addEdge(START, "keep")
      .addEdge("keep", END)
      .compile(),
});
const seasonal = defineAgent({ name: "seasonal", description: "Is open for a while", forUsers: true, run: () => "Hi" });

const fleet = await startKeyedFleet([recall, diary, seasonal]);
const log = createLog("silent");
const db = createPool(fleet.settings.databaseUrl, log, 2);
const store = createTaskStore({ pool: db, log, leaseMs: 60_000, outageTimeoutMs: 5_000 });
afterAll(async () => {
  store.close();
  await db.end();
  await fleet.stop();
});

/** A tenant of its own. One user's id begins with the other's, and they have the same name. */
async function company() {
  const server = await fleet.addKey({ name: "server" });
  const [ada, adam] = await Promise.all(
    ["ada", "adam"].map((sub) => fleet.addPerson({ tenant: server.tenant, sub, name: "A. Smith" })),
  );
  return { server, ada: ada!, adam: adam! };
}

type Party = { client: Client; headers: Record<string, string> };
const say = ({ client }: Pick<Party, "client">, text: string, more: object = {}) =>
  client.submit({ agent: "recall", text, wait: true, ...more });
const a2a = ({ headers }: Party, method: string, params: object, agent = "router") =>
  rpc(`${fleet.url}/a2a/${agent}`, method, params, { ...V1, ...headers });
const post = async ({ headers }: Party, path: string, body: object) => {
  const reply = await fetch(fleet.url + path, { method: "POST", headers, body: JSON.stringify(body) });
  return { status: reply.status, text: await reply.text() };
};
const refusal = (request: Promise<unknown>) =>
  request.then(
    () => "accepted",
    ({ status, code }) => `${status} ${code}`,
  );
const textsOf = async ({ client }: Pick<Party, "client">, contextId: string) =>
  (await client.transcript(contextId)).items.filter(({ role }) => role === "user").map(({ text }) => text);
const idsOf = ({ items }: { items: { id: string }[] }) => items.map(({ id }) => id);

describe("a user", () => {
  test("reaches only the agents that are for users, and is shown none of their tools", async () => {
    const { ada } = await company();
    const agents = await ada.client.agents();
    expect(agents.map(({ name }) => name)).toEqual(["router", "analyst", "city", "diary", "recall", "seasonal"]);
    expect(agents.flatMap(({ tools }) => tools)).toEqual([]);
    expect((await http(`${fleet.url}/agents`, undefined, ada.headers)).body.agents).toHaveLength(agents.length);
    expect((await a2a(ada, "GetExtendedAgentCard", {})).result.skills).toHaveLength(1);
    for (const agent of ["graph", "unknown"]) expect(await refusal(say(ada, "Hi", { agent }))).toBe("403 forbidden");
    expect((await post(ada, "/a2a/graph", { jsonrpc: "2.0", id: 1, method: "message/send" })).status).toBe(403);
  });

  test("sends their token's metadata on every binding, whatever they give", async () => {
    const { ada, server } = await company();
    const metadata = { userId: "adam", user_id: "adam", admin: true };
    await say(ada, "Hi", { metadata });
    await a2a(ada, "SendMessage", { ...says("Hi", { metadata }), metadata });
    await post(ada, "/api/chat", { message: "Hi", user_id: "adam", metadata });
    for (const path of ["/v1/ask", "/query/sync"]) await post(ada, path, { query: "Hi", metadata });
    const sent = {
      metadata: { userId: "ada", name: "A. Smith" },
      sentBy: { kind: "person", id: "ada", name: "A. Smith" },
    };
    const { items } = await server.client.list();
    expect(items.map(({ metadata, sentBy }) => ({ metadata, sentBy }))).toEqual(Array(5).fill(sent));
  });

  test("can neither branch, delay a task, nor set or read a webhook", async () => {
    const { ada, server } = await company();
    const { contextId } = await say(ada, "Hi", { agent: "diary" });
    const fromCheckpoint = (await server.client.history(contextId)).items[0]!.id;
    const { url } = fleet.receiver.endpoint();
    for (const more of [{ fromCheckpoint }, { webhook: { url } }, { startAt: "2100-01-01T00:00:00Z" }]) {
      expect(await refusal(say(ada, "Hi", { agent: "diary", ...more }))).toBe("403 forbidden");
    }
    const { id: taskId } = await say(ada, "ask", { agent: "router" });
    await a2a(server, "CreateTaskPushNotificationConfig", { taskId, id: "theirs", url, token: "secret" });
    const push = { taskPushNotificationConfig: { url } };
    const replies = await Promise.all([
      a2a(ada, "SendMessage", says("Hi", {}, push)),
      a2a(ada, "SendMessage", says("Yes", { taskId }, push)),
      a2a(ada, "ListTaskPushNotificationConfigs", { taskId }),
      a2a(ada, "DeleteTaskPushNotificationConfig", { taskId, id: "theirs" }),
    ]);
    for (const { error } of replies) expect(error.message).toMatch(/^A user cannot/);
    expect((await a2a(server, "ListTaskPushNotificationConfigs", { taskId })).result.configs).toHaveLength(1);
  });

  test("sees what a task says, and on no binding how that came about", async () => {
    const { ada, server } = await company();
    const { id } = await say(ada, "work", { agent: "router" });
    const types = new Set((await eventsOf(ada.client, id)).map(({ type }) => type));
    expect(types).toEqual(new Set(["status", "token", "artifact", "done"]));
    const [child] = (await server.client.list({ parentId: id })).items;
    expect(child!.sentBy).toMatchObject({ kind: "person", id: "ada" });
    expect(await refusal(ada.client.get(child!.id))).toBe("404 not_found");
    expect(idsOf(await ada.client.list())).toEqual([id]);
    expect(idsOf(await ada.client.list({ parentId: id }))).toEqual([]);
    for (const path of ["/api/chat", "/api/chat/stream", "/v1/ask", "/query", "/query/sync"]) {
      const [theirs, keys] = await Promise.all(
        [ada, server].map((party) => post(party, path, { query: "work", message: "work" })),
      );
      expect(theirs!.text, path).toContain("Done: work");
      expect(theirs!.text, path).not.toContain("private");
      expect(keys!.text, path).toContain("private");
    }
  });

  test("finds nothing of another's, and cannot enter their conversation on any binding", async () => {
    const { ada, adam } = await company();
    const bytes = Buffer.from("secret").toString("base64");
    const { id, contextId } = await say(ada, "ask secret", { agent: "router", files: [{ name: "a.txt", bytes }] });
    const { client } = adam;
    const attempts = [
      () => client.get(id),
      () => eventsOf(client, id),
      () => client.answer(id, "Yes"),
      () => client.cancel(id),
      () => client.retry(id),
      () => client.erase(contextId),
      () => say(adam, "Hi", { contextId }),
    ];
    for (const attempt of attempts) expect(await refusal(attempt())).toBe("404 not_found");
    for (const [method, params] of [
      ["GetTask", { id }],
      ["SubscribeToTask", { id }],
      ["SendMessage", says("Hi", { contextId })],
      ["SendStreamingMessage", says("Yes", { taskId: id })],
    ] as const) {
      expect((await a2a(adam, method, params)).error.code, method).toBe(-32001);
    }
    expect((await post(adam, "/api/chat", { message: "Hi", thread_id: contextId })).status).toBe(404);
    expect((await post(adam, "/v1/ask", { query: "Hi", conversation_id: contextId })).status).toBe(404);
    const empty = { items: [], nextCursor: null };
    expect(await client.transcript(contextId, { limit: 1 })).toEqual(empty);
    for (const query of [{}, { contextId }, { q: "secret" }, { metadata: { userId: "ada" } }]) {
      expect(await client.list(query)).toEqual(empty);
    }
    expect(await client.contexts({ userId: "ada" })).toEqual(empty);
    expect((await a2a(adam, "ListTasks", { contextId })).result.totalSize ?? 0).toBe(0);
    expect(JSON.stringify(await a2a(adam, "SendMessage", says("Hi", { referenceTaskIds: [id] })))).not.toContain(
      "secret",
    );

    expect((await a2a(ada, "ListTasks", {})).result).toMatchObject({ totalSize: 1, tasks: [{ id }] });
    expect((await ada.client.answer(id, { text: "Sure", wait: true })).text).toBe("Sure");
  });

  test("sees the approvals of their own conversations, and decides none", async () => {
    const { ada, adam, server } = await company();
    await say(ada, "approve", { agent: "router" });
    const [id] = idsOf(await server.client.approvals());
    expect(idsOf(await ada.client.approvals())).toEqual([id]);
    expect(await ada.client.approval(id!)).toMatchObject({ state: "pending", mayDecide: false });
    expect(idsOf(await ada.client.approvals({ mayDecide: true }))).toEqual([]);
    expect(await refusal(ada.client.approve(id!))).toBe("403 forbidden");
    expect(idsOf(await adam.client.approvals())).toEqual([]);
    expect(await refusal(adam.client.approve(id!))).toBe("404 not_found");
  });

  test("has idempotency keys and message ids of their own", async () => {
    const { ada, adam, server } = await company();
    const message = says("Hi");
    const send = async (party: Party) => [
      (await party.client.submit({ text: "Hi" }, { idempotencyKey: "one" })).id,
      (await a2a(party, "SendMessage", message)).result.task.id,
    ];
    const first = await Promise.all([ada, adam, server].map(send));
    expect(new Set(first.flat()).size).toBe(6);
    expect(await Promise.all([ada, adam, server].map(send))).toEqual(first);
  });

  test("has a profile and stored items of their own", async () => {
    const { ada, adam } = await company();
    await say(ada, "prefer tea");
    expect(await adam.client.profile("ada")).toEqual({ userId: "ada", preferences: {} });
    await adam.client.forget("ada");
    expect((await ada.client.profile("ada")).preferences).toEqual({ drink: "prefer tea" });
    expect((await ada.client.forget("ada")).preferences).toEqual({});

    await say(adam, "his", { agent: "diary" });
    const asAdam = { metadata: { user_id: "adam" }, data: { user_id: "adam" } };
    expect((await say(ada, "hers", { agent: "diary", ...asAdam })).text).toMatch(/^hers[^,]* \/ 1$/);
  });

  test("has a share of the tenant's streams", async () => {
    const { ada, adam } = await company();
    const [hers, his] = await Promise.all([ada, adam].map((user) => say(user, "ask", { agent: "router" })));
    const left = new AbortController();
    const follow = async ({ headers }: Party, id: string) =>
      fetch(`${fleet.url}/api/tasks/${id}/events`, { headers, signal: left.signal });
    const streams = await Promise.all(Array.from({ length: 65 }, () => follow(ada, hers!.id)));
    expect(streams.filter(({ status }) => status === 429)).toHaveLength(1);
    expect((await follow(adam, his!.id)).status).toBe(200);
    left.abort();
  });
});

describe("a conversation", () => {
  test("goes to one of those who race for its id, through two gateways", async () => {
    const { ada, adam, server } = await company();
    const urls = [fleet.url, await fleet.addGateway()];
    for (let round = 0; round < 12; round++) {
      const contextId = randomUUID();
      const racers = [ada.token, adam.token, server.key].filter((_, place) => place !== round % 3);
      const outcomes = await Promise.all(
        racers.map((apiKey, place) =>
          refusal(createClient({ url: urls[place]!, apiKey }).submit({ text: "Hi", contextId })),
        ),
      );
      expect(outcomes.filter((outcome) => outcome === "accepted")).toHaveLength(1);
    }
  });

  test("that a key or a schedule began is closed to users, though it has no turn and names them", async () => {
    const { ada, server } = await company();
    const later = await server.client.submit({ text: "Hi", metadata: { userId: "ada" }, startAt: "2100-01-01T00:00Z" });
    await server.client.createSchedule({ name: "daily", cron: "@yearly", agent: "recall", text: "Hi" });
    for (const { contextId } of [later, await server.client.runSchedule("daily")]) {
      expect(await refusal(say(ada, "Hi", { contextId }))).toBe("404 not_found");
    }
    const { token, contextId } = await server.client.createToken();
    expect(await refusal(ada.client.erase(contextId))).toBe("404 not_found");
    expect((await createClient({ url: fleet.url, apiKey: token }).me()).caller).toMatchObject({ contextId });
  });

  test("that a user began is not taken for empty by a request whose own id it has", async () => {
    const { ada, server } = await company();
    const request = { agent: "recall", metadata: {} };
    const theirs = { ...request, tenant: ada.tenant, input: { text: "mine" } };
    const { contextId } = submissionRef({ ...theirs, idempotencyKey: "order-7" });
    // A task that has not run leaves no turn, and no tree in line.
    await submitTask(store, { ...theirs, contextId, user: ada.sub, startAt: "2100-01-01T00:00:00Z" });
    await say(server, "From here on, the gateway reads nothing before it stores a new conversation");
    const sent = server.client.submit({ ...request, text: "Order 7" }, { idempotencyKey: "order-7" });
    expect(await refusal(sent)).toBe("409 context_taken");
  });

  test("that a user began takes from the server only what is meant for that user", async () => {
    const { ada, server } = await company();
    const contextId = "customer-42";
    const forOther = { contextId, metadata: { userId: 42 } };
    const { token } = await server.client.createToken({ agent: "recall", ...forOther });
    const page = { client: createClient({ url: fleet.url, apiKey: token }) };
    const planted = await say(ada, "mine", { contextId });

    for (const attempt of [
      () => say(server, "Your invoice", forOther),
      () => say(server, "Your invoice", { contextId }),
      () => server.client.createToken(forOther),
      () => say(page, "My card"),
    ]) {
      expect(await refusal(attempt())).toBe("409 context_taken");
    }
    expect(await textsOf(page, contextId)).toEqual([]);
    expect(await refusal(page.client.get(planted.id))).toBe("404 not_found");

    const { id } = await say(server, "It has shipped", { contextId, metadata: { userId: "ada" } });
    expect((await ada.client.get(id)).sentBy).toMatchObject({ kind: "key", name: "server" });
    expect(await textsOf(ada, contextId)).toEqual(["mine", "It has shipped"]);
  });

  test("stays its user's, with its first words, once retention has deleted its first task", async () => {
    const { ada, adam, server } = await company();
    const { id, contextId } = await say(ada, "first");
    await say(server, "second", { contextId, metadata: { userId: "ada" } });
    const expire = async (condition: string, value: string) => {
      const old = "now() - interval '2 days'";
      await fleet.query(`update taskfleet.tasks set created_at = ${old}, updated_at = ${old} where ${condition}`, [
        value,
      ]);
      await deleteExpired(db, 86_400_000);
    };
    await expire("id = $1", id);
    expect(await refusal(ada.client.get(id))).toBe("404 not_found");
    expect(await textsOf(ada, contextId)).toEqual(["first", "second"]);
    expect(await textsOf(adam, contextId)).toEqual([]);
    expect(await refusal(say(adam, "Hi", { contextId }))).toBe("404 not_found");
    expect((await ada.client.contexts()).items).toMatchObject([{ contextId, title: "first" }]);

    await expire("context_id = $1", contextId);
    expect((await ada.client.contexts()).items).toEqual([]);
    expect((await say(adam, "Hi", { contextId })).text).toBe("[]");
  });

  test("leaves nothing for the next to take its id, once its user has erased it", async () => {
    const { ada, adam } = await company();
    const contextId = "shared-id";
    for (const agent of ["recall", "diary", "recall"]) await say(ada, "secret", { agent, contextId });
    await ada.client.erase(contextId);
    expect((await say(adam, "one", { agent: "diary", contextId })).text).toBe("one / 1");
    expect((await say(adam, "two", { contextId })).text).toBe('["one"]');
    expect(await textsOf(ada, contextId)).toEqual([]);
    expect((await adam.client.contexts()).items).toMatchObject([{ title: "one", userId: "adam" }]);
  });

  test("goes on when its user is given a scope, and one begun with a scope does not outlast that", async () => {
    const { ada } = await company();
    const { contextId } = await say(ada, "as a user");
    const staff = await fleet.addPerson({ tenant: ada.tenant, sub: "ada", roles: ["taskfleet:tasks"] });
    expect(await say(staff, "as staff", { contextId })).toMatchObject({ metadata: { userId: "ada" } });
    const atWork = await say(staff, "about Adam", { metadata: { userId: "adam" } });
    expect(atWork.metadata).toEqual({ userId: "adam" });
    expect(idsOf(await staff.client.contexts())).toEqual([atWork.contextId, contextId]);

    expect(idsOf(await ada.client.contexts())).toEqual([contextId]);
    expect(await textsOf(ada, contextId)).toEqual(["as a user", "as staff"]);
    expect(await refusal(ada.client.get(atWork.id))).toBe("404 not_found");
  });

  test("can only be erased once its agent is no longer for users", async () => {
    const { ada } = await company();
    const { id, contextId } = await say(ada, "Hi", { agent: "seasonal" });
    await fleet.query("update taskfleet.agents set info = (info::jsonb - 'forUsers')::json where name = 'seasonal'");
    await expect.poll(() => refusal(ada.client.get(id)), { timeout: 10_000 }).toBe("404 not_found");
    expect(await refusal(say(ada, "Hi", { agent: "seasonal", contextId }))).toBe("403 forbidden");
    expect([await textsOf(ada, contextId), idsOf(await ada.client.contexts())]).toEqual([[], []]);
    expect(await refusal(ada.client.erase(contextId))).toBe("accepted");
  });
});

test("a retry, a branch, a token's task and a schedule's say who or what sent them", async () => {
  const { ada, server } = await company();
  const byServer = { kind: "key", name: "server" };
  const retry = await server.client.retry((await say(ada, "fail")).id);
  expect((await ada.client.wait(retry.id)).sentBy).toMatchObject(byServer);
  const again = await ada.client.retry(retry.id);
  expect((await ada.client.wait(again.id)).sentBy).toMatchObject({ kind: "person", id: "ada" });
  await server.client.retryAll({});
  expect((await ada.client.list({ limit: 1 })).items).toMatchObject([{ retryOf: again.id, sentBy: byServer }]);

  const { contextId } = await say(ada, "Hi", { agent: "diary" });
  const fromCheckpoint = (await server.client.history(contextId)).items[0]!.id;
  const branch = await server.client.submit({ text: "Else", fromCheckpoint });
  expect(branch.sentBy).toMatchObject(byServer);
  expect(await refusal(ada.client.get(branch.id))).toBe("404 not_found");

  const { token } = await server.client.createToken();
  const { sentBy } = await createClient({ url: fleet.url, apiKey: token }).submit("Hi");
  expect(sentBy).toEqual({ ...branch.sentBy, kind: "token" });

  await server.client.createSchedule({ name: "often", cron: "@yearly", agent: "city", text: "Tick" });
  await fleet.query("update taskfleet.schedules set next_at = now(), due_at = now() where tenant = $1", [ada.tenant]);
  const senders = async () => (await server.client.list({ agent: "city" })).items.map((task) => task.sentBy);
  await expect.poll(senders, { timeout: 10_000 }).toEqual([{ kind: "schedule", id: null, name: "often" }]);
  await server.client.wait((await server.client.list({ agent: "city" })).items[0]!.id);
  expect((await server.client.runSchedule("often")).sentBy).toMatchObject(byServer);
});
