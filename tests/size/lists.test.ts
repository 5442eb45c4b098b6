import { afterAll, beforeAll, expect, it } from "vitest";
import { transaction, type Queryable } from "../../shared/db/index.ts";
import { countTasks, listTasks, submitTask } from "../../shared/tasks/index.ts";
import { claim, completed, openDatabase, waitingFor, write, type TestDatabase } from "../store/stores.ts";

const TASKS = 20_000;
let database: TestDatabase;
let rare: { id: string; children: string[] };

beforeAll(async () => {
  database = await openDatabase();
  const store = database.openStore();
  const send = async (metadata: Record<string, unknown>) =>
    (await submitTask(store, { tenant: "t", agent: "a", input: { text: "go" }, metadata })).task;
  const common = await send({ plan: "free" });
  await write(store, (await claim(store, common))!, completed);
  const parent = await send({ plan: "free", order: 42 });
  await write(store, (await claim(store, parent))!, waitingFor("child", "child"));
  const children = await database.rows("update taskfleet.tasks set agent = 'rare' where parent_id = $1 returning id", [
    parent.id,
  ]);
  rare = { id: parent.id, children: children.map(({ id }) => id as string).toSorted((a, b) => b.localeCompare(a)) };

  // The copies are younger, so a list that went by age alone would pass them all.
  await database.rows(
    `insert into taskfleet.tasks
     select copy.* from taskfleet.tasks t, generate_series(1, $2) n,
       lateral (select overlay(overlay(md5(n::text) placing '4' from 13) placing '8' from 17) as id) id,
       jsonb_populate_record(t, jsonb_build_object('id', id.id, 'root_id', id.id, 'context_id', id.id,
         'metadata', jsonb_build_object('plan', 'free', 'order', 100 + n), 'created_at', now() + n * interval '1 ms',
         'updated_at', now() - n * interval '1 s', 'ended_at', now() - n * interval '1 s')) copy
     where t.id = $1`,
    [common.id, TASKS],
  );
  await database.rows("vacuum analyze");
});
afterAll(() => database.close());

/** A result, and how many rows Postgres fetched from the fleet's tables for it. */
function counted<Result>(read: (db: Queryable) => Promise<Result>) {
  const fetched = async (db: Queryable): Promise<number> =>
    (await db.query("select sum(seq_tup_read + idx_tup_fetch)::integer as rows from pg_stat_xact_user_tables")).rows[0]
      .rows;
  return transaction(database.db, {}, async (db) => {
    const before = await fetched(db);
    return { result: await read(db), rows: (await fetched(db)) - before };
  });
}

const newest = { by: "createdAt", limit: 20 } as const;
const idsOf = ({ items }: { items: { id: string }[] }) => items.map(({ id }) => id);

it.for([
  ["a rare agent", () => ({ agent: "rare" }), () => rare.children],
  [
    "a rare value of metadata, which children share",
    () => ({ metadata: { order: "42" } }),
    () => [...rare.children, rare.id],
  ],
  [
    "a rare value beside a common one",
    () => ({ metadata: { plan: "free", order: "42" }, parentId: null }),
    () => [rare.id],
  ],
  ["a value that no task has", () => ({ metadata: { plan: "gold" } }), () => []],
  ["a parent", () => ({ parentId: rare.id }), () => rare.children],
] as const)("finds the tasks of %s by an index", async ([_name, filter, expected]) => {
  const { result, rows } = await counted((db) => listTasks(db, { tenant: "t", ...filter() }, newest));
  expect(idsOf(result)).toEqual(expected());
  expect(rows).toBeLessThan(200);
});

it("reads only a page of the tasks that have a common value", async () => {
  const { result, rows } = await counted((db) => listTasks(db, { tenant: "t", metadata: { plan: "free" } }, newest));
  expect(result.items).toHaveLength(20);
  expect(rows).toBeLessThan(200);
});

it("finds no other tenant's task by its metadata", async () => {
  expect(idsOf(await listTasks(database.db, { tenant: "u", metadata: { order: "42" } }, newest))).toEqual([]);
});

it("pages through open and ended tasks by their last change, by an index", async () => {
  const filter = { tenant: "t", entryAgent: "a", parentId: null };
  const pages = await counted(async (db) => {
    const first = await listTasks(db, filter, { by: "updatedAt", limit: 20 });
    return [first, await listTasks(db, filter, { by: "updatedAt", limit: 20, cursor: first.nextCursor! })];
  });
  const latest = await database.rows(
    "select id from taskfleet.tasks where parent_id is null order by updated_at desc, id desc limit 40",
  );
  expect(pages.result.flatMap(idsOf)).toEqual(idsOf({ items: latest }));
  expect(pages.result.flatMap(idsOf)).toContain(rare.id);
  expect(pages.rows).toBeLessThan(400);

  const total = await counted((db) => countTasks(db, filter));
  expect(total.result).toBe(TASKS + 2);
  expect(total.rows).toBeLessThan(200);
  const updatedSince = new Date(Date.now() - 600_000);
  const [{ count }] = await database.rows(
    "select count(*)::integer from taskfleet.tasks where parent_id is null and updated_at >= $1",
    [updatedSince],
  );
  expect(await countTasks(database.db, { ...filter, updatedSince })).toBe(count);
});
