import { randomUUID } from "node:crypto";
import pLimit from "p-limit";
import pg from "pg";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { startGateway } from "../../apps/gateway/gateway.ts";
import { createClient, type Task, type TaskQuery } from "../../sdk/client/index.ts";
import { instantOf } from "../../sdk/client/requests.ts";
import { defineAgent, TaskError } from "../../sdk/index.ts";
import { openBackend } from "../../shared/backend.ts";
import { createKey } from "../../shared/keys/index.ts";
import { createLog } from "../../shared/log.ts";
import { cancelAll, submitTask } from "../../shared/tasks/index.ts";
import { startTestFleet } from "../support/fleet.ts";
import { ended, note, notesConfig, notesOf } from "../support/notes.ts";
import { runCommand } from "../support/processes.ts";
import { startReceiver } from "../support/receiver.ts";

const mended = new Set<string>();
const about = { description: "For a test" };
const running = [
  defineAgent({
    ...about,
    name: "flaky",
    tools: [note],
    async run({ text, tenant, call }) {
      if (text === "write") await call(note, { text });
      if (mended.has(tenant) || text === "fine") return "Done";
      throw new TaskError("The bank is away", { code: text === "other" ? "other" : "bank_away" });
    },
  }),
  defineAgent({ ...about, name: "parrot", returns: z.unknown(), run: ({ data }) => data ?? null }),
  defineAgent({
    ...about,
    name: "parent",
    tools: [note],
    delegates: ["middle", "idle", "flaky"],
    async run({ text, delegate, call }) {
      const [child] = await Promise.all(["a", "b"].map((key) => delegate(text, "Go", { key })));
      await call(note, { text: `saw ${child!.state}` });
      if (child!.state === "failed") throw new TaskError(child!.error!.message);
      return "Done";
    },
  }),
  defineAgent({
    ...about,
    name: "middle",
    delegates: ["parent"],
    run: async (ctx) => (await ctx.delegate("parent", "idle")).text,
  }),
];
/** No worker runs it, so its tasks stay queued. */
const idle = defineAgent({ ...about, name: "idle", run: () => "" });
const fleet = await startTestFleet(
  { agents: [...running, idle], include: [notesConfig] },
  {
    agents: running.map(({ name }) => name),
    settings: { auth: "keys", timezone: "Europe/Berlin", allowHosts: [{ range: "127.0.0.1/32" }] },
  },
);
const log = createLog("silent");
const backend = await openBackend(fleet.settings, log, { outageTimeoutMs: 10_000 });
afterAll(() => backend.close().finally(() => fleet.stop()));

async function caller({ tenant = randomUUID(), agents }: { tenant?: string; agents?: string[] } = {}) {
  const { key } = await createKey(backend.db, { tenant, scopes: ["tasks"], agents });
  const client = createClient({ url: fleet.url, apiKey: key });
  const count = async (where = "true") =>
    (await fleet.query(`select count(*)::integer from taskfleet.tasks where tenant = $1 and ${where}`, [tenant]))[0]
      .count;
  return {
    tenant,
    key,
    client,
    count,
    ask: (text: string, more = {}) => client.submit({ agent: "flaky", text, wait: true, ...more }),
    queue: (more = {}) => client.submit({ agent: "idle", text: "Wait", ...more }),
    found: async (query: TaskQuery) => (await client.list(query)).items.map(({ id }) => id).toReversed(),
    post: async (path: string, body?: unknown) => {
      const request = { method: "POST", headers: { authorization: `Bearer ${key}` }, body: JSON.stringify(body) };
      const reply = await fetch(`${fleet.url}/api/tasks/${path}`, request);
      return { status: reply.status, ...(await reply.json()) };
    },
    submitMany: (length: number, agent: string) => {
      const limit = pLimit(256);
      const submit = (n: number) =>
        submitTask(backend.store, { tenant, agent, input: { text: `Task ${n}.` }, metadata: {} });
      return Promise.all(Array.from({ length }, (_, n) => limit(submit, n)));
    },
  };
}
const idsOf = (...tasks: Task[]) => tasks.map(({ id }) => id);

