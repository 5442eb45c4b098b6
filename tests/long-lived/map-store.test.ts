import { randomUUID } from "node:crypto";
import { afterAll, expect, it } from "vitest";
import {
  cancelTask,
  readMapResults,
  readScope,
  type RunOutcome,
  type TaskRef,
  type TaskStore,
} from "../../shared/tasks/index.ts";
import { wake } from "../../shared/tasks/model/waits.ts";
import { claim, completed, openDatabase, submit, waitingFor, write } from "../store/stores.ts";
import { queryOnce } from "../support/services.ts";

// The tests play the workers themselves, one change at a time, so that what they count is the same in every run.

const database = await openDatabase();
afterAll(() => database.close());

function mapOf(size: number, concurrency: number): RunOutcome {
  const items = Array.from({ length: size }, (_, place) => ({ input: { text: `item ${place}` }, fingerprint: "f" }));
  const map = {
    kind: "map",
    key: randomUUID(),
    fingerprint: "f",
    request: { agent: "a" },
    concurrency,
    items,
  } as const;
  return { type: "pause", open: [], added: [map], abandoned: [] };
}

const asleep: RunOutcome = {
  type: "pause",
  open: [],
  added: [{ kind: "sleep", key: "nap", fingerprint: "", request: { name: "nap", until: 3_600_000 } }],
  abandoned: [],
};

const runOnce = async (store: TaskStore, task: TaskRef, outcome: RunOutcome) =>
  write(store, (await claim(store, task))!, outcome);

const childrenOf = (parent: TaskRef, phase: string): Promise<TaskRef[]> =>
  database.rows(
    `select id, tenant, context_id as "contextId", root_id as "rootId" from taskfleet.tasks
     where parent_id = $1 and phase = $2 order by id`,
    [parent.id, phase],
  );

const rowOf = async ({ id }: TaskRef) => (await database.rows("select * from taskfleet.tasks where id = $1", [id]))[0];

async function storedBytes({ rootId }: TaskRef): Promise<number> {
  const sizes = ["tasks", "events", "waits", "map_items"].map(
    (table) => `select octet_length(t::text) as size from taskfleet.${table} t where root_id = $1`,
  );
  return Number((await database.rows(`select sum(size) from (${sizes.join(" union all ")}) sizes`, [rootId]))[0].sum);
}

/** Of ten children that each start, sleep, wake and end, in a map of which a fifth is asleep already. */
async function costInMapOf(size: number) {
  const store = database.openStore();
  const root = await submit(store);
  await runOnce(store, root, mapOf(size, size / 5));
  await Promise.all((await childrenOf(root, "ready")).map((child) => runOnce(store, child, asleep)));
  const stored = await storedBytes(root);

  const counted = await database.openCountedStore();
  const commits = database.commits.length;
  for (const child of (await childrenOf(root, "ready")).slice(0, 10)) {
    await runOnce(counted.store, child, asleep);
    const [{ id }] = await database.rows("select id from taskfleet.waits where task_id = $1", [child.id]);
    await counted.store.change(
      child,
      (tree) => wake(tree, { id, kind: "sleep", taskId: child.id }, "expired", null),
      "wake",
    );
    await runOnce(counted.store, child, completed);
  }
  expect(await rowOf(root)).toMatchObject({ phase: "paused", last_lease: 1 });
  return {
    read: counted.bytesRead,
    commits: database.commits.length - commits,
    stored: (await storedBytes(root)) - stored,
  };
}

it("spends on a child of a large map what it does on one of a small map", async () => {
  const [small, large] = [await costInMapOf(100), await costInMapOf(2_000)];
  for (const figure of ["read", "commits", "stored"] as const) {
    expect.soft(large[figure] / small[figure], figure).toBeLessThan(1.05);
  }
});

/** Of a whole map whose children sleep and wake. Its database is new, so every plan is made while the tables are empty. */
async function costOfMap(size: number) {
  const fresh = await openDatabase();
  const counted = await fresh.openCountedStore();
  const { store } = counted;
  const root = await submit(store);
  await runOnce(store, root, mapOf(size, 25));
  const children = new Set<TaskRef>();
  for (let seen = 1; children.size < size;) {
    const started = fresh.dispatched().slice(seen);
    seen += started.length;
    await Promise.all(started.map(({ task }) => (children.add(task), runOnce(store, task, asleep))));
  }
  const wakeUp = async (child: TaskRef) => {
    await store.change(
      child,
      (tree) => wake(tree, tree.waitsOf(tree.openTask(child.id)!)[0]!, "expired", null),
      "wake",
    );
    await runOnce(store, child, completed);
  };
  await Promise.all(Array.from(children, wakeUp));
  expect(fresh.dispatched().at(-1)?.task.id).toBe(root.id);
  await fresh.close();

  // A connection reports what it has read as it ends.
  const others = "select from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()";
  await expect.poll(() => queryOnce(fresh.url, others)).toEqual([]);
  const [{ rows }] = await queryOnce(fresh.url, "select sum(idx_tup_read)::float as rows from pg_stat_user_indexes");
  return { bytes: counted.bytesRead, rows };
}

