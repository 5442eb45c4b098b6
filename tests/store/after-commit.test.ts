import type pg from "pg";
import { afterAll, beforeAll, expect, it, onTestFinished, vi } from "vitest";
import { createPool } from "../../shared/db/index.ts";
import { createLog } from "../../shared/log.ts";
import { createTaskStore } from "../../shared/tasks/index.ts";
import { claim, openDatabase, submit, write, type TestDatabase } from "./stores.ts";

let database: TestDatabase;
beforeAll(async () => void (database = await openDatabase()));
afterAll(() => database.close());

type Fault = "announcing" | "releasing the connection" | "reading the commit's reply";

/** A store that meets the fault once, after its first commit. */
function storeWith(fault: Fault) {
  const log = createLog("silent");
  const pool = createPool(database.url, log, 1);
  onTestFinished(() => pool.end());
  const strike = vi.fn().mockImplementationOnce(() => {
    throw new Error("Injected");
  });
  if (fault === "releasing the connection") pool.on("acquire", (connection) => afterRelease(connection, strike));
  if (fault === "reading the commit's reply") pool.on("connect", (connection) => afterCommit(connection, strike));
  const observe = fault === "announcing" ? strike : () => {};
  return { strike, store: createTaskStore({ pool, log, leaseMs: 60_000, outageTimeoutMs: Infinity, observe }) };
}

function afterRelease(connection: pg.PoolClient, strike: () => void) {
  // The pool gives a connection its `release` just after it tells of it.
  queueMicrotask(() => {
    const release = connection.release.bind(connection);
    connection.release = (broken) => (release(broken), strike());
  });
}

function afterCommit(connection: pg.PoolClient, strike: () => void) {
  const query = connection.query.bind(connection);
  const faulty = async (statement: pg.QueryConfig, values?: unknown[]) => {
    const result = await query(statement, values);
    if (statement.name === "write-batch") strike();
    return result;
  };
  Object.assign(connection, { query: faulty });
}

const faults: Fault[] = ["announcing", "releasing the connection", "reading the commit's reply"];

it.for(faults.flatMap((fault) => [1, 3].map((size) => ({ fault, size }))))(
  "applies a batch of $size once, and says so, when $fault fails",
  async ({ fault, size }) => {
    const sound = database.openStore();
    const runs = await Promise.all(
      Array.from({ length: size }, async () => (await claim(sound, await submit(sound)))!),
    );
    const { store, strike } = storeWith(fault);
    await Promise.all(runs.map((run) => write(store, run)));
    expect(strike).toHaveBeenCalled();
    const thoughts = "select from taskfleet.events where root_id = any($1) and type = 'thought'";
    expect(await database.rows(thoughts, [runs.map(({ task }) => task.id)])).toHaveLength(size);
  },
);
