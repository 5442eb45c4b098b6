// Whether anything grows under steady use: npm run bench:soak -- [--minutes 10] [--rounds-per-second 2]
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { Redis } from "ioredis";
import { z } from "zod";
import type { Client, NewTask, Task } from "../../sdk/client/index.ts";
import { listen } from "../../shared/http/index.ts";
import { describeMachine, withKeyedFleet, type KeyedFleet } from "../keyed-fleet.ts";

const RETENTION_MS = 30_000;
const SAMPLE_MS = 5_000;
const PERIODS = 5;
/** How far a figure's last period may be above its third. Autovacuum has settled by then. */
const FLAT = 1.15;

const amount = z.coerce.number().positive();
const { values } = parseArgs({ options: { minutes: { type: "string" }, "rounds-per-second": { type: "string" } } });
const { minutes, "rounds-per-second": rate } = z
  .object({ minutes: amount.default(10), "rounds-per-second": amount.default(2) })
  .parse(values);

/** Six trees, which between them write to every table that retention clears. */
async function round(client: Client, hookUrl: string): Promise<void> {
  const contextId = randomUUID();
  const send = (task: NewTask) => client.submit({ ...task, wait: true });
  const expect = ({ state, error }: Task, wanted: Task["state"]): void => {
    if (state !== wanted) throw new Error(`A task is ${state}, not ${wanted}: ${error?.message}`);
  };
  expect(await send({ text: "Hello", webhook: { url: hookUrl } }), "completed");
  for (const text of ["one", "two", "three"]) expect(await send({ agent: "chat", text, contextId }), "completed");
  expect(
    await client.answer((await send({ agent: "clerk", text: "Go" })).id, { text: "This", wait: true }),
    "completed",
  );
  expect(await client.cancel((await send({ agent: "clerk", text: "Go" })).id), "canceled");
}

// The charts' table is left out: it has a row for each step of a chart's window, and takes a week to fill.
const SIZES = `
  select sum(pg_total_relation_size(oid))::float / 1e6 as "tables, MB",
    sum((xpath('//count/text()', query_to_xml('select count(*) from ' || oid::regclass, false, true, '')))[1]::text::float) as rows
  from pg_class where relnamespace = 'taskfleet'::regnamespace and relkind = 'r' and relname <> 'measurements'`;

async function sample({ roles, db }: KeyedFleet, redis: Redis): Promise<Record<string, number>> {
  const residentMb = (pid: number) => (Number(execFileSync("ps", ["-o", "rss=", "-p", String(pid)])) * 1024) / 1e6;
  return {
    ...Object.fromEntries(Object.entries(roles).map(([name, { pid }]) => [`${name}, MB`, residentMb(pid)])),
    ...(await db.query<Record<string, number>>(SIZES)).rows[0],
    "Redis keys": await redis.dbsize(),
    "Redis, MB": Number(/^used_memory:(\d+)/m.exec(await redis.info("memory"))?.[1]) / 1e6,
  };
}

function report(samples: Record<string, number>[]): void {
  const size = Math.floor(samples.length / PERIODS);
  const periods = Array.from({ length: PERIODS }, (_, index) => samples.slice(index * size, (index + 1) * size));
  const table = Object.keys(samples[0] ?? {}).map((name) => {
    const means = periods.map((period) => period.reduce((sum, each) => sum + Number(each[name]), 0) / size);
    const flat = Number(means.at(-1)) <= FLAT * Number(means[2]);
    if (!flat) process.exitCode = 1;
    const columns = means.map(
      (mean, index) => [`to minute ${((index + 1) * minutes) / PERIODS}`, Number(mean.toFixed(1))] as const,
    );
    return [name, { ...Object.fromEntries(columns), flat }] as const;
  });
  console.table(Object.fromEntries(table));
}

const settings = {
  TASKFLEET_CONFIG: join(import.meta.dirname, "fleet.config.ts"),
  TASKFLEET_RETENTION_DAYS: String(RETENTION_MS / 86_400_000),
  TASKFLEET_ALLOW_HOSTS: "127.0.0.1",
};
await withKeyedFleet({ settings, concurrency: 100 }, async (fleet) => {
  const receiver = await listen(() => new Response(), { host: "127.0.0.1", port: 0, setting: "the receiver's port" });
  const redis = new Redis(fleet.redisUrl);
  const [a, b] = await Promise.all([fleet.clientOf("a"), fleet.clientOf("b")]);
  const start = performance.now();
  /** Keeps to the clock, however long each step takes. */
  async function every(ms: number, step: (index: number) => unknown): Promise<void> {
    for (let index = 0; index * ms < minutes * 60_000; index++) {
      await sleep(Math.max(0, start + index * ms - performance.now()));
      await step(index);
    }
  }

  const rounds: Promise<unknown>[] = [];
  const failures: unknown[] = [];
  const samples: Record<string, number>[] = [];
  await Promise.all([
    every(1_000 / rate, (index) =>
      rounds.push(round(index % 2 ? a : b, receiver.url).catch((error: unknown) => failures.push(error))),
    ),
    every(SAMPLE_MS, async () => samples.push(await sample(fleet, redis))),
  ]);
  await Promise.all(rounds);
  redis.disconnect();
  await receiver.close(0);

  console.log(
    `${describeMachine()}; ${6 * rounds.length} trees in ${minutes} minutes, ${failures.length} rounds failed`,
  );
  report(samples);
  if (failures.length > 0) throw failures[0];
});
