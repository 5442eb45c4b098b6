import { randomBytes } from "node:crypto";
import pg from "pg";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import {
  answerQuestion,
  cancelTask,
  claimTask,
  submitTask,
  type TaskRef,
  type TaskStore,
} from "../../shared/tasks/index.ts";
import { addWait } from "../../shared/tasks/model/waits.ts";
import { claim, completed, openDatabase, submit, waitingFor, write, type TestDatabase } from "../store/stores.ts";

let database: TestDatabase;
let store: TaskStore;
beforeAll(async () => {
  database = await openDatabase();
  store = database.openStore();
});
afterAll(() => database.close());

const row = async ({ id }: TaskRef) => (await database.rows("select * from taskfleet.tasks where id = $1", [id]))[0];
const running = async (on: TaskStore, tenant?: string) => (await claim(on, await submit(on, undefined, tenant)))!;
const noise = (length: number) => randomBytes(length / 2).toString("hex");

/** A root that waits for this many children, which may be more than `ctx.delegate` allows. */
async function wideTree(width: number, metadata = {}) {
  const { task } = await submitTask(store, { tenant: "t", agent: "a", input: { text: "go" }, metadata });
  const run = (await claim(store, task))!;
  const { added } = waitingFor(...Array<"child">(width).fill("child"));
  await store.change(task, (tree) => added.forEach((wait) => addWait(tree, tree.root, wait)));
  await write(store, run, waitingFor());
  const ids = await database.rows("select id from taskfleet.tasks where parent_id = $1 order by id", [task.id]);
  return { root: task as TaskRef, children: ids.map(({ id }): TaskRef => ({ ...task, id })) };
}

describe("a change costs what it touches", () => {
  /** Takes three children through all that a child can do, and gives the bytes that this read. */
  async function bytesForThreeOf(width: number, prepare = async (_children: TaskRef[], _root: TaskRef) => {}) {
    const { root, children } = await wideTree(width);
    await prepare(children.slice(3), root);
    const counted = await database.openCountedStore();
    const [streams, asks, delegates] = await Promise.all(
      children.slice(0, 3).map((each) => claim(counted.store, each)),
    );
    await write(counted.store, streams!);
    await write(counted.store, asks!, waitingFor("question"));
    await answerQuestion(counted.store, asks!.task, { text: "yes" });
    await answerQuestion(counted.store, root, { text: "yes" }).catch(() => {});
    await write(counted.store, delegates!, waitingFor("approval"));
    await cancelTask(counted.store, delegates!.task);
    await write(counted.store, streams!, completed);
    return counted.bytesRead;
  }

  it("reads as much in a tree of 2,000 children as in one of 20", async () => {
    expect(await bytesForThreeOf(2_000)).toBeLessThan(1.02 * (await bytesForThreeOf(20)));
  });

  it("does so too when the other children all ask a question", async () => {
    const ask = async (children: TaskRef[]) => {
      await Promise.all(
        children.map(async (each) => write(store, (await claim(store, each))!, waitingFor("question"))),
      );
    };
    expect(await bytesForThreeOf(300, ask)).toBeLessThan(1.02 * (await bytesForThreeOf(10, ask)));
  });

  it("does so too when they are all running, under one budget of time", async () => {
    const run = async (children: TaskRef[], root: TaskRef) => {
      const account = { limits: { timeMs: 1e9 }, modelCalls: 0, toolCalls: 0, timeMs: 0, timedUntil: new Date() };
      await database.rows("update taskfleet.tasks set account = $2 where id = $1", [root.id, account]);
      await Promise.all(children.map((each) => claim(store, each)));
    };
    expect(await bytesForThreeOf(300, run)).toBeLessThan(1.02 * (await bytesForThreeOf(10, run)));
  });

  it("reads no more for each of 400 streaming leaves than for each of 40, and commits them together", async () => {
    const stream = async (tasks: TaskRef[]) => {
      const counted = await database.openCountedStore();
      const before = database.commits.length;
      const leaf = async (task: TaskRef) => {
        const run = (await claim(counted.store, task))!;
        for (let count = 0; count < 2; count++) await write(counted.store, run);
        await write(counted.store, run, completed);
      };
      await Promise.all(tasks.map(leaf));
      return { bytes: counted.bytesRead, commits: database.commits.length - before };
    };
    const { root, children } = await wideTree(400);
    const asTree = await stream(children);
    expect(asTree.bytes).toBeLessThan(10 * (await stream((await wideTree(40)).children)).bytes);
    expect(asTree.commits).toBeLessThan(100);
    const log = await database.rows("select count(*)::integer, max(id) from taskfleet.events where root_id = $1", [
      root.id,
    ]);
    expect(log).toEqual([{ count: (await row(root)).last_event, max: (await row(root)).last_event }]);
  });

  it("leaves no trace of a child's refused write among its siblings' writes", async () => {
    const { root, children } = await wideTree(3);
    const [first, second, third] = await Promise.all(children.map((each) => claim(store, each)));
    const halfDone = store.change(
      second!.task,
      (tree) => {
        tree.emit(tree.root, { type: "thought", data: { text: "never" } });
        throw new Error("refused");
      },
      "progress",
    );
    const results = await Promise.allSettled([halfDone, write(store, first!), write(store, third!)]);
    expect(results.map(({ status }) => status)).toEqual(["rejected", "fulfilled", "fulfilled"]);
    const thoughts =
      "select data->>'taskId' as id from taskfleet.events where root_id = $1 and type = 'thought' order by events.id";
    expect(await database.rows(thoughts, [root.id])).toEqual(
      [root, children[0]!, children[2]!].map(({ id }) => ({ id })),
    );
  });

  it("cancels a tree that is too large for a batch whole", async () => {
    const { root, children } = await wideTree(400);
    await write(store, (await claim(store, children[0]!))!, waitingFor("child", "question"));
    await claim(store, children[1]!);
    await cancelTask(store, root);
    const left = `select from taskfleet.tasks where root_id = $1 and state <> 'canceled'
      union all select from taskfleet.waits where root_id = $1 and state = 'pending'
      union all select from taskfleet.leases join taskfleet.tasks on id = task_id where root_id = $1`;
    expect(await database.rows(left, [root.id])).toEqual([]);
  });

  it("stores 100 kB of metadata once for 100 children, reads it only to claim, and gives it to each", async () => {
    const metadata = { notes: noise(100_000) };
    const { root, children } = await wideTree(100, metadata);
    const stored = "select sum(pg_column_size(metadata))::integer as bytes from taskfleet.tasks where root_id = $1";
    expect((await database.rows(stored, [root.id]))[0].bytes).toBeLessThan(110_000);

    const counted = await database.openCountedStore();
    const versions = [{ agent: "a", version: "1", build: "test", attempts: 3, deadlineMs: 60_000 }];
    const claimant = { workerId: root.id, jobId: "", versions, leaseMs: 60_000, admitSuspect: () => true };
    const claimed = (await claimTask(counted.store, children[0]!, claimant))!;
    expect(claimed.metadata).toEqual(metadata);
    counted.bytesRead = 0;
    await write(counted.store, claimed, completed);
    expect(counted.bytesRead).toBeLessThan(10_000);
  });
});

