import { randomUUID } from "node:crypto";
import { get } from "node:http";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createClient } from "../../sdk/client/index.ts";
import { Task } from "../../sdk/client/schemas.ts";
import { announceWorker } from "../../shared/agents/index.ts";
import { submitTask } from "../../shared/tasks/index.ts";
import { startRelay } from "./relay.ts";
import { http, startRig, type Rig } from "./rig.ts";

let rig: Rig;
let api: string;
beforeAll(async () => {
  rig = await startRig();
  api = `${rig.a.url}/api`;
});
afterAll(() => rig.stop());

const started = async (text = "hello") => rig.claim((await rig.a.client.submit(text)).id);

describe("submitting", () => {
  test("a task goes to the default agent, and says that no worker is there", async () => {
    const { status, body } = await http(`${api}/tasks`, { text: "hello", data: { n: 1 }, metadata: { user: "u" } });
    expect(status).toBe(202);
    expect(Task.strict().parse(body)).toMatchObject({ agent: "router", state: "submitted", metadata: { user: "u" } });
    expect(await rig.b.client.get(body.id)).toEqual({ ...body, waiting: { ...body.waiting, reason: "no-worker" } });
  });

  test("a blocking send answers with exactly what a read gives, without reading it", async () => {
    const postgres = await startRelay(rig.settings.databaseUrl);
    const gateway = await rig.addGateway({ databaseUrl: postgres.url });
    const reply = http(`${gateway.url}/api/tasks`, { text: "blocking", wait: true });
    const run = await rig.claimByText("blocking");
    await run.attach({ name: "first", text: "old" });
    await run.attach({ name: "second", data: [1] });
    await run.attach({ name: "first", text: "new" });
    await run.complete("the answer");

    const { status, body } = await reply;
    expect(status).toBe(200);
    expect(body).toMatchObject({ state: "completed", text: "the answer", attempts: 1, agentVersion: "7" });
    expect(body).toEqual((await http(`${api}/tasks/${run.id}`)).body);
    expect(postgres.sent()).toContain("write-batch");
    expect(postgres.sent()).not.toContain("taskfleet.artifacts");
    await gateway.stop();
  });

  test("one idempotency key gives one task on any gateway, and refuses other content", async () => {
    const key = { "Idempotency-Key": randomUUID() };
    const request = { text: "once", wait: true };
    const replies = [rig.a, rig.b, rig.a].map(({ url }) => http(`${url}/api/tasks`, request, key));
    const run = await rig.claimByText("once");
    await run.complete("done once");
    replies.push(http(`${api}/tasks`, request, key));
    for (const { body } of await Promise.all(replies)) expect(body).toMatchObject({ id: run.id, text: "done once" });

    const other = await http(`${api}/tasks`, { text: "twice" }, key);
    expect([other.status, other.body.error.code]).toEqual([409, "idempotency_conflict"]);
  });

  test("NUL and lone surrogates are stored as U+FFFD, and a byte-order mark is ignored", async () => {
    const { body } = await http(
      `${api}/tasks`,
      `\uFEFF${JSON.stringify({ text: "a\0b\ud800", metadata: { "k\0": "\0" } })}`,
    );
    const stored = await rig.a.client.get(body.id);
    expect([stored.input.text, stored.metadata]).toEqual(["a\uFFFDb\uFFFD", { "k\uFFFD": "\uFFFD" }]);
  });
});

