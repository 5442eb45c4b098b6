import { randomUUID } from "node:crypto";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createKey } from "../../shared/keys/index.ts";
import { joinedAnswer, officialClient, rpc, says, statesOf, V1 } from "./a2a-rig.ts";
import { startRelay } from "./relay.ts";
import { http, openEvents, startRig, type Rig } from "./rig.ts";

let rig: Rig;
let clerk: string;
beforeAll(async () => {
  rig = await startRig();
  clerk = `${rig.a.url}/a2a/clerk`;
});
afterAll(() => rig.stop());

const AT_ONCE = { returnImmediately: true };
const started = async () => rig.claim((await rpc(clerk, "SendMessage", says("hello", {}, AT_ONCE))).result.task.id);

describe("cards", () => {
  test("a 1.0 client gets a pure card, and any other one that both versions can use", async () => {
    const url = `${clerk}/.well-known/agent-card.json`;
    const { body: current } = await http(url, undefined, { "A2A-Version": "1.0.1" });
    expect(current).toMatchObject({ name: "clerk", version: "7", skills: [{ tags: ["clerk"] }] });
    expect(current.supportedInterfaces).toEqual([
      { url: clerk, protocolBinding: "JSONRPC", protocolVersion: "1.0" },
      { url: clerk, protocolBinding: "HTTP+JSON", protocolVersion: "1.0" },
      { url: clerk, protocolBinding: "JSONRPC", protocolVersion: "0.3" },
    ]);
    expect(current).not.toHaveProperty("url");

    const { body: both, headers } = await http(url);
    expect(both).toMatchObject({ ...current, url: clerk, protocolVersion: "0.3.0" });
    expect([headers.get("cache-control"), headers.get("vary")]).toEqual(["max-age=60", "A2A-Version"]);
    expect((await http(url, undefined, { "If-None-Match": headers.get("etag")! })).status).toBe(304);
    expect((await http(`${rig.a.url}/a2a/nobody/.well-known/agent-card.json`)).status).toBe(404);
  });

  test("the root has the default agent's card, at the public address", async () => {
    const { url } = await rig.addGateway({ publicUrl: "https://agents.example/fleet" });
    const { body } = await http(`${url}/.well-known/agent-card.json`);
    expect(body.url).toBe("https://agents.example/fleet/a2a/router");
    expect(body.skills[0].examples).toEqual(["Where is my order?"]);
  });
});

describe("JSON-RPC", () => {
  const send = (params: unknown) => ({ jsonrpc: "2.0", id: 7, method: "SendMessage", params });
  const deep = JSON.parse(`${"[".repeat(70)}${"]".repeat(70)}`);
  test.for([
    ["broken JSON", "{", -32700, /not valid JSON/],
    ["a null body", "null", -32600, /Not a JSON-RPC request/],
    ["a wrong envelope", { jsonrpc: "1.0", id: 7, method: "GetTask" }, -32600, /jsonrpc/],
    ["an unknown method", { jsonrpc: "2.0", id: 7, method: "Dance" }, -32601, /method/],
    ["a 0.3 method", { jsonrpc: "2.0", id: 7, method: "tasks/get" }, -32601, /0\.3/],
    ["no message", send({}), -32602, /^message:/],
    ["no message id", send(says("x", { messageId: "" })), -32602, /messageId/],
    ["a bad role", send(says("x", { role: "boss" })), -32602, /role/],
    ["no parts", send(says("x", { parts: [] })), -32602, /parts/],
    ["an empty part", send(says("x", { parts: [{}] })), -32602, /one of text, raw, url and data/],
    ["a null part", send(says("x", { parts: [null] })), -32602, /shape/],
    [
      "a null part in a stream",
      { ...send(says("x", { parts: [null] })), method: "SendStreamingMessage" },
      -32602,
      /shape/,
    ],
    ["deep data", send(says("x", { parts: [{ data: deep }] })), -32602, /64 levels/],
    ["a NUL in a context id", send(says("x", { contextId: "\0" })), -32602, /contextId/],
    ["a bad historyLength", send(says("x", {}, { historyLength: "many" })), -32602, /historyLength/],
    ["a bad time zone", send(says("x", { metadata: { timezone: 8 } })), -32602, /time zone/],
    [
      "a push config with no URL",
      send(says("x", {}, { taskPushNotificationConfig: { url: "x" } })),
      -32602,
      /url: Expected an http/,
    ],
  ] as const)("%s is refused", async ([, sent, code, message]) => {
    const { body } = await http(clerk, sent, V1);
    expect(body.error).toMatchObject({ code, message: expect.stringMatching(message) });
  });

  test("the version comes from a header or the query, and is 0.3 without either", async () => {
    const { id } = await started();
    const code = async (url: string, headers: Record<string, string>) =>
      (await rpc(url, "GetTask", { id, history_length: 0 }, { "Content-Type": "application/json", ...headers })).error
        ?.code;
    expect(await code(clerk, { "A2A-Version": "1.0.1" })).toBeUndefined();
    expect(await code(`${clerk}/?A2A-Version=1.0`, {})).toBeUndefined();
    expect(await code(clerk, { "A2A-Version": "2.0" })).toBe(-32009);
    expect(await code(clerk, {})).toBe(-32009);
    expect(await code(clerk, { ...V1, "Content-Type": "text/xml" })).toBe(-32005);
    expect(await code(`${rig.a.url}/a2a/counter`, V1)).toBe(-32001);
  });

  test("a 0.3 send blocks unless it says otherwise, and its stream's last update is final", async () => {
    const json = { "Content-Type": "application/json" };
    const message = (text: string) => ({ messageId: randomUUID(), role: "user", parts: [{ kind: "text", text }] });
    const reply = rpc(clerk, "message/send", { message: message("old"), configuration: { historyLength: 0 } }, json);
    await (await rig.claimByText("old")).complete("still here");
    expect((await reply).result).toMatchObject({ kind: "task", status: { state: "completed" } });

    const body = JSON.stringify({
      jsonrpc: "2.0",
      id: 1,
      method: "message/stream",
      params: { message: message("asks") },
    });
    const stream = await openEvents(clerk, { method: "POST", body, headers: json });
    await (await rig.claimByText("asks")).ask("Why?");
    expect((await stream.ended).map(({ data }) => data.result.final)).toEqual([undefined, false, true]);
  });
});

