import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { startFleet, type TestFleet } from "../../apps/launcher/testing.ts";
import type { Client, NewSchedule, Task } from "../../sdk/client/index.ts";
import { defineAgent, TaskError } from "../../sdk/index.ts";
import { DAY, HOUR } from "./scripted-fleet.ts";

let log: string[] = [];
let isBroken = false;

const diarist = defineAgent({
  name: "diarist",
  description: "Notes its day, sleeps for as many hours as its text says, and notes it again",
  async run(ctx) {
    if (isBroken) throw new TaskError("It is broken", { code: "broken" });
    await ctx.step("begin", () => log.push(`tick ${ctx.today}`));
    if (ctx.text !== "0") await ctx.sleep("nap", Number(ctx.text) * HOUR);
    await ctx.step("end", () => log.push(`woke ${ctx.today}`));
    return ctx.timezone;
  },
});
const typed = defineAgent({
  name: "typed",
  description: "Takes an invoice",
  accepts: z.object({ invoice: z.string() }),
  run: (ctx) => ctx.data.invoice,
});

let fleet: TestFleet;
let client: Client;

beforeAll(async () => {
  const schedules = [{ name: "leap", cron: "0 0 29 2 *", agent: "typed", data: { invoice: "INV-1" } }];
  fleet = await startFleet({ agents: [diarist, typed], schedules }, { env: { TASKFLEET_TIMEZONE: "Asia/Tokyo" } });
  ({ client } = fleet);
  await client.pauseSchedule("leap");
});
afterEach(async () => {
  for (const { name, source } of (await client.schedules()).items) {
    if (source === "api") await client.deleteSchedule(name);
  }
  for (const { id } of (await client.list({ state: "open" })).items) await client.cancel(id);
  log = [];
});
afterAll(() => fleet.stop());

let made = 0;

/** A daily schedule whose first tick is half a day off, so that the real time brings none during a test. */
async function create(given: Partial<NewSchedule> = {}): Promise<string> {
  const cron = `0 ${(new Date().getUTCHours() + 12) % 24} * * *`;
  const usual = { name: `schedule ${++made}`, cron, timezone: "UTC", agent: "diarist", text: "0" };
  return (await client.createSchedule({ ...usual, ...given })).name;
}

const tasksOf = async (schedule: string): Promise<Task[]> =>
  (await client.list({ metadata: { schedule } })).items.toReversed();
const skipToTick = async (name: string): Promise<void> => fleet.skip((await fleet.nextTick(name)).inMs);
const refusal = (status: number, code: string, message: RegExp = /./) => ({
  status,
  code,
  message: expect.stringMatching(message),
});

test.for([1, 40])(
  "a week in %i skips has each weekday's tick, on its own day, in order with the sleeps",
  async (skips) => {
    // At 08:00 there, it is still the day before in UTC.
    const timezone = "Asia/Vladivostok";
    const local = (at: Date, days = 0) => new Date(at.getTime() + 10 * HOUR + days * DAY);
    const name = await create({ cron: "0 8 * * mon-fri", timezone, text: "0", overlap: "allow" });
    do await skipToTick(name);
    while (local((await fleet.nextTick(name)).at).getUTCDay() !== 1);
    await client.replaceSchedule({
      name,
      cron: "0 8 * * mon-fri",
      timezone,
      agent: "diarist",
      text: "36",
      overlap: "allow",
    });
    const monday = await fleet.nextTick(name);
    await fleet.skip(monday.inMs - HOUR);
    log = [];

    for (let count = 0; count < skips; count++) await fleet.skip((7 * DAY) / skips);

    const [mon, tue, wed, thu, fri] = [0, 1, 2, 3, 4].map((days) => local(monday.at, days).toISOString().slice(0, 10));
    expect(log.join(", ")).toBe(
      `tick ${mon}, tick ${tue}, woke ${mon}, tick ${wed}, woke ${tue}, tick ${thu}, woke ${wed}, tick ${fri}, woke ${thu}, woke ${fri}`,
    );
    const next = await fleet.nextTick(name);
    expect(next.at.getTime()).toBe(monday.at.getTime() + 7 * DAY);
    expect(next.inMs).toBeLessThanOrEqual(HOUR);
    expect((await tasksOf(name)).at(-1)).toMatchObject({ state: "completed", text: timezone });
  },
);