describe("one change holds up no other", () => {
  async function holding(statement: string, values: unknown[] = []) {
    const holder = new pg.Client(database.url);
    await holder.connect();
    onTestFinished(() => holder.end());
    await holder.query("begin");
    await holder.query(statement, values);
    return () => holder.query("rollback");
  }

  it("goes past a task whose row somebody holds, even in the same batch", async () => {
    const [locked, beside] = [await running(store), await running(store)];
    const release = await holding("select from taskfleet.tasks where id = $1 for update", [locked.task.id]);
    const blocked = write(store, locked, completed);
    await write(store, beside, completed);
    await write(store, await running(store), { type: "end", state: "completed", text: noise(400_000) });
    expect((await row(locked.task)).state).toBe("working");
    await release();
    await blocked;
    expect((await row(locked.task)).state).toBe("completed");
  });

  it("writes large changes on another connection, with tenants in turn", async () => {
    const order: string[] = [];
    const send = async (tenant: string, text: string) => {
      await submitTask(store, { tenant, agent: "a", input: { text }, metadata: {} });
      order.push(tenant);
    };
    const flood = Array.from({ length: 8 }, () => send("flood", noise(2_000_000)));
    await Promise.all([...flood, send("large", noise(400_000)), send("small", "go")]);
    expect(order[0]).toBe("small");
    expect(order.indexOf("large")).toBeLessThanOrEqual(2);
  });

  it("keeps a context's order when a large request is followed by a small one", async () => {
    const send = (text: string) =>
      submitTask(store, { tenant: "t", agent: "a", input: { text }, metadata: {}, contextId: "c" });
    const [large, small] = await Promise.all([send(noise(1_000_000)), send("go")]);
    expect([(await row(large.task)).turn, (await row(small.task)).turn]).toEqual(["holding", "waiting"]);
  });

  it("ends a batch at about a megabyte", async () => {
    const data = Array.from({ length: 100 }, () => noise(2_000));
    const send = () => submitTask(store, { tenant: "t", agent: "a", input: { text: "go", data }, metadata: {} });
    const ids = (await Promise.all(Array.from({ length: 30 }, send))).map(({ task }) => task.id);
    const batches =
      "select count(*)::integer from taskfleet.tasks where id = any($1) group by xmin::text order by 1 desc";
    expect((await database.rows(batches, [ids]))[0].count).toBe(6);
  });
});