test("HTTP+JSON answers in A2A's media type and error form, under a tenant too", async () => {
  const version = { "A2A-Version": "1.0" };
  const empty = await http(`${clerk}/acme/tasks?contextId=none`, undefined, version);
  expect(empty.body).toEqual({ tasks: [], nextPageToken: "", pageSize: 50, totalSize: 0 });
  expect(empty.headers.get("content-type")).toBe("application/a2a+json");

  const details = [{ reason: "TASK_NOT_FOUND", domain: "a2a-protocol.org" }];
  const missing = await http(`${clerk}/tasks/none:subscribe`, undefined, version);
  expect(missing).toMatchObject({ status: 404, body: { error: { code: 404, status: "NOT_FOUND", details } } });
  expect((await http(`${clerk}/message:send`, "[", V1)).status).toBe(400);
  expect((await http(`${clerk}/tasks`)).body.error.details[0].reason).toBe("VERSION_NOT_SUPPORTED");
});

describe("repeated sends", () => {
  const taskIdsOf = (agent: string, requests: object[]) =>
    Promise.all(
      requests.map(async (request, index) => {
        const { url } = index % 2 ? rig.a : rig.b;
        return (await rpc(`${url}/a2a/${agent}`, "SendMessage", request)).result.task.id;
      }),
    );

  test("one message to two gateways at once is one task, unless its content or the agent says otherwise", async () => {
    const request = says("once", {}, AT_ONCE);
    const reworded = says("twice", { messageId: request.message.messageId }, AT_ONCE);
    expect(new Set(await taskIdsOf("clerk", [request, request, request, request])).size).toBe(1);
    expect(new Set(await taskIdsOf("clerk", [request, reworded])).size).toBe(2);
    expect(new Set(await taskIdsOf("counter", [request, request])).size).toBe(2);
  });

  test("another caller's same message is another task, even within one tenant", async () => {
    const { url } = await rig.addGateway({ auth: "keys" });
    const request = says("mine", {}, AT_ONCE);
    const send = async ({ key }) =>
      (await rpc(`${url}/a2a/clerk`, "SendMessage", request, { ...V1, Authorization: `Bearer ${key}` })).result.task.id;
    const newKey = () => createKey(rig.backend.db, { tenant: "acme", scopes: ["tasks"] });
    const [one, other] = [await newKey(), await newKey()];
    const first = await send(one);
    expect(await send(one)).toBe(first);
    expect(await send(other)).not.toBe(first);
  });

  test("a repeated answer does not answer the next question", async () => {
    const run = await started();
    await run.ask("From?", "To?");
    const answer = says("Oslo", { taskId: run.id });
    await taskIdsOf("clerk", [answer, answer, answer, answer]);
    const { result } = await rpc(clerk, "SendMessage", answer);
    expect(result.task.status.message.parts).toEqual([{ text: "To?" }]);
  });

  test("a repeated stream joins the task where it is", async () => {
    const { stream } = await officialClient(rig.b.url, "clerk");
    const request = says("joined");
    const first = stream(request);
    const run = await rig.claimByText("joined");
    await run.say("a");
    const second = stream(request);
    await expect.poll(() => joinedAnswer(second.seen)).toBe("a");
    await run.complete("ab");
    await Promise.all([first.ended, second.ended]);
    for (const { ended } of [first, second, stream(request)]) expect(joinedAnswer(await ended)).toBe("ab");
  });
});

