import { afterAll, expect, onTestFinished, test } from "vitest";
import { startTcpProxy, tellsOfCommit } from "../../apps/drill/tcp-proxy.ts";
import type { UsageKey } from "../../sdk/client/metrics.ts";
import { migrate } from "../../shared/db/index.ts";
import { addUsage, noUsage, refOf, writeRun, type RunOutcome, type TaskStore } from "../../shared/tasks/index.ts";
import { readUsage, sumUsageEntries } from "../../shared/usage/index.ts";
import { claim, completed, openDatabase, submit, waitingFor, type TestRun } from "../store/stores.ts";

const database = await openDatabase();
const { db, rows } = database;
const store = database.openStore();
afterAll(() => database.close());

const lines = async (tenant: string, ...by: UsageKey[]) =>
  (await readUsage(db, by, { tenant, agents: null }, "UTC")).items.map((item) =>
    [...by.map((key) => item[key]), item.tasks, item.modelCalls, item.inputTokens, item.costUsd].map(String).join(" "),
  );
const begin = async (tenant: string, on = store) => (await claim(on, await submit(on, undefined, tenant)))!;
let spans = 0;

/** Stores one reply of ten tokens, as a worker does. */
function reply(on: TaskStore, { task, lease }: TestRun, model: string, outcome?: RunOutcome, { traced = true } = {}) {
  const used = { inputTokens: 10, outputTokens: 1, cachedTokens: 0, costUsd: model === "unpriced" ? null : 0.1 };
  const at = new Date().toISOString();
  const detail = { tokens: { input: 10, output: 1 }, costUsd: used.costUsd };
  const span = { number: ++spans, kind: "model" as const, name: model, startedAt: at, endedAt: at, detail };
  const usage = addUsage(noUsage(), { ...used, modelCalls: 1 });
  const progress = { events: [], rows: [], usage, replies: [{ ...used, model }], spans: traced ? [span] : [] };
  return writeRun(on, task, lease, progress, outcome);
}

async function childOf({ task }: TestRun): Promise<TestRun> {
  const [{ id }] = await rows("select id from taskfleet.tasks where parent_id = $1", [task.id]);
  return (await claim(store, refOf({ ...task, id })))!;
}

/** Adds a call to these tasks as a worker of 0.1.0 does. */
const replyAsOldWorker = (...runs: TestRun[]) =>
  rows(
    `update taskfleet.tasks set updated_at = now(), usage = json_build_object(
       'modelCalls', (usage->>'modelCalls')::integer + 1, 'inputTokens', (usage->>'inputTokens')::integer + 10,
       'outputTokens', (usage->>'outputTokens')::integer + 1, 'toolCalls', 0, 'savedTokens', 0)
     where id = any($1)`,
    [runs.map(({ task }) => task.id)],
  );

test("a commit whose reply is lost counts once, and a run that has lost its lease not at all", async () => {
  const url = new URL(database.url);
  const proxy = await startTcpProxy([Number(url.port)]);
  onTestFinished(() => proxy.close());
  url.port = String(proxy.port);
  let commits = 0;
  proxy.cutAt = (chunk) => tellsOfCommit(chunk) && commits++ % 2 === 0;
  const lossy = database.openStore({ url: url.href });

  const run = await begin("lossy", lossy);
  await reply(lossy, run, "m");
  await reply(lossy, run, "m", completed);
  await expect(reply(store, run, "m")).rejects.toThrow(/lease/i);
  expect(commits).toBeGreaterThanOrEqual(4);
  expect(await lines("lossy", "model")).toEqual(["m 1 2 20 0.2"]);
});

test("no task waits for the totals, and several workers sum each entry once", async () => {
  const stores = [store, database.openStore(), database.openStore()];
  const work = () =>
    Promise.all(
      Array.from({ length: 30 }, async (_, n) => reply(stores[n % 3]!, await begin("busy"), `m${n % 2}`, completed)),
    );
  const holder = await db.connect();
  await holder.query("begin; lock taskfleet.usage_totals, taskfleet.usage_moments");
  await work();
  holder.release(true);

  const stop = new AbortController();
  const summing = [1, 2].map(async () => {
    while (!stop.signal.aborted) await sumUsageEntries(db);
  });
  await work();
  stop.abort();
  await Promise.all(summing);
  await sumUsageEntries(db);
  expect(await lines("busy", "model")).toEqual(["m0 30 30 300 3", "m1 30 30 300 3"]);
  const [{ count }] = await rows("select count(*)::integer from taskfleet.usage_totals where tenant = 'busy'");
  // Two models and none, in one quarter of an hour or in two.
  expect(count).toBeLessThanOrEqual(6);
  expect(await rows("select from taskfleet.usage_entries")).toEqual([]);
});

test("the calls of a worker of 0.1.0 count once, under an unknown model", async () => {
  const parent = await begin("old");
  await writeRun(store, parent.task, parent.lease, { events: [], rows: [], usage: null }, waitingFor("child"));
  const child = await childOf(parent);
  await replyAsOldWorker(parent, child);
  await replyAsOldWorker(parent, child);
  expect(await lines("old", "model")).toEqual(["unknown 1 2 20 null", "null 1 0 0 0"]);
});

test("the migration gives the stored tasks the figures that they would have had, and open ones go on", async () => {
  const parent = await begin("stored");
  await reply(store, parent, "m", waitingFor("child"));
  await reply(store, await childOf(parent), "unpriced", completed);
  await reply(store, await begin("stored"), "m", { type: "handoff", to: "b", note: "" });
  await submit(store, undefined, "stored");
  const open = await begin("stored");
  await reply(store, open, "m");
  await reply(store, open, "m", undefined, { traced: false });
  const mixed = await begin("stored");
  await reply(store, mixed, "m");
  await reply(store, mixed, "n", completed);
  await replyAsOldWorker(await begin("stored"));

  const groupings: UsageKey[][] = [[], ["agent"], ["model"], ["agent", "model"]];
  const report = () => Promise.all(groupings.map((by) => lines("stored", ...by)));
  const before = await report();
  expect(before[3]).toEqual([
    "a m 4 5 50 0.5",
    "a n 1 1 10 0.1",
    "a unknown 1 1 10 null",
    "a unpriced 1 1 10 null",
    "a null 1 0 0 0",
    "b null 1 0 0 0",
  ]);
  // The entries stay, as those do that the triggers make while the migration is under way.
  await rows(`
    truncate taskfleet.usage_totals, taskfleet.usage_moments, taskfleet.usage_marks;
    delete from taskfleet.migrations where name like '%-fill-usage'`);
  await replyAsOldWorker(await begin("meanwhile"));
  await migrate(db, []);
  expect(await report()).toEqual(before);
  expect(await lines("meanwhile", "model")).toEqual(["unknown 1 1 10 null"]);
  expect(await lines("old", "model")).toEqual(["unknown 1 2 20 null", "null 1 0 0 0"]);

  await reply(store, open, "m", completed);
  expect(await lines("stored", "agent", "model")).toEqual(["a m 4 6 60 0.6", ...before[3]!.slice(1)]);
});
