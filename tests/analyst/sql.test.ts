import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import pg from "pg";
import { afterAll, afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { prepareDatabase } from "../../apps/launcher/prepare-database.ts";
import { loginUrl } from "../../apps/tools/kinds/run-tool.ts";
import { analystConfig } from "../../bundled/analyst/index.ts";
import { sqlChange } from "../../bundled/analyst/tools/sql/change.ts";
import { sqlQuery } from "../../bundled/analyst/tools/sql/query.ts";
import { queryOn, userDatabase } from "../../shared/db/index.ts";
import { createServices, queryOnce } from "../support/services.ts";

// The tools are called without the tool service, so that each statement counts as approved.
const config = flattenConfig(analystConfig);
const services = await createServices();
await prepareDatabase(services.databaseUrl, config, { sampleData: true });
const db = new pg.Pool({ connectionString: services.databaseUrl });
afterAll(() => Promise.all([db.end(), services.stop()]));
afterEach(() => void vi.unstubAllEnvs());

const toolDb = userDatabase(queryOn(db), { inTransaction: false });
const contextOf = (changes = {}) => ({
  db: toolDb,
  cacheDb: toolDb,
  loginUrl: (user, password) => loginUrl(services.databaseUrl, user, password),
  metadata: {},
  timezone: "Asia/Tokyo",
  idempotencyKey: randomUUID(),
  signal: new AbortController().signal,
  ...changes,
});
const read = (sql?: string, changes = {}) => sqlQuery.run({ sql }, contextOf(changes));
const change = (sql: string, changes = {}) => sqlChange.run({ sql }, contextOf(changes));
const units = async () => (await db.query("select sum(units)::int from taskfleet_sample.sales")).rows[0].sum;
const RAISE = "update sales set units = units + 1 where id = 1";

describe("sql_query_tool", () => {
  test("first calls at once share one login, which sees the business tables alone", async () => {
    for (const { rows } of await Promise.all([read(), read(), read()])) {
      expect(rows).toEqual([
        ["sales", "id integer, month text, region text, product text, units integer, amount numeric"],
      ]);
    }
  });

  test("keeps each value's meaning", async () => {
    const sql = `select 1.50 as n, 9007199254740993 as n, timestamptz '2025-01-01 00:00Z', true, null, '{"a":1,"b":9007199254740993}'::json; -- end`;
    expect(await read(sql)).toMatchObject({
      rows: [[1.5, "9007199254740993", "2025-01-01 09:00:00+09", true, null, { a: 1, b: "9007199254740993" }]],
      sample_data: false,
    });
  });

  test.each([
    ["select * from taskfleet.tasks", /permission denied for schema taskfleet/],
    ["select query_to_xml('select * from taskfleet.tasks', true, true, '')", /permission denied/],
    ["select * from files", /permission denied/],
    ["select * from sql_logins", /permission denied/],
    ["select sql_login('writer')", /permission denied/],
    ["select pg_read_file('PG_VERSION')", /permission denied/],
    ["select set_config('role', 'pg_write_all_data', true)", /permission denied/],
    ["select set_config('transaction_read_only', 'off', true)", /read-write mode must be set before/],
    [`select 1; ${RAISE}`, /multiple commands/],
    [RAISE, /runs one SELECT/],
    ["commit", /runs one SELECT/],
    [`with raised as (${RAISE} returning 1) table raised`, /data-modifying/],
    ["select * into temp copied from sales", /INTO/],
    ["select nextval('sales_id_seq')", /permission denied|read-only/],
    ["select repeat('x', 5000000)", /over \d+ bytes/],
  ])("refuses %s", async (sql, reason) => {
    await expect(read(sql)).rejects.toThrow(reason);
  });

  test("cannot write through a function, even one with its owner's rights", async () => {
    await db.query(`create function public.wipe() returns void language sql security definer
      as 'delete from taskfleet_sample.sales'`);
    onTestFinished(async () => {
      await db.query("drop function public.wipe");
    });
    await expect(read("select wipe()")).rejects.toThrow(/read-only transaction/);
  });

  test("reads no further than its row cap", async () => {
    expect(await read("select generate_series(1, 1000000000)")).toMatchObject({ row_count: 200, truncated: true });
  });

  test("is stopped at its time, which it cannot put off", async () => {
    vi.stubEnv("TASKFLEET_ANALYST_TIMEOUT_MS", "300");
    const sql = "select set_config('statement_timeout', '0', false), pg_sleep(60)";
    await expect(read(sql)).rejects.toMatchObject({ code: "timeout" });
  });

  test("is stopped when its call is given up", async () => {
    vi.stubEnv("TASKFLEET_ANALYST_TIMEOUT_MS", "60000");
    const asleep = "select from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
    const sleeping = async () => (await db.query(asleep)).rowCount;
    const call = new AbortController();
    const result = read("select pg_sleep(60)", { signal: call.signal });
    await expect.poll(sleeping).toBe(1);
    call.abort();
    await expect(result).rejects.toThrow(/terminated/);
    await expect.poll(sleeping, { timeout: 8_000 }).toBe(0);
  });
});

describe("sql_execute_dml", () => {
  test.each([
    ["delete from taskfleet.effects", /permission denied/],
    ["update sql_receipts set outcome = null", /permission denied/],
    ["delete from files", /permission denied/],
    ["update sales set units = 0 where set_config('role', 'pg_write_all_data', true) > ''", /permission denied/],
    [`${RAISE}; commit`, /multiple commands/],
    ["commit", /runs one INSERT/],
    ["drop table sales", /runs one INSERT/],
    ["truncate sales", /runs one INSERT/],
    ["alter role current_user password 'known'", /runs one INSERT/],
    [`do $$ begin ${RAISE}; end $$`, /runs one INSERT/],
    ["select * into temp copied from sales", /runs one INSERT|INTO/],
    [`with raised as (${RAISE} returning 1) table raised`, /runs one INSERT/],
    [`${RAISE} returning repeat('x', 5000000)`, /over \d+ bytes/],
  ])("refuses %s, and changes nothing", async (sql, reason) => {
    const before = await units();
    await expect(change(sql)).rejects.toThrow(reason);
    expect(await units()).toBe(before);
  });

  test("a call that is repeated, even at the same time, changes the rows once and gives one result", async () => {
    const before = await units();
    const repeat = () => change(`${RAISE} returning units`, { idempotencyKey: "same" });
    const [first, ...others] = [...(await Promise.all([repeat(), repeat()])), await repeat()];
    expect(first).toMatchObject({ command: "UPDATE", row_count: 1, columns: ["units"] });
    expect(others).toEqual([first, first]);
    expect(await units()).toBe(before + 1);
  });

  test("a setting that the statement changes is restored before the commit", async () => {
    await db.query(`
      create function public.durable() returns trigger language plpgsql as
        $$ begin assert current_setting('synchronous_commit') = 'on'; return null; end $$;
      create constraint trigger durable after update on taskfleet_sample.sales
        initially deferred for each row execute function public.durable()`);
    expect(await change(`${RAISE} and set_config('synchronous_commit', 'off', false) > ''`)).toMatchObject({
      row_count: 1,
    });
  });

  test("a commit whose reply is lost is reported as the success that it was", async () => {
    const url = new URL(services.databaseUrl);
    const { hostname, port } = url;
    const relay = createServer((client) => {
      const server = connect(Number(port), hostname);
      client.pipe(server);
      server.on("data", (reply) => (reply.includes("COMMIT\0") ? client.end() : client.write(reply)));
    });
    await once(relay.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void relay.close());
    url.host = `127.0.0.1:${relay.address().port}`;

    const before = await units();
    expect(await change(RAISE, { loginUrl: (...login) => loginUrl(url.href, ...login) })).toMatchObject({
      row_count: 1,
    });
    expect(await units()).toBe(before + 1);
  });
});

test("a database user that cannot create logins is told what to grant, and that is enough", async () => {
  const name = `owner_${randomUUID().slice(0, 8)}`;
  await db.query(`create role ${name} login password 'secret'`);
  await db.query(`create database ${name} owner ${name}`);
  const url = loginUrl(new URL(name, services.databaseUrl).href, name, "secret");
  await prepareDatabase(url, config, { sampleData: true });
  const asOwnerOnce = async (text, values) => {
    const rows = await queryOnce(url, text, values);
    return { rows, rowCount: rows.length };
  };
  const owners = userDatabase(asOwnerOnce, { inTransaction: false });
  const asOwner = {
    db: owners,
    cacheDb: owners,
    loginUrl: (...login) => loginUrl(url, ...login),
  };

  const refusal = await read("select 1", asOwner).catch((error) => error);
  expect(refusal).toMatchObject({ code: "sql_disabled" });
  await db.query(refusal.message.split("run: ")[1]);
  expect(await change(RAISE, asOwner)).toMatchObject({ row_count: 1 });
  expect(await read("select count(*) from sales", asOwner)).toMatchObject({ rows: [[72]], sample_data: true });
});