describe("the list", () => {
  test("takes days and times, in the fleet's zone unless they have an offset", async () => {
    const { queue, found, client } = await caller();
    const [late, early, next] = [await queue(), await queue(), await queue()];
    const times = ["2020-01-30T22:59:59Z", "2020-01-30T23:00:00Z", "2020-01-31T23:00:00Z"];
    for (const [at, id] of idsOf(late, early, next).entries()) {
      await fleet.query("update taskfleet.tasks set created_at = $2 where id = $1", [id, times[at]]);
    }
    expect(await found({ since: "2020-01-31" })).toEqual(idsOf(early, next));
    expect(await found({ since: "2020-01-31", until: "2020-01-31" })).toEqual(idsOf(early));
    for (const until of [
      "2020-01-31 00:00",
      "2020-01-30T23:00:00.000Z",
      "2020-01-31T00:00 01:00",
      "2020-01-30T18:00-0500",
    ]) {
      expect(await found({ until }), until).toEqual(idsOf(late));
    }
    for (const query of [{ since: "2020-02-30" }, { until: "yesterday" }, { since: "" }, { q: " " }, { q: "a\0" }]) {
      await expect(client.list(query)).rejects.toMatchObject({ status: 400 });
    }
    await expect(client.list({ since: "2020-02-02", until: "2020-01-01" })).rejects.toThrow(/is after until/);
  });

  test.each([
    ["2030-03-31", "Europe/Berlin", "end", "2030-03-31T22:00:00.000Z"],
    ["2030-03-31", "Europe/Berlin", "start", "2030-03-30T23:00:00.000Z"],
    ["2022-09-11", "America/Santiago", "start", "2022-09-11T04:00:00.000Z"],
    ["2030-01-31T08:00:00.250", "Asia/Kolkata", "start", "2030-01-31T02:30:00.250Z"],
  ] as const)("reads %s in %s", (moment, zone, edge, instant) => expect(instantOf(moment, zone, edge)).toBe(instant));

  test("searches requests, data, answers and errors for plain text, however long they are", async () => {
    const { ask, found } = await caller();
    const failed = await ask("Bitte MÜLLER mahnen: 100% '); --");
    const typed = await ask("", { agent: "parrot", data: { invoice: "INV_7" } });
    const long = await ask(`${"x".repeat(20_000)} needle`, { agent: "parrot" });
    await ask("fine");
    expect(await found({ q: "müller" })).toEqual(idsOf(failed));
    expect(await found({ q: "%" })).toEqual(idsOf(failed));
    expect(await found({ q: "'); --" })).toEqual(idsOf(failed));
    expect(await found({ q: "bank is", errorCode: "bank_away" })).toEqual(idsOf(failed));
    expect(await found({ q: "_" })).toEqual(idsOf(typed));
    expect(await found({ q: "Needle" })).toEqual(idsOf(long));
    // The length of the long text is a part of the reference that stands for it.
    expect(await found({ q: "20007" })).toEqual([]);
    expect(await found({ errorCode: "other" })).toEqual([]);
    expect(await (await caller()).found({ q: "müller" })).toEqual([]);
  });

  test("ends a page of a search after 50,000 tasks, and the next goes on from there", async () => {
    const { ask, client, tenant } = await caller();
    const [old, filler] = [await ask("rare"), await ask("fine")];
    onTestFinished(async () => {
      await fleet.query("delete from taskfleet.tasks where tenant = $1", [tenant]);
    });
    await fleet.query(
      `insert into taskfleet.tasks select copy.* from taskfleet.tasks t,
         lateral (select gen_random_uuid() as id from generate_series(1, 50000)) made,
         json_populate_record(t, json_build_object('id', made.id, 'root_id', made.id, 'context_id', made.id)) copy
       where t.id = $1`,
      [filler.id],
    );
    const first = await client.list({ q: "rare" });
    expect(first.items).toEqual([]);
    expect(await client.list({ q: "rare", cursor: first.nextCursor! })).toEqual({ items: [old], nextCursor: null });
  });
});