describe("bad input", () => {
  const nested = `{"text":"x","data":${"[".repeat(100_000)}${"]".repeat(100_000)}}`;
  test.for([
    ["malformed JSON", "/tasks", '{"text": ', 400, /not valid JSON/],
    ["no body", "/tasks", "", 400, /not valid JSON/],
    ["a body that is no object", "/tasks", "null", 400, /expected object/],
    ["no text", "/tasks", {}, 400, /text is empty/],
    ["a blank text", "/tasks", { text: " \n" }, 400, /text is empty/],
    ["null for data, with no text", "/tasks", { data: null }, 400, /data is null/],
    ["a misspelt field", "/tasks", { text: "x", context_id: "c" }, 400, /context_id/],
    ["an unknown agent", "/tasks", { text: "x", agent: "nobody" }, 404, /"nobody".*router, clerk/],
    ["a NUL in a context id", "/tasks", { text: "x", contextId: "a\0" }, 400, /^contextId:/],
    ["a long context id", "/tasks", { text: "x", contextId: "c".repeat(5000) }, 400, /^contextId:/],
    ["a bad time zone", "/tasks", { text: "x", metadata: { timezone: "Mars/Base" } }, 400, /Mars\/Base/],
    ["a zone's abbreviation", "/tasks", { text: "x", metadata: { timezone: "BST" } }, 400, /BST/],
    ["a file with no content", "/tasks", { text: "x", files: [{ name: "a" }] }, 400, /bytes/],
    ["deep JSON", "/tasks", nested, 400, /64 levels/],
    ["a large body", "/tasks", { text: "x".repeat(4_200_000) }, 413, /4 MiB/],
    ["an unknown task", `/tasks/${randomUUID()}`, undefined, 404, /no task/],
    ["a malformed task id", "/tasks/%00/events", undefined, 404, /no task/],
    ["an unknown approval", "/approvals/7", { decision: "approve" }, 404, /no approval/],
    ["a bad state", "/tasks?state=done", undefined, 400, /^state:.*input-required/],
    ["a misspelt filter", "/tasks?context_id=c", undefined, 400, /context_id/],
    ["a misspelt approvals filter", "/approvals?task_id=t", undefined, 400, /task_id/],
    ["a bad cursor", "/tasks?cursor=abc", undefined, 400, /cursor/],
    ["a bad approvals cursor", "/approvals?cursor=abc", undefined, 400, /cursor/],
    ["a NUL in a filter", "/tasks?metadata.user=%00", undefined, 400, /control characters/],
    ["a NUL in a context's path", "/contexts/%00/messages", undefined, 400, /control characters/],
    ["an unknown route", "/task", undefined, 404, /\/docs/],
  ] as const)("%s is refused", async ([, path, sent, status, message]) => {
    const reply = await http(api + path, sent);
    expect(reply.body.error.message).toMatch(message);
    expect(reply.status).toBe(status);
  });

  test("a body of unknown length is read, up to the same limit", async () => {
    const send = (text: string) => {
      const init = { method: "POST", body: new Blob([JSON.stringify({ text })]).stream(), duplex: "half" };
      return fetch(`${api}/tasks`, init);
    };
    expect((await send("chunked")).status).toBe(202);
    expect((await send("x".repeat(4_200_000))).status).toBe(413);
  });

  test("a web page is refused, by its origin or by its host name", async () => {
    expect((await http(`${api}/tasks`, { text: "x" }, { Origin: "https://page.example" })).status).toBe(403);
    expect((await http(`${api}/tasks`, { text: "x" }, { Origin: rig.a.url })).status).toBe(202);
    const statusFor = (host: string) =>
      new Promise((resolve) =>
        get(`${api}/agents`, { headers: { host } }, (reply) => resolve(reply.resume().statusCode)),
      );
    expect(await statusFor("page.example")).toBe(403);
    expect(await statusFor("localhost:8000")).toBe(200);
  });

  test("another tenant's task looks like a missing one", async () => {
    const submission = { tenant: "other", agent: "router", input: { text: "x" }, metadata: {}, contextId: "theirs" };
    const { task } = await submitTask(rig.backend.store, submission);
    expect((await http(`${api}/tasks/${task.id}`)).status).toBe(404);
    expect((await http(`${api}/tasks/${task.id}/cancel`, {})).status).toBe(404);
    expect((await rig.a.client.list({ contextId: "theirs" })).items).toEqual([]);
  });
});

test("tasks are listed newest first, by filter and page", async () => {
  const { client } = rig.a;
  const ids = [];
  for (const n of [1, 2, 3]) ids.push((await client.submit({ text: "x", metadata: { batch: "b'1", n } })).id);
  const first = await client.list({ metadata: { batch: "b'1" }, limit: 2 });
  const second = await client.list({ metadata: { batch: "b'1" }, limit: 2, cursor: first.nextCursor! });
  expect([...first.items, ...second.items].map(({ id }) => id)).toEqual(ids.toReversed());
  expect(second.nextCursor).toBeNull();
  expect((await client.list({ metadata: { batch: "b'1", n: 2 } })).items).toMatchObject([{ id: ids[1] }]);

  const parent = await rig.claim(ids[0]!);
  const [child] = await parent.delegate("part");
  const { contextId } = parent.task;
  expect((await client.list({ parentId: parent.id })).items).toMatchObject([{ id: child }]);
  expect((await client.list({ contextId, agent: "clerk", state: "submitted" })).items).toMatchObject([{ id: child }]);
  expect((await client.list({ contextId, parentId: "none" })).items).toMatchObject([{ id: parent.id }]);
});

