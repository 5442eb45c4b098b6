// How long one tenant waits behind another's backlog: npm run bench:fairness -- [--run-ms 500] [--concurrency 10]
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import pLimit from "p-limit";
import { z } from "zod";
import type { Client } from "../../sdk/client/index.ts";
import { describeMachine, withKeyedFleet } from "../keyed-fleet.ts";

const BACKLOG = 10_000;
const PROBES = 200;
/** The part of the worker's capacity that tenant B asks for. */
const SHARE = 0.25;

const count = z.coerce.number().int().positive();
const { values } = parseArgs({ options: { "run-ms": { type: "string" }, concurrency: { type: "string" } } });
const { "run-ms": runMs, concurrency } = z
  .object({ "run-ms": count.default(500), concurrency: count.default(10) })
  .parse(values);

// A task is out of turn if it was first claimed after a younger one, or is still queued although a younger one is not.
const OUTCOME_FOR_A = `
  with a as (
    select t.created_at, s.started_at, max(coalesce(s.started_at, 'infinity')) over (
      order by t.created_at groups between unbounded preceding and current row exclude group) as older_started_by
    from taskfleet.tasks t left join taskfleet.spans s on (s.task_id, s.lease, s.number) = (t.id, 1, 0)
    where t.tenant = 'a')
  select count(started_at)::integer as ran, count(*) filter (where started_at is null)::integer as queued,
    count(*) filter (where started_at < older_started_by)::integer as "outOfTurn" from a`;

/** From just before the request is sent until the agent's code begins. */
async function waitOf(client: Client): Promise<number> {
  const sent = Date.now();
  return Number((await client.submit({ text: String(runMs), wait: true })).text) - sent;
}

const settings = { TASKFLEET_CONFIG: join(import.meta.dirname, "fleet.config.ts") };
await withKeyedFleet({ settings, concurrency }, async ({ db, clientOf }) => {
  const [a, b] = await Promise.all([clientOf("a"), clientOf("b")]);
  await a.pauseAgent("timed");
  const limit = pLimit(64);
  // With more than will run during the measurement, so that the backlog stays whole.
  const tasks = BACKLOG + (1.5 * PROBES) / SHARE;
  await Promise.all(Array.from({ length: tasks }, () => limit(() => a.submit(String(runMs)))));
  await a.resumeAgent("timed");
  await sleep(2 * runMs);

  const probes: Promise<number>[] = [];
  while (probes.length < PROBES) {
    probes.push(waitOf(b));
    // Poisson arrivals, which do not wait for each other.
    await sleep((-Math.log(1 - Math.random()) * runMs) / concurrency / SHARE);
  }
  const waits = (await Promise.all(probes)).toSorted((one, other) => one - other);
  await a.pauseAgent("timed");
  await sleep(2 * runMs);

  const percentile = (part: number): number => Number(waits[Math.ceil(part * PROBES) - 1]);
  const Outcome = z.object({ ran: z.int(), queued: z.int(), outOfTurn: z.int() });
  const { ran, queued, outOfTurn } = Outcome.parse((await db.query(OUTCOME_FOR_A)).rows[0]);
  console.log(`${describeMachine()}; one worker, ${concurrency} at once, ${runMs} ms a task`);
  console.log(
    `B waited: p50 ${percentile(0.5)} ms, p95 ${percentile(0.95)} ms, at most ${percentile(1)} ms, over ${PROBES} tasks`,
  );
  console.log(`A ran ${ran} tasks, ${outOfTurn} of them ahead of an older one, and has ${queued} queued`);
  if (percentile(0.95) >= 2 * runMs || outOfTurn > 0 || queued < BACKLOG) process.exitCode = 1;
});