describe("a retry by filter", () => {
  test("counts only what it retries, links each pair, keeps webhooks and repeats no write", async () => {
    const { ask, client, tenant } = await caller();
    const receiver = await startReceiver();
    onTestFinished(() => receiver.stop());
    const hook = receiver.endpoint();
    const failed = await ask("write", { webhook: { url: hook.url } });
    const [other, done] = [await ask("other"), await ask("again")];
    await ask("fine");
    await ask("flaky", { agent: "parent" });
    mended.add(tenant);
    await client.retry(done.id);

    // The parent has acted on its children's failures, and a child is never retried by itself.
    expect(await client.retryAll({ dryRun: true })).toEqual({ count: 2 });
    expect(await client.retryAll({ state: "completed" })).toEqual({ count: 0 });
    expect(await client.retryAll({ errorCode: "bank_away" })).toEqual({ count: 1 });
    expect(await client.retryAll({ errorCode: "bank_away" })).toEqual({ count: 0 });
    const retry = await ended(client, (await client.get(failed.id)).retriedAs!);
    expect(retry).toMatchObject({ state: "completed", retryOf: failed.id, retriedAs: null });
    expect(await client.get(other.id)).toMatchObject({ retryOf: null, retriedAs: null });
    expect(await notesOf(fleet, failed.id, retry.id)).toEqual(["write"]);
    await expect.poll(hook.types).toContain("task.completed");
  });

  test("retries each of 2,100 tasks once, though they fail again at once and two requests overlap", async () => {
    const { client, count, submitMany } = await caller();
    await submitMany(2_100, "flaky");
    await expect.poll(() => count("state = 'failed'")).toBe(2_100);
    expect(await client.retryAll({ q: "task 20", dryRun: true })).toEqual({ count: 111 });
    const [one, two] = await Promise.all([client.retryAll({ agent: "flaky" }), client.retryAll({ q: "task" })]);
    expect(one.count + two.count).toBe(2_100);
    expect([await count(), await count("retry_of is not null")]).toEqual([4_200, 2_100]);
    await expect.poll(() => count("state = 'failed'")).toBe(4_200);
  });

  test("stops at a full queue and says how far it came, and a repeat does the rest", async () => {
    const { ask, client, key, tenant } = await caller();
    for (let n = 0; n < 3; n++) await ask("Pay");
    await fleet.query("update taskfleet.tasks set agent = 'idle' where tenant = $1", [tenant]);
    const tenantLimits = { ...fleet.settings.tenantLimits, queuedTasks: 2 };
    const gateway = await startGateway({ ...fleet.settings, tenantLimits }, log);
    onTestFinished(() => gateway.stop());
    await expect(createClient({ url: gateway.url, apiKey: key }).retryAll({})).rejects.toMatchObject({
      code: "queue_full",
      message: expect.stringContaining("2 tasks were done"),
    });
    expect(await client.retryAll({})).toEqual({ count: 1 });
  });
});