test("a skip that is longer than the gap between two ticks misses neither", async () => {
  const name = await create({ cron: `0,20,40 0 ${(new Date().getUTCHours() + 12) % 24} * * *` });
  const { inMs } = await fleet.nextTick(name);
  await fleet.ask(String((inMs + 50_000) / HOUR));
  await fleet.skip(DAY);
  expect(await tasksOf(name)).toHaveLength(3);
});

test("a tick is skipped while the last task is open, and the schedule says so", async () => {
  const name = await create({ text: "60", metadata: { team: "billing" } });
  const first = (await fleet.nextTick(name)).at.getTime();
  await skipToTick(name);
  await fleet.skip(3 * DAY + HOUR);

  const tasks = await tasksOf(name);
  expect(tasks.map(({ state }) => state)).toEqual(["completed", "working"]);
  expect(tasks[0]?.metadata).toEqual({ team: "billing", schedule: name, timezone: "UTC" });
  expect(await client.schedule(name)).toMatchObject({
    skips: 2,
    lastSkip: { at: new Date(first + 2 * DAY).toISOString(), reason: "overlap" },
    lastTask: { at: new Date(first + 3 * DAY).toISOString(), id: tasks[1]?.id },
  });
});

test("the retry of the last task counts as that task", async () => {
  const name = await create({ text: "30" });
  isBroken = true;
  await skipToTick(name).finally(() => (isBroken = false));
  const retry = await client.retry((await client.schedule(name)).lastTask!.id);
  await skipToTick(name);
  expect((await client.schedule(name)).skips).toBe(1);
  await expect(client.runSchedule(name)).rejects.toMatchObject(refusal(409, "schedule_busy", new RegExp(retry.id)));
});

test("a paused schedule makes nothing, and once resumed runs no tick that it missed", async () => {
  const name = await create();
  const first = (await fleet.nextTick(name)).at.getTime();
  expect(await client.pauseSchedule(name)).toMatchObject({ paused: true, nextAt: null });
  await expect(fleet.nextTick(name)).rejects.toThrow("is paused");
  await fleet.skip(3 * DAY);
  expect((await client.resumeSchedule(name)).nextAt).toBe(new Date(first + 3 * DAY).toISOString());
  await fleet.skip(0);
  expect(await tasksOf(name)).toEqual([]);
  await fleet.skip(DAY);
  expect(await tasksOf(name)).toHaveLength(1);
});

test("runs that come together make one task under skip, and each its own under allow", async () => {
  const [lone, many] = [await create({ text: "1" }), await create({ text: "1", overlap: "allow" })];
  const before = await client.schedule(lone);
  const runs = (name: string) => Promise.allSettled([1, 2, 3, 4, 5].map(() => client.runSchedule(name)));
  const refused = (await runs(lone)).flatMap((run) => (run.status === "rejected" ? run.reason.code : []));
  await runs(many);

  expect(refused).toEqual(Array(4).fill("schedule_busy"));
  expect(await tasksOf(lone)).toHaveLength(1);
  expect(await tasksOf(many)).toHaveLength(5);
  expect((await client.schedule(lone)).nextAt).toBe(before.nextAt);
});

test("a run under one key makes one task, whatever else has that key", async () => {
  const name = await create({ text: "1" });
  const other = await client.submit("0", { idempotencyKey: "once" });
  const runs = await Promise.all([1, 2, 3].map(() => client.runSchedule(name, { idempotencyKey: "once" })));
  runs.push(await client.runSchedule(name, { idempotencyKey: "once" }));
  expect(new Set([other, ...runs].map(({ id }) => id)).size).toBe(2);
});

