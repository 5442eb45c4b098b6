import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { prepareDatabase } from "../../apps/launcher/prepare-database.ts";
import { defineAgent, type NewSchedule } from "../../sdk/index.ts";
import { createLog } from "../../shared/log.ts";
import * as schedules from "../../shared/schedules/index.ts";
import { cancelTask, submitTask, type TaskStore } from "../../shared/tasks/index.ts";
import { scheduleTicker } from "../../workers/maintenance/tick-schedules.ts";
import { openDatabase, type TestDatabase } from "../store/stores.ts";

// No worker runs here. Each store stands for one process, and a test calls its passes.

let database: TestDatabase;
let stores: [TaskStore, TaskStore, TaskStore];

const agentNamed = (name: string) => defineAgent({ name, description: "Answers", run: () => "" });
const deploy = (agents: string[], given: NewSchedule[] = [], options = {}) =>
  prepareDatabase(database.url, flattenConfig({ agents: agents.map(agentNamed), schedules: given }), options);

beforeAll(async () => {
  database = await openDatabase();
  stores = [database.openStore(), database.openStore(), database.openStore()];
  await deploy(["a"]);
});
beforeEach(async () => {
  await database.rows("delete from taskfleet.schedules; truncate taskfleet.tasks, taskfleet.events cascade");
  database.commits.length = 0;
});
afterAll(() => database.close());

const pass = (store = stores[0], maxQueued = Infinity) =>
  scheduleTicker({ db: database.db, store }, createLog("silent"), maxQueued)();
const viewer = { tenant: "t", agents: null };
const read = (name: string, tenant = "t") => schedules.findSchedule(database.db, { tenant, agents: null }, name);
const definition = (name: string): schedules.ScheduleDefinition => {
  return {
    name,
    cron: "0 0 29 2 *",
    timezone: "UTC",
    agent: "a",
    input: { text: "go" },
    metadata: {},
    overlap: "skip",
  };
};

/** Adds schedules named "1" and up, whose tick of 2024 is still due. */
const addDue = (tenant: string, count: number) =>
  database.rows(
    `insert into taskfleet.schedules (id, tenant, name, cron, timezone, agent, input, metadata, overlap, next_at, due_at)
     select gen_random_uuid(), $1, n, '0 0 29 2 *', 'UTC', 'a', '{"text": "go"}', '{}', 'skip', '2024-02-29Z', '2024-02-29Z'
     from generate_series(1, $2) n`,
    [tenant, count],
  );
const countTasks = async () =>
  (
    await database.rows(`
      select count(*)::integer as tasks, count(distinct (tenant, metadata->>'schedule'))::integer as schedules
      from taskfleet.tasks`)
  )[0];

test("three workers make one task of each tick, and announce it once", async () => {
  await addDue("t", 400);
  await Promise.all(stores.map((store) => pass(store)));
  expect(await countTasks()).toEqual({ tasks: 400, schedules: 400 });
  expect(database.dispatched()).toHaveLength(400);
  const states = "select distinct revision, skips, due_at > now() as later from taskfleet.schedules";
  expect(await database.rows(states)).toEqual([{ revision: "1", skips: 0, later: true }]);
});

test("one tenant's burst goes in bounded batches, and another's tick that comes in its midst does not wait for it", async () => {
  await addDue("big", 3_000);
  const passing = pass();
  await expect.poll(() => database.dispatched().length, { interval: 1 }).toBeGreaterThan(0);
  await addDue("small", 1);
  const before = database.dispatched().length;
  await passing;
  await pass();

  const place = database.dispatched().findIndex(({ task }) => task.tenant === "small");
  expect(before).toBeLessThan(2_000);
  expect(place - before).toBeLessThanOrEqual(3 * 128);
  expect(await countTasks()).toEqual({ tasks: 3_001, schedules: 3_001 });
  expect(database.commits.length).toBeLessThan(100);
});

test("more tenants than a round holds each have their turn before any has a second", async () => {
  for (const tenant of ["a", "b", "c", "d", "e"]) await addDue(tenant, 200);
  await pass();
  const first = database.dispatched().slice(0, 5 * 128);
  expect(new Set(first.map(({ task }) => task.tenant)).size).toBe(5);
  expect(await countTasks()).toEqual({ tasks: 1_000, schedules: 1_000 });
});

test("after downtime there is one late tick, which stands for the latest that was missed", async () => {
  const hour = (new Date().getUTCHours() + 12) % 24;
  const { nextAt } = await schedules.createSchedule(database.db, "t", { ...definition("s"), cron: `0 ${hour} * * *` });
  await database.rows(
    "update taskfleet.schedules set next_at = next_at - '240h'::interval, due_at = due_at - '240h'::interval",
  );
  await pass();
  await pass();
  const requested = await database.rows("select requested_at from taskfleet.tasks");
  expect(requested).toEqual([{ requested_at: new Date(Date.parse(nextAt) - 86_400_000) }]);
  expect(await read("s")).toMatchObject({ nextAt, skips: 0 });
});