describe("questions", () => {
  test("a blocking send returns at a question, and a blocking answer at the end", async () => {
    const asked = http(`${api}/tasks`, { text: "weather", wait: true });
    const run = await rig.claimByText("weather");
    await run.ask("Which city?");
    const { body } = await asked;
    expect(body).toMatchObject({ state: "input-required", text: "Which city?", waiting: { reason: "question" } });

    const answered = http(`${rig.b.url}/api/tasks/${run.id}/messages`, { text: "Paris", wait: true });
    await (await rig.claimByText("weather")).complete("Sunny");
    expect(await answered).toMatchObject({ status: 200, body: { state: "completed", text: "Sunny" } });

    const first = await rig.a.client.transcript(body.contextId, { limit: 3 });
    const second = await rig.a.client.transcript(body.contextId, { cursor: first.nextCursor! });
    expect([...first.items, ...second.items].map(({ text }) => text)).toEqual([
      "weather",
      "Which city?",
      "Paris",
      "Sunny",
    ]);
    expect(second.nextCursor).toBeNull();
  });

  test("a blocking answer returns at once while another question is open", async () => {
    const run = await started();
    await run.ask("From?", "To?");
    const { body } = await http(`${api}/tasks/${run.id}/messages`, { text: "Oslo", wait: true });
    expect(body).toMatchObject({ state: "input-required", text: "To?" });
  });

  test("a message to a task that asks nothing, or has ended, is refused", async () => {
    const run = await started();
    await expect(rig.a.client.answer(run.id, "x")).rejects.toMatchObject({ status: 409, code: "no_open_question" });
    await run.complete("done");
    await expect(rig.a.client.answer(run.id, "x")).rejects.toMatchObject({ status: 409, code: "task_ended" });
  });
});

test("cancel can be repeated, but not on a task that completed", async () => {
  const { id } = await rig.a.client.submit("x");
  expect((await rig.b.client.cancel(id)).state).toBe("canceled");
  expect((await rig.a.client.cancel(id)).state).toBe("canceled");
  const run = await started();
  await run.complete("done");
  await expect(rig.a.client.cancel(run.id)).rejects.toMatchObject({
    status: 409,
    message: expect.stringContaining("completed"),
  });
});

test("only a failed task is retried, and only once", async () => {
  const run = await started("flaky");
  await expect(rig.a.client.retry(run.id)).rejects.toMatchObject({ status: 409, code: "not_retryable" });
  await run.fail("broken");
  const retry = await rig.a.client.retry(run.id);
  expect(retry).toMatchObject({ state: "submitted", input: { text: "flaky" }, contextId: run.task.contextId });
  expect((await rig.b.client.retry(run.id)).id).toBe(retry.id);
});

describe("approvals", () => {
  async function pending(kind?: "outcome") {
    const run = await started();
    await run.needApproval(9000, kind);
    return (await rig.a.client.approvals({ taskId: run.id, state: "pending" })).items[0]!;
  }

  test("an edit is checked, and of two decisions one counts", async () => {
    const { id, taskId } = await pending();
    const { client } = rig.a;
    await expect(client.answer(taskId!, "approved")).rejects.toMatchObject({ code: "no_open_question" });
    await expect(client.approve(id, { arguments: { cents: -1 } })).rejects.toMatchObject({ status: 400 });
    expect((await http(`${api}/approvals/${id}`, { decision: "approve", args: { cents: 1 } })).status).toBe(400);

    const edit = { arguments: { cents: 100 }, comment: "less" };
    const decisions = await Promise.allSettled([client.approve(id, edit), rig.b.client.approve(id, edit)]);
    expect(decisions.filter(({ status }) => status === "rejected")).toMatchObject([{ reason: { status: 409 } }]);
    const decided = { state: "approved", editedArguments: { cents: 100 }, comment: "less", decidedBy: "local" };
    expect(await client.approval(id)).toMatchObject(decided);
    expect((await client.get(taskId!)).state).toBe("working");
  });

  test("they are paged, rejected and resolved", async () => {
    const [older, newer] = [await pending(), await pending("outcome")];
    const first = await rig.a.client.approvals({ limit: 1 });
    const second = await rig.a.client.approvals({ limit: 1, cursor: first.nextCursor! });
    expect([...first.items, ...second.items]).toEqual([newer, older]);
    expect((await rig.a.client.reject(older.id)).state).toBe("rejected");
    expect((await rig.a.client.resolve(newer.id, { id: 4 })).state).toBe("resolved");
  });
});