describe("a cancel by filter", () => {
  test("refuses what could be meant more narrowly, and then cancels nothing", async () => {
    const { queue, post, client, count } = await caller();
    await queue();
    const mistakes: [string, unknown, RegExp][] = [
      ["cancel", undefined, /Give a filter/],
      ["cancel", { metadata: {}, dryRun: false }, /Give a filter/],
      ["cancel", [], /JSON object/],
      ["cancel", { agent: "idle", agnet: "x" }, /no filter "agnet"/],
      ["cancel?dry_run=true", { agent: "idle" }, /no filter "dry_run"/],
      ["cancel?dryRun=maybe", { agent: "idle" }, /dryRun/],
      ["cancel?limit=1", { agent: "idle" }, /no filter "limit"/],
      ["cancel?agent=", undefined, /agent/],
      ["cancel", { agent: null }, /agent/],
      ["cancel?agent=flaky&agent=idle", undefined, /given twice/],
      ["cancel?dryRun", { agent: "idle", dryRun: false }, /given twice/],
      ["retry", { filter: { agent: "idle" } }, /no filter "filter"/],
    ];
    for (const [path, body, message] of mistakes) {
      expect(await post(path, body), path).toMatchObject({
        status: 400,
        error: { message: expect.stringMatching(message) },
      });
    }
    await expect(client.cancelAll({ agent: "idle", metadata: { customer: undefined! } })).rejects.toThrow(
      /metadata\.customer/,
    );
    expect(await count("state = 'submitted'")).toBe(1);
  });

  test("names a mistyped agent, and still reaches the tasks of one that is gone", async () => {
    const { queue, post, tenant } = await caller();
    await queue();
    for (const verb of ["retry", "cancel"]) {
      expect(await post(verb, { agent: "idel" })).toMatchObject({
        status: 404,
        error: { message: expect.stringMatching(/no agent "idel".*idle/) },
      });
    }
    await fleet.query("update taskfleet.tasks set agent = 'gone' where tenant = $1", [tenant]);
    expect(await post("cancel", { agent: "gone" })).toEqual({ status: 200, count: 1 });
  });

  test("takes its filters from the query, the body or both", async () => {
    const { queue, post, found } = await caller();
    const [one] = [await queue({ metadata: { customer: 1, vip: true } }), await queue({ metadata: { customer: 1 } })];
    await queue();
    expect(await post("cancel?metadata.customer=1&dryRun")).toEqual({ status: 200, count: 2 });
    expect(await post("cancel", { "metadata.customer": "1", dryRun: true })).toEqual({ status: 200, count: 2 });
    expect(await post("cancel?agent=idle", { metadata: { customer: 1, vip: true } })).toEqual({
      status: 200,
      count: 1,
    });
    expect(await found({ state: "canceled" })).toEqual(idsOf(one));
  });

  test("reaches only the trees of the key's tenant and agents", async () => {
    const [own, stranger] = [await caller(), await caller()];
    const limited = await caller({ tenant: own.tenant, agents: ["parent"] });
    await Promise.all([own.queue(), stranger.queue(), own.ask("Pay"), stranger.ask("Pay")]);
    const parent = await own.queue({ agent: "parent", text: "idle" });
    await expect.poll(() => own.count("agent = 'idle'")).toBe(3);
    expect(await limited.client.retryAll({})).toEqual({ count: 0 });
    expect(await limited.client.cancelAll({ agent: "idle" })).toEqual({ count: 2 });
    expect((await ended(own.client, parent.id)).state).toBe("completed");
    expect(await own.client.cancelAll({ state: "open" })).toEqual({ count: 1 });
    expect(await own.client.retryAll({})).toEqual({ count: 1 });
    expect([await stranger.count(), await stranger.count("state = 'canceled'")]).toEqual([2, 0]);
  });

  test("ends a tree from its top, and counts it once in a dry run too", async () => {
    const { queue, client, count } = await caller();
    const root = await queue({ agent: "parent", text: "middle" });
    await expect.poll(() => count("agent = 'idle'")).toBe(4);
    expect(await client.cancelAll({ agent: "parent", dryRun: true })).toEqual({ count: 1 });
    expect(await client.cancelAll({ state: "open" })).toEqual({ count: 1 });
    expect(await count("state = 'canceled'")).toBe(9);
    expect(await notesOf(fleet, root.id)).toEqual([]);
  });

  test("leaves a task that no longer fits when its turn comes", async () => {
    const { queue, client, tenant } = await caller();
    const task = await queue();
    const action = cancelAll({ ...backend, filter: { tenant, state: "submitted" }, dryRun: false });
    await action.next();
    await fleet.query("update taskfleet.tasks set state = 'working', last_lease = 1 where id = $1", [task.id]);
    expect((await action.next()).value).toBe(0);
    expect((await client.get(task.id)).state).toBe("working");
  });

  test("of 3,000 tasks holds up no other tenant, may be cut off, and leaves later tasks alone", async () => {
    const [{ client, count, queue, submitMany }, other] = [await caller(), await caller()];
    const tasks = await submitMany(3_000, "idle");
    const lock = new pg.Client(fleet.settings.databaseUrl);
    await lock.connect();
    onTestFinished(() => lock.end());
    const stopAt = async (place: number) => {
      await lock.query("begin");
      await lock.query("select from taskfleet.tasks where id = $1 for update", [tasks[place]!.task.id]);
    };
    const canceled = () => count("state = 'canceled'");

    await stopAt(500);
    const leave = new AbortController();
    const first = client.cancelAll({ agent: "idle" }, { signal: leave.signal }).catch(() => "left");
    await expect.poll(canceled).toBeGreaterThan(200);
    leave.abort();
    expect(await first).toBe("left");
    expect((await other.ask("fine")).state).toBe("completed");
    await lock.query("commit");

    await stopAt(2_000);
    const second = client.cancelAll({ agent: "idle" });
    await expect.poll(canceled).toBeGreaterThan(1_500);
    const later = await queue();
    await lock.query("commit");
    // The first request went no further than the batch that was held up.
    expect((await second).count).toBeGreaterThan(2_400);
    expect(await canceled()).toBe(3_000);
    expect((await client.get(later.id)).state).toBe("submitted");
  });
});

test("the commands take data and filters", async () => {
  const { ask, queue, key } = await caller();
  const env = { TASKFLEET_URL: fleet.url, TASKFLEET_API_KEY: key };
  const run = (...args: string[]) => runCommand(args, { env });
  const [failed] = await Promise.all([ask("Pay"), ask("other"), queue({ metadata: { customer: 1 } }), queue()]);
  const replies = await Promise.all([
    run("ask", "--agent", "parrot", "--data", '{"n": 1}'),
    run("tasks", "list", "--error-code", "bank_away", "--since", "1h", "--search", "pay", "--json"),
    run("tasks", "retry", "--agent", "flaky", "--until", "2999-01-31", "--dry-run"),
    run("tasks", "cancel", "--metadata", '{"customer": 1}'),
    run("tasks", "cancel"),
    run("tasks", "retry", failed.id, "--dry-run"),
    run("ask"),
  ]);
  expect(replies).toMatchObject([
    { code: 0, stdout: '{"n":1}\n' },
    { code: 0, stdout: expect.stringContaining(failed.id) },
    { code: 0, stdout: "2 tasks would be retried.\n" },
    { code: 0, stdout: "1 task was canceled.\n" },
    { code: 1, stderr: expect.stringContaining("or a filter") },
    { code: 1, stderr: expect.stringContaining("no --dry-run") },
    { code: 1, stderr: expect.stringContaining("or --data") },
  ]);
  expect(JSON.parse(replies[1].stdout).items).toHaveLength(1);
});
