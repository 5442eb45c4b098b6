import { randomBytes } from "node:crypto";
import type { Socket } from "node:net";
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

export interface Cost {
  stored: number;
  read: number;
  sent: number;
}

/** The bytes that `work` leaves in Postgres, and that this process exchanges with it meanwhile. */
export async function costOf(fleet: TestFleet, work: () => Promise<unknown>): Promise<Cost> {
  const before = await storedBytes(fleet);
  const sockets = new Map<Socket, { read: number; sent: number }>();
  // oxlint-disable-next-line typescript/unbound-method -- it is applied to each client below
  const { query } = pg.Client.prototype;
  const spy = vi.spyOn(pg.Client.prototype, "query").mockImplementation(function (this: pg.Client, ...args) {
    const socket = this.connection.stream as Socket;
    if (!sockets.has(socket)) sockets.set(socket, { read: socket.bytesRead, sent: socket.bytesWritten });
    return Reflect.apply(query, this, args) as unknown;
  });
  await work().finally(() => spy.mockRestore());
  const cost = { read: 0, sent: 0 };
  for (const [socket, { read, sent }] of sockets) {
    cost.read += socket.bytesRead - read;
    cost.sent += socket.bytesWritten - sent;
  }
  return { ...cost, stored: (await storedBytes(fleet)) - before };
}