test("a decision must name an approval of its own task, and cannot be changed", async () => {
  const [run, other] = [await started(), await started()];
  await run.needApproval(9000);
  const approvalId = (await rig.a.client.approvals({ taskId: run.id })).items[0]!.id;
  const decide = async (taskId: string, data: object) =>
    (await rpc(clerk, "SendMessage", says("", { taskId, parts: [{ data }] }, AT_ONCE))).error?.code;
  expect(await decide(other.id, { approvalId, decision: "approve" })).toBe(-32602);
  expect(await decide(run.id, { approvalId, decision: "approve", args: {} })).toBe(-32602);
  expect(await decide(run.id, { decision: "approve" })).toBe(-32004);
  expect(await decide(run.id, { approvalId, decision: "reject" })).toBeUndefined();
  expect(await decide(run.id, { approvalId, decision: "approve" })).toBe(-32004);
});

test("Last-Event-ID resumes a subscription where it was, even after the task has ended", async () => {
  const run = await started();
  const subscribe = (headers = {}) =>
    openEvents(`${clerk}/tasks/${run.id}:subscribe`, { headers: { ...V1, ...headers } });
  const dropped = await subscribe();
  await run.say("a", "b");
  await expect.poll(() => dropped.events).toHaveLength(3);
  await dropped.drop();
  await run.say("c");
  await run.complete();

  const resumed = await (await subscribe({ "Last-Event-ID": dropped.events.at(-1)!.id })).ended;
  const items = resumed.map(({ data }) => data);
  expect([joinedAnswer(items.slice(0, 1)), joinedAnswer(items)]).toEqual(["ab", "abc"]);
  expect(statesOf(items)).toEqual(["WORKING", "COMPLETED"]);
  const again = await rpc(clerk, "SubscribeToTask", { id: run.id }, { ...V1, "Last-Event-ID": resumed.at(-1)!.id! });
  expect(again.error.code).toBe(-32004);
});

test("an answer that starts afresh replaces the chunks so far, and a child's are left out", async () => {
  const run = await started();
  const subscription = (await officialClient(rig.b.url, "clerk")).subscribe(run.id);
  await expect.poll(() => subscription.seen).toHaveLength(1);
  await run.say("a first try");
  const child = await rig.claim((await run.delegate("part"))[0]!);
  await child.say("the child's");
  await child.complete();
  const second = await rig.claim(run.id);
  await second.say("a second");
  await expect.poll(() => joinedAnswer(subscription.seen)).toBe("a second");
  await second.complete("another wording");
  expect(joinedAnswer(await subscription.ended)).toBe("another wording");
  expect(JSON.stringify(subscription.seen)).not.toContain("child's");
});

test("an artifact marked asMessage is a blocking send's whole reply", async () => {
  const reply = rpc(clerk, "SendMessage", says("hi there"));
  const run = await rig.claimByText("hi there");
  await run.attach({ name: "greeting", text: "Hello!", asMessage: true });
  await run.complete();
  const message = { messageId: expect.any(String), contextId: run.task.contextId, role: "ROLE_AGENT" };
  expect((await reply).result).toEqual({ message: { ...message, parts: [{ text: "Hello!" }] } });
});

test("an outage is a 503, and no failure shows its internal text", async () => {
  const postgres = await startRelay(rig.settings.databaseUrl);
  const gateway = await rig.addGateway({ databaseUrl: postgres.url, grpcPort: 0 }, {}, "silent");
  const grpc = await officialClient(gateway.url, "clerk", "GRPC");
  const { id } = await started();
  const getTask = () =>
    http(`${gateway.url}/a2a/clerk`, { jsonrpc: "2.0", id: 1, method: "GetTask", params: { id } }, V1);

  await rig.backend.db.query("alter table taskfleet.turns rename to hidden");
  const masked = "The gateway failed; its log has the cause";
  expect((await getTask()).body.error).toMatchObject({ code: -32603, message: masked });
  expect(await http(`${gateway.url}/a2a/clerk/tasks/${id}`, undefined, V1)).toMatchObject({
    status: 500,
    body: { error: { message: masked } },
  });
  await expect(grpc.get(id)).rejects.toMatchObject({ status: 13, message: expect.stringContaining(masked) });
  await rig.backend.db.query("alter table taskfleet.hidden rename to turns");

  postgres.goDown();
  const { status, headers } = await getTask();
  expect([status, headers.get("retry-after")]).toEqual([503, "2"]);
  await expect(grpc.get(id)).rejects.toMatchObject({ status: 14 });
  await gateway.stop();
});