it("has Postgres look at and send at most 12 times as much for 10 times the children", async () => {
  const [small, large] = [await costOfMap(100), await costOfMap(1_000)];
  expect.soft(large.bytes / small.bytes).toBeLessThan(12);
  expect.soft(large.rows / small.rows).toBeLessThan(12);
});

it("keeps its counts when several processes end its children at once, and wakes the parent once", async () => {
  const stores = [database.openStore(), database.openStore(), database.openStore()];
  const root = await submit(stores[0]!);
  await runOnce(stores[0]!, root, mapOf(100, 12));
  const waves = [];
  for (let ready; (ready = await childrenOf(root, "ready")).length > 0;) {
    waves.push(ready.length);
    await Promise.all(ready.map((child, place) => runOnce(stores[place % 3]!, child, completed)));
  }
  expect(waves).toEqual([...Array(8).fill(12), 4]);
  expect(database.dispatched().filter(({ task }) => task.id === root.id)).toHaveLength(2);

  const [wait] = (await readScope(database.db, root.id)).waits;
  if (wait?.kind !== "map") throw new Error("The map has no wait");
  expect((await readMapResults(database.db, wait.request, 100_000))?.children).toHaveLength(100);
  expect(await readMapResults(database.db, wait.request, 1_000)).toBeNull();
});

it("gives each child of a map its own 100 children and 500 open tasks", async () => {
  const store = database.openStore();
  const root = await submit(store);
  await runOnce(store, root, mapOf(2, 2));
  const hundred = () => waitingFor(...Array<"child">(100).fill("child"));
  const errors = [];
  for (const item of await childrenOf(root, "ready")) {
    await runOnce(store, item, hundred());
    for (const child of (await childrenOf(item, "ready")).slice(0, 4)) {
      await runOnce(store, child, hundred());
      errors.push((await rowOf(child)).error?.code);
    }
  }
  const ofItem = [undefined, undefined, undefined, "delegation_limit"];
  expect(errors).toEqual([...ofItem, ...ofItem]);
  expect((await rowOf(root)).mapped).toBe(800);
  await cancelTask(store, root);
  expect(await database.rows("select from taskfleet.tasks where root_id = $1 and phase <> 'ended'", [root.id])).toEqual(
    [],
  );
});

it("refuses the map that would take a tree past 25,000 tasks", async () => {
  const store = database.openStore();
  const root = await submit(store);
  await runOnce(store, root, mapOf(3, 3));
  const children = await childrenOf(root, "ready");
  await database.rows("update taskfleet.tasks set mapped = mapped + 24000 where id = $1", [root.id]);
  await Promise.all(children.map((child) => runOnce(store, child, mapOf(400, 1))));
  const errors = await Promise.all(children.map(async (child) => (await rowOf(child)).error));
  expect(errors.filter(Boolean)).toEqual([{ code: "delegation_limit", message: expect.stringContaining("25,000") }]);
});

it("queues every child that woke while another task had the conversation's turn", async () => {
  const store = database.openStore();
  const contextId = randomUUID();
  const root = await submit(store, contextId);
  await runOnce(store, root, mapOf(200, 200));
  const children = await childrenOf(root, "ready");
  await Promise.all(children.map((child) => runOnce(store, child, asleep)));
  const other = (await claim(store, await submit(store, contextId)))!;
  const waits = await database.rows(
    `select id, kind, task_id as "taskId" from taskfleet.waits where root_id = $1 and kind = 'sleep'`,
    [root.id],
  );
  await Promise.all(
    waits.map((wait) =>
      store.change({ ...root, id: wait.taskId }, (tree) => wake(tree, wait, "expired", null), "wake"),
    ),
  );

  const before = database.dispatched().length;
  await write(store, other, completed);
  expect(database.dispatched().length - before).toBe(200);
});

it("keeps a worker of 0.1.0, which would not tell the map, from its children", async () => {
  const store = database.openStore();
  const root = await submit(store);
  await runOnce(store, root, mapOf(1, 1));
  const [child] = await childrenOf(root, "ready");
  const lease = "insert into taskfleet.leases values ($1, 1, $1, 3, now(), now(), now(), now(), now())";
  await expect(database.rows(lease, [child!.id])).rejects.toThrow("has a map");
});
