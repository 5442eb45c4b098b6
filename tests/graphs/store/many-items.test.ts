import { afterAll, beforeAll, expect, it } from "vitest";
import { createPool, type Pool, type Queryable } from "../../../shared/db/index.ts";
import { createLog } from "../../../shared/log.ts";
import { findItem, findItems, findNamespaces, listItems } from "../../../shared/store-items/index.ts";
import { startTestFleet, type TestFleet } from "../../support/fleet.ts";
import { coded, inNode } from "./rig.ts";

const tenant = "default";
let fleet: TestFleet;
let db: Pool;
beforeAll(async () => {
  fleet = await startTestFleet({ agents: [coded("coded")] });
  db = createPool(fleet.settings.databaseUrl, createLog("silent"), 1);
  await inNode(fleet.client, (store) => store.put(["first"], "k", { text: "tea" }));
  // Half are in one namespace, and half belong to a thousand users.
  await db.query(`
    insert into taskfleet.store_items
      (tenant, namespace, key, opened_at, value, digest, fields, terms, created_by, updated_by, created_at, updated_at)
    select tenant, case when n <= 50000 then 'docs:' else 'users:' || n % 1000 || ':' end, n,
      now() + (case when n <= 50000 then -1 else n % 1000 end) * interval '1 us', value, digest, fields, terms, '', '', now(), now()
    from taskfleet.store_items, generate_series(1, 100000) n;
    analyze taskfleet.store_items`);
});
afterAll(() => db.end().finally(() => fleet.stop()));

const under = (prefix: string) => ({ tenant, prefix, conditions: [] });

it.for<[string, (db: Queryable) => Promise<unknown>]>([
  ["a get", (on) => findItem(on, tenant, { namespace: "docs:", key: "49999" })],
  ["a search of everything", (on) => findItems(on, under(""), { limit: 10 })],
  ["a search of a large namespace", (on) => findItems(on, under("docs:"), { limit: 10 })],
  ["a search of one user's items", (on) => findItems(on, under("users:999:"), { limit: 10 })],
  ["a search of them by keywords", (on) => findItems(on, under("users:999:"), { terms: ["tea"], limit: 10 })],
  ["a listing of a large namespace's name", (on) => findNamespaces(on, tenant, "docs:")],
  ["an operator's page of a user's items", (on) => listItems(on, tenant, ["users", "999"], { limit: 10 })],
])("reads few of 100,000 items' pages for %s", async ([, read]) => {
  let pages = 0;
  const query = async (statement: { text: string; values: unknown[] }) => {
    const { rows } = await db.query(`explain (analyze, buffers, format json) ${statement.text}`, statement.values);
    const { Plan } = rows[0]["QUERY PLAN"][0];
    pages += Plan["Shared Hit Blocks"] + Plan["Shared Read Blocks"];
    return db.query(statement);
  };
  expect(await read({ query } as unknown as Queryable)).not.toEqual([]);
  expect(pages).toBeLessThan(200);
});

it("writes a batch of puts in a few commits", async () => {
  const puts = Array.from({ length: 300 }, (_, n) => ({ namespace: ["batch"], key: `${n}`, value: { n } }));
  const [first] = await inNode(fleet.client, (store) => store.batch(puts).then(() => store.search(["batch"])));
  const { rows } = await db.query(`
    select count(distinct xmin::text)::integer as commits from taskfleet.spans where name = 'store.put'`);
  expect(first).toMatchObject({ key: "0" });
  expect(rows[0].commits).toBeLessThan(10);
});
