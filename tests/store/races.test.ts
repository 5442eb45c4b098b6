import { randomUUID } from "node:crypto";
import pg from "pg";
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { tellsOfCommit, startTcpProxy } from "../../apps/drill/tcp-proxy.ts";
import { answerQuestion, reapLease, type TaskRef, type TaskStore } from "../../shared/tasks/index.ts";
import { deleteLease } from "../../shared/tasks/model/writes.ts";
import { lockContexts } from "../../shared/tasks/store/load-trees.ts";
import { claim, completed, openDatabase, submit, waitingFor, write, type TestDatabase } from "./stores.ts";

let database: TestDatabase;
let a: TaskStore;
let b: TaskStore;
beforeAll(async () => {
  database = await openDatabase();
  [a, b] = [database.openStore(), database.openStore()];
});
afterAll(() => database.close());

const times = (count: number, test: () => Promise<void>) => Promise.all(Array.from({ length: count }, test));
const row = async ({ id }: TaskRef) => (await database.rows("select * from taskfleet.tasks where id = $1", [id]))[0];
const childrenOf = async (parent: TaskRef): Promise<TaskRef[]> =>
  (await database.rows("select id from taskfleet.tasks where parent_id = $1", [parent.id])).map(({ id }) => ({
    ...parent,
    id,
  }));
const running = async (store: TaskStore, contextId?: string) => (await claim(store, await submit(store, contextId)))!;

it("wakes a parent whose two children end together in two processes", () =>
  times(20, async () => {
    const parent = await running(a);
    await write(a, parent, waitingFor("child", "child"));
    const [first, second] = await Promise.all((await childrenOf(parent.task)).map((child) => claim(a, child)));
    await Promise.all([write(a, first!, completed), write(b, second!, completed)]);
    expect(await row(parent.task)).toMatchObject({ phase: "ready", job_id: expect.any(String) });
  }));

it("strands no task that arrives as the one before it in its context ends", () =>
  times(20, async () => {
    const contextId = randomUUID();
    const first = await running(a, contextId);
    const [, second] = await Promise.all([write(a, first, completed), submit(b, contextId)]);
    expect(database.dispatched().map(({ task }) => task.id)).toContain(second.id);
  }));

it("runs a task again whose wait was answered before its pause committed", async () => {
  const run = await running(a);
  await write(a, run, waitingFor("question", "question"));
  await answerQuestion(b, run.task, { text: "1" });
  const again = (await claim(a, run.task))!;
  const [{ id }] = await database.rows("select id from taskfleet.waits where task_id = $1 and state = 'pending'", [
    run.task.id,
  ]);
  await answerQuestion(b, run.task, { text: "2" });
  await write(a, again, { type: "pause", open: [id], added: [], abandoned: [] });
  expect((await row(run.task)).phase).toBe("ready");
});

it("gives a task to one of two workers that claim it at once", () =>
  times(20, async () => {
    const task = await submit(a);
    expect((await Promise.all([claim(a, task), claim(b, task)])).filter(Boolean)).toHaveLength(1);
  }));

it("makes each change once though every other commit loses its reply", async () => {
  const url = new URL(database.url);
  const proxy = await startTcpProxy([Number(url.port)]);
  onTestFinished(() => proxy.close());
  url.port = String(proxy.port);
  let commits = 0;
  proxy.cutAt = (chunk) => tellsOfCommit(chunk) && commits++ % 2 === 0;
  const store = database.openStore({ url: url.href });

  const run = await running(store);
  await write(store, run);
  await write(store, run, waitingFor("child"));
  expect(commits).toBe(8);
  expect(run.lease).toBe(1);
  const events = await database.rows("select type from taskfleet.events where root_id = $1 order by id", [run.task.id]);
  expect(events.map(({ type }) => type)).toEqual(["status", "status", "thought", "thought", "delegate", "status"]);
  const [child] = await childrenOf(run.task);
  expect(database.dispatched().filter(({ task }) => task.id === child!.id)).toHaveLength(1);
});

it("commits changes that arrive together in one transaction", async () => {
  const tasks = await Promise.all(Array.from({ length: 50 }, () => submit(a)));
  expect(
    await database.rows("select distinct xmin::text from taskfleet.tasks where id = any($1)", [
      tasks.map(({ id }) => id),
    ]),
  ).toHaveLength(1);
});

it("lets a bad row fail alone", async () => {
  const { task } = await running(a);
  const bad = deleteLease({ taskId: "not a uuid" });
  const results = await Promise.allSettled([submit(a), a.change(task, (tree) => tree.write(bad)), submit(a)]);
  expect(results.map(({ status }) => status)).toEqual(["fulfilled", "rejected", "fulfilled"]);
});

it("lets other trees by one that is locked", async () => {
  const run = await running(a);
  const holder = new pg.Client(database.url);
  await holder.connect();
  await holder.query("begin");
  await holder.query(lockContexts([run.task]));
  const blocked = write(a, run, completed);
  await write(a, await running(a), completed);
  expect((await row(run.task)).state).toBe("working");
  await holder.end();
  await blocked;
  expect((await row(run.task)).state).toBe("completed");
});

it("ends a task whose worker goes on renewing past the deadline", async () => {
  const { task } = await running(a);
  await reapLease(b, task);
  expect((await row(task)).state).toBe("working");
  await database.rows("update taskfleet.leases set deadline_at = now() - interval '1 s' where task_id = $1", [task.id]);
  await reapLease(b, task);
  expect(await row(task)).toMatchObject({ state: "failed", error: { code: "deadline_exceeded" } });
});

it("leaves no lease or open wait to a task whose time ran out in the change that made it, in any batch", async () => {
  const runs = (count: number) => Promise.all(Array.from({ length: count }, () => running(a)));
  const [[lone, ending, pausing], unclaimed] = [await runs(3), await submit(a)];
  const asking = await running(a);
  await write(a, asking, waitingFor("question"));
  const account = { limits: { timeMs: 1 }, modelCalls: 0, toolCalls: 0, timeMs: 1, timedUntil: new Date() };
  const late = [unclaimed.id, pausing!.task.id];
  await database.rows("update taskfleet.tasks set account = $2 where id = any($1)", [late, account]);

  // The first goes alone, and the rest gather behind it.
  await Promise.all([
    write(a, lone!),
    write(a, ending!, completed),
    answerQuestion(a, asking.task, { text: "yes" }),
    claim(a, unclaimed),
    write(a, pausing!, waitingFor("approval")),
  ]);
  expect([(await row(unclaimed)).state, (await row(pausing!.task)).state]).toEqual(["failed", "failed"]);
  const left = `select from taskfleet.leases where task_id = any($1)
    union all select from taskfleet.waits where task_id = any($1) and state = 'pending'`;
  expect(await database.rows(left, [late])).toEqual([]);
});