test("the config's schedule can be paused and run, but neither replaced nor deleted", async () => {
  const schedule = await client.schedule("leap");
  expect(schedule).toMatchObject({ source: "config", paused: true, timezone: "Asia/Tokyo", text: "" });
  expect((await client.wait((await client.runSchedule("leap")).id)).text).toBe("INV-1");
  const other = { name: "leap", cron: "@daily", agent: "diarist", text: "0" };
  await expect(client.replaceSchedule(other)).rejects.toMatchObject(refusal(409, "schedule_in_config"));
  await expect(client.deleteSchedule("leap")).rejects.toMatchObject(refusal(409, "schedule_in_config"));
  await expect(client.createSchedule(other)).rejects.toMatchObject(refusal(409, "schedule_exists"));
});

test("a schedule is created, listed, replaced and deleted", async () => {
  const given = { name: "Überfällig: 每日", cron: " 0  8 29 February * ", agent: "diarist", text: "it's $1; --" };
  const created = await client.createSchedule(given);
  expect(created).toMatchObject({ ...given, cron: "0 8 29 Feb *", timezone: "Asia/Tokyo", overlap: "skip" });
  expect(created.nextAt).toMatch(/-02-28T23:00:00.000Z$/);
  await create({ name: "a" });

  const page = await client.schedules({ limit: 2 });
  expect(page.items.map(({ name }) => name)).toEqual(["a", "leap"]);
  expect(await client.schedules({ cursor: page.nextCursor! })).toEqual({ items: [created], nextCursor: null });
  expect((await client.schedules({ agent: "typed" })).items).toMatchObject([{ name: "leap" }]);

  expect((await client.replaceSchedule({ ...given, timezone: "UTC" })).nextAt).toMatch(/-02-29T08:00:00.000Z$/);
  await client.pauseSchedule(given.name);
  expect(await client.replaceSchedule({ ...created, text: "0" })).toMatchObject({ paused: true, text: "0" });
  await client.deleteSchedule(given.name);
  for (const name of [given.name, "\0"]) {
    await expect(client.schedule(name)).rejects.toMatchObject(refusal(404, "not_found"));
  }
  await expect(client.replaceSchedule(given)).rejects.toMatchObject(refusal(404, "not_found"));
  await expect(client.schedules({ cursor: "AAAA" })).rejects.toMatchObject(refusal(400, "invalid_request", /cursor/));
});

test("a bad schedule is refused with its cause, and leaves the one that it would replace", async () => {
  const name = await create();
  const before = await client.schedules();
  const cases: [Partial<NewSchedule>, RegExp][] = [
    [{ cron: "0 0 31 2 *" }, /^cron: "0 0 31 2 \*" never fires/],
    [{ cron: "" }, /^cron: The cron line is empty/],
    [{ cron: "daily" }, /^cron: "daily" is not a cron line/],
    [{ timezone: "Berlin" }, /^timezone: "Berlin" is not a time zone/],
    [{ agent: "nobody" }, /^agent: There is no agent "nobody". The agents are: diarist, typed/],
    [{ agent: "typed", data: { invoice: 7 } }, /data.*invoice/],
    [{ text: undefined }, /needs text or data/],
    [{ metadata: { timezone: "UTC" } }, /^metadata.timezone/],
    [{ metadata: { schedule: "other" } }, /^metadata.schedule/],
  ];
  const good = { cron: "@daily", agent: "diarist", text: "0" };
  for (const [change, message] of cases) {
    const expected = refusal(400, "invalid_request", message);
    await expect(client.createSchedule({ ...good, name: "new", ...change })).rejects.toMatchObject(expected);
    await expect(client.replaceSchedule({ ...good, name, ...change })).rejects.toMatchObject(expected);
  }
  await expect(create({ data: "x".repeat(16 * 1024) })).rejects.toMatchObject(refusal(413, "too_large", /16 KiB/));
  expect(await client.schedules()).toEqual(before);
});
