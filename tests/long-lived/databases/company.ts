import { randomUUID } from "node:crypto";
import pg from "pg";
import { inject } from "vitest";
import { startTcpProxy, tellsOfCommit } from "../../../apps/drill/tcp-proxy.ts";
import { queryOnce } from "../../support/services.ts";

/** No unique key, so that a repeated write shows. */
export const FEES = "create table if not exists fees (id serial, task_id uuid, text text not null)";

/** A company's own database, which the fleet reaches through a proxy and the test directly. */
export async function createCompany() {
  const { postgresUrl } = inject("run");
  const name = `company_${randomUUID().replaceAll("-", "")}`;
  await queryOnce(postgresUrl, `create database ${name}`);
  const directUrl = new URL(name, postgresUrl).href;
  const query = (text: string, values?: unknown[]) => queryOnce(directUrl, text, values);
  await query(FEES);
  const { proxy, url } = await behindProxy(directUrl);
  return {
    name,
    url,
    directUrl,
    proxy,
    query,
    fees: async ({ id }: { id: string }) =>
      (await query("select text from fees where task_id = $1 order by id", [id])).map(({ text }) => text),
  };
}

export async function behindProxy(directUrl: string) {
  const url = new URL(directUrl);
  const proxy = await startTcpProxy([Number(url.port)]);
  url.port = String(proxy.port);
  return { proxy, url: url.href };
}

/** Only a tool's commit is followed by the reset of its session. */
export const endsWrite = (chunk: Buffer) => tellsOfCommit(chunk) && chunk.includes("DO\0");

/** A test of chunks for a proxy, which accepts only the first that `matches`. */
export function onlyOnce(matches: (chunk: Buffer) => boolean, then = () => {}) {
  const test = (chunk: Buffer) => !test.happened && matches(chunk) && (then(), (test.happened = true));
  test.happened = false;
  return test;
}

/** Makes every statement in a database that calls `pg_advisory_xact_lock_shared(7)` wait, until it is opened. */
export async function closeGate(url: string) {
  const holder = new pg.Client(url);
  await holder.connect();
  await holder.query("select pg_advisory_lock(7)");
  const waiters = `select from pg_locks where locktype = 'advisory' and objid = 7 and not granted
    and database = (select oid from pg_database where datname = current_database())`;
  return { waiting: async () => (await holder.query(waiters)).rowCount, open: () => holder.end() };
}

/** For the fleet's database: a gate there then holds each write between its tool's end and its commit. */
export const GATE_ANNOUNCEMENTS = `
  create function pass_gate() returns trigger language plpgsql as $$
    begin perform pg_advisory_xact_lock_shared(7); return new; end $$;
  create trigger pass_gate before insert on taskfleet.effects for each row execute function pass_gate()`;
