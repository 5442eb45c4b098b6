import { randomBytes } from "node:crypto";
import { LRUCache } from "lru-cache";
import pg from "pg";
import { onTestFinished, vi } from "vitest";
import type { TestFleet } from "../support/fleet.ts";

/** Words that Postgres cannot compress away. */
export function words(length: number): string {
  return randomBytes(length)
    .toString("base64url")
    .replaceAll(/[-_\d]/g, " ")
    .slice(0, length);
}

export function png(length: number): string {
  return Buffer.concat([Buffer.from("89504e470d0a1a0a0000000d49484452", "hex"), randomBytes(length)]).toString(
    "base64",
  );
}

/** Until the test ends, the process is like a worker that has cached nothing: all that it sees comes from Postgres. */
export function forgetCachedValues(): void {
  const spy = vi.spyOn(LRUCache.prototype, "get").mockReturnValue(undefined);
  onTestFinished(() => spy.mockRestore());
}

/** Of all the fleet's rows, as text. */
export async function storedBytes(fleet: TestFleet): Promise<number> {
  const tables = await fleet.query("select tablename from pg_tables where schemaname = 'taskfleet'");
  const sizes = tables.map(({ tablename }) => `select octet_length(t::text) as size from taskfleet.${tablename} t`);
  return Number((await fleet.query(`select sum(size) from (${sizes.join(" union all ")}) sizes`))[0].sum);
}

const SHORT_EXCHANGE = 200;
type Callback = (error: unknown, result?: pg.QueryResult) => void;

export interface Cost {
  stored: number;
  read: number;
  sent: number;
}

/**
 * The bytes that `work` leaves in Postgres, and that this process exchanges with it meanwhile. Short exchanges are left
 * out, since most are maintenance, whose share depends on how long the work takes.
 */
export async function costOf(fleet: TestFleet, work: () => Promise<unknown>): Promise<Cost> {
  const before = await storedBytes(fleet);
  const cost = { read: 0, sent: 0 };
  const count = (way: keyof typeof cost, values: unknown): void => {
    const { length } = JSON.stringify(values ?? []);
    if (length > SHORT_EXCHANGE) cost[way] += length;
  };
  // oxlint-disable-next-line typescript/unbound-method -- it is applied to each client below
  const { query } = pg.Client.prototype;
  const client: { query(this: pg.Client, statement: pg.QueryConfig, values?: unknown, callback?: Callback): unknown } =
    pg.Client.prototype;
  const spy = vi.spyOn(client, "query").mockImplementation(function (this: pg.Client, statement, values, callback) {
    count("sent", values ?? statement.values);
    const reply: Promise<pg.QueryResult> = Reflect.apply(query, this, [statement, values]);
    const counted = reply.then((result) => (count("read", result.rows), result));
    // The pool's own `query` passes a callback.
    return callback ? counted.then((result) => callback(undefined, result), callback) : counted;
  });
  await work().finally(() => spy.mockRestore());
  return { ...cost, stored: (await storedBytes(fleet)) - before };
}