test("agents, tools and live workers are listed", async () => {
  const worker = { id: randomUUID(), agents: ["counter"], concurrency: 4, running: 1 };
  const code = [{ agent: "counter", version: "1", build: "test" }];
  await announceWorker(rig.backend.db, { ...worker, code }, 600_000);
  await announceWorker(rig.backend.db, { ...worker, code, id: randomUUID() }, -1);
  expect((await http(`${api}/workers`)).body.items).toMatchObject([worker]);
  expect((await rig.a.client.agents()).map(({ name }) => name)).toEqual(["router", "clerk", "counter"]);
  expect((await http(`${api}/tools`)).body.items).toMatchObject([
    { name: "refund", inputSchema: { required: ["cents"] } },
  ]);
});

test("the API is described, and its pages load only the gateway's own files", async () => {
  const { body } = await http(`${rig.a.url}/openapi.json`);
  expect(Object.keys(body.paths)).toEqual(
    expect.arrayContaining(["/api/tasks", "/api/tasks/{id}/events", "/api/tools"]),
  );
  expect(body.components.schemas.NewSignal.required).toEqual(["name"]);
  const page = await (await fetch(`${rig.a.url}/docs`)).text();
  const files = [...page.matchAll(/(?:src|href)="(?!data:)(.+?)"/g)].map(([, file]) => file);
  expect(files).toHaveLength(2);
  for (const file of files) expect(await (await fetch(`${rig.a.url}/${file}`)).text()).toContain("swagger-ui");

  const board = await fetch(`${rig.a.url}/queues`);
  expect(board.headers.get("content-security-policy")).toContain("default-src 'self'");
  const script = /src="(static\/js\/.+?)"/.exec(await board.text())![1];
  expect((await fetch(`${rig.a.url}/queues/${script}`, { method: "HEAD" })).status).toBe(200);
  await rig.a.client.submit({ agent: "counter", text: "x" });
  const counter = async () => (await http(`${rig.a.url}/queues/api/queues`)).body.queues[2];
  await expect.poll(counter).toMatchObject({ name: "counter", counts: { prioritized: 1 }, readOnlyMode: true });
});

test("while Postgres is away callers get 503 and Retry-After, and then all is well", async () => {
  const postgres = await startRelay(rig.settings.databaseUrl);
  const { url, client, stop } = await rig.addGateway({ databaseUrl: postgres.url });
  const { id } = await client.submit("before");
  postgres.goDown();
  const replies = [http(`${url}/api/tasks`, { text: "x" }), http(`${url}/api/tasks/${id}`), http(`${url}/ready`)];
  for (const { status, headers } of await Promise.all(replies)) {
    expect([status, headers.get("retry-after")]).toEqual([503, "2"]);
  }
  expect((await http(`${url}/health`)).status).toBe(200);
  postgres.comeBack();
  expect((await client.submit("after")).state).toBe("submitted");
  expect((await http(`${url}/ready`)).status).toBe(200);
  await stop();
});

test("the client takes a value that a later gateway has added, and no reply of another shape", async () => {
  const task = await rig.a.client.submit("Hello");
  const answering = (body: object) => createClient({ url: rig.a.url, fetch: async () => Response.json(body) });
  const later = { ...task, waiting: { reason: "full-moon", since: task.createdAt } };
  expect(await answering(later).get(task.id)).toEqual(later);
  await expect(answering({ ...task, id: 7 }).get(task.id)).rejects.toThrow(/expected string/);
});

test("an answer that names the task's question does not reach the next one when it is repeated", async () => {
  const { client } = rig.a;
  const { id } = await client.submit("Hello");
  await (await rig.claim(id)).ask("First?", "Second?");
  const { questionId } = await client.get(id);
  expect(await client.answer(id, { text: "Yes", questionId })).toMatchObject({ text: "Second?" });
  await expect(client.answer(id, { text: "Yes", questionId })).rejects.toMatchObject({ code: "no_open_question" });
});