test.for([
  ["paused", () => schedules.pauseSchedule(database.db, viewer, "1")],
  ["deleted", () => schedules.deleteSchedule(database.db, viewer, "1")],
  ["replaced", () => schedules.replaceSchedule(database.db, viewer, { ...definition("1"), input: { text: "new" } })],
] as const)(
  "a worker that read a schedule before it was %s makes no task of it, and spoils no other",
  async ([, change]) => {
    await addDue("t", 2);
    const ticks = [await schedules.tickPlanner()(await read("1")), await schedules.tickPlanner()(await read("2"))];
    await change();
    const [stale, other] = ticks.map((tick) => submitTask(stores[0], schedules.tickSubmission(tick)));
    await expect(stale).rejects.toSatisfy(schedules.isScheduleChanged);
    await other;
    expect(await countTasks()).toEqual({ tasks: 1, schedules: 1 });
  },
);

test("of a worker that skips a tick and one that runs it, only the first counts", async () => {
  await addDue("t", 2);
  const [skipped, run] = [
    await schedules.tickPlanner()(await read("1")),
    await schedules.tickPlanner()(await read("2")),
  ];
  await submitTask(stores[0], schedules.tickSubmission(run));
  const skips = [skipped, run].map((tick) => ({ ...tick, reason: "overlap" as const }));
  expect(await schedules.skipTicks(database.db, skips)).toEqual(new Set([skipped.schedule.id]));
  await expect(submitTask(stores[1], schedules.tickSubmission(skipped))).rejects.toSatisfy(schedules.isScheduleChanged);
});

test("a schedule that cannot be reckoned, or whose agent is gone, holds up no other", async () => {
  await addDue("t", 3);
  await database.rows(`
    update taskfleet.schedules set timezone = 'Mars/Olympus' where name = '1';
    update taskfleet.schedules set agent = 'gone' where name = '2'`);
  await expect(pass()).rejects.toThrow("Mars/Olympus");
  expect(await read("2")).toMatchObject({ lastTaskId: null, skips: 1, lastSkipReason: "no-agent" });
  expect(await countTasks()).toEqual({ tasks: 1, schedules: 1 });
});

test("a tick that finds its tenant's queue full waits for room", async () => {
  await Promise.all([addDue("t", 3), addDue("u", 1)]);
  await pass(stores[0], 2);
  expect(await countTasks()).toEqual({ tasks: 3, schedules: 3 });
  await cancelTask(stores[0], database.dispatched().find(({ task }) => task.tenant === "t")!.task);
  await pass(stores[0], 2);
  expect(await countTasks()).toEqual({ tasks: 4, schedules: 4 });
});

test("a tenant may have 100,000 schedules, however many ask at once", async () => {
  await addDue("t", 1);
  await database.rows("update taskfleet.schedule_counts set count = count + 99997 where tenant = 't'");
  const create = (name: string, tenant = "t") => schedules.createSchedule(database.db, tenant, definition(name));
  const results = await Promise.allSettled(["a", "b", "c", "d"].map((name) => create(name)));
  const refused = results.flatMap((result) => (result.status === "rejected" ? result.reason.code : []));
  expect(refused).toEqual(["too_many_schedules", "too_many_schedules"]);
  await create("a", "other");
  await schedules.deleteSchedule(database.db, viewer, "1");
  await create("e");
  await database.rows("update taskfleet.schedule_counts set count = count - 99997 where tenant = 't'");
});

describe("the config's schedules", () => {
  const owner = { tenant: "default", agents: null };
  const daily = { name: "daily", cron: "0 8 * * *", agent: "a", text: "go" };
  const names = async () =>
    (await schedules.listSchedules(database.db, owner, { limit: 9 })).items.map(({ name }) => name);

  test("keep their pause, and a tick that is overdue, until their timing changes", async () => {
    await deploy(["a"], [daily], { timezone: "Asia/Tokyo" });
    await schedules.pauseSchedule(database.db, owner, "daily");
    await database.rows("update taskfleet.schedules set next_at = '2024-02-29Z', due_at = '2024-02-29Z'");
    const { id, nextAt } = await read("daily", "default");

    await deploy(["a"], [{ ...daily, cron: "0  8 * * * ", text: "new" }], { timezone: "Asia/Tokyo" });
    expect(await read("daily", "default")).toMatchObject({ id, nextAt, paused: true, input: { text: "new" } });
    await deploy(["a"], [{ ...daily, timezone: "UTC" }]);
    const moved = await read("daily", "default");
    expect(moved).toMatchObject({ id, paused: true });
    expect(new Date(moved.nextAt).getUTCHours()).toBe(8);
  });

  test("go when their config drops them, and leave alone those of the API and of another config", async () => {
    await schedules.createSchedule(database.db, "default", definition("made"));
    await deploy(["a", "b"], [daily, { ...daily, name: "of b", agent: "b" }]);
    await deploy(["x"], [{ ...daily, name: "of x", agent: "x" }]);
    expect(await names()).toEqual(["daily", "made", "of b", "of x"]);
    await deploy(["a"], [daily]);
    expect(await names()).toEqual(["daily", "made", "of x"]);
    await deploy(["a"], [], { prune: true });
    expect(await names()).toEqual(["made"]);
  });

  test("take over one that the API made under the same name", async () => {
    await schedules.createSchedule(database.db, "default", definition("daily"));
    await deploy(["a"], [daily]);
    expect(schedules.publicSchedule(await read("daily", "default"))).toMatchObject({ ...daily, source: "config" });
  });
});
