import { Annotation, END, START, StateGraph } from "@langchain/langgraph";
import { afterAll, describe, expect, it } from "vitest";
import { defineAgent } from "../../sdk/index.ts";
import { http } from "../gateway/rig.ts";
import { guardedNote, note, notesConfig } from "../support/notes.ts";
import { DAY, HOUR, startScriptedFleet } from "./scripted-fleet.ts";

const State = Annotation.Root({ log: Annotation<string[]>({ reducer: (a, b) => [...a, ...b], default: () => [] }) });
const napper = defineAgent({
  name: "napper",
  description: "Sleeps in two nodes at once",
  tools: [note],
  graph: ({ context }) => {
    const nap = (name: string, ms: number) => async () => {
      await context().call(note, { text: `before ${name}` });
      await context().sleep("nap", ms);
      return { log: [name] };
    };
    return new StateGraph(State)
      .addNode("short", nap("short", HOUR))
      .addNode("long", nap("long", DAY))
      .addEdge(START, "short")
      .addEdge(START, "long")
      .addEdge("short", END)
      .addEdge("long", END)
      .compile();
  },
  input: () => ({}),
  output: ({ log }) => log.toSorted().join(),
});

const { fleet, run, get, notes } = await startScriptedFleet({ include: [notesConfig], agents: [napper] });
afterAll(fleet.stop);

describe("ctx.sleep", () => {
  it("holds no worker, shows until when, and repeats no effect when it wakes", async () => {
    const task = await run(async (ctx) => {
      await ctx.call(note, { text: "before" }, { key: "before" });
      await ctx.sleep("cooling off", 3 * DAY);
      await ctx.call(note, { text: "after" }, { key: "after" });
      return "awake";
    });
    expect(task).toMatchObject({ state: "working", waiting: { reason: "sleep", name: "cooling off" } });
    expect(Date.parse(task.waiting!.until!) - Date.parse(task.waiting!.since)).toBe(3 * DAY);
    expect((await fleet.db.query("select from taskfleet.leases")).rowCount).toBe(0);

    await fleet.skip(3 * DAY - HOUR);
    expect(await get(task)).toMatchObject({ state: "working" });
    await fleet.skip(HOUR);
    expect(await get(task)).toMatchObject({ state: "completed", text: "awake", attempts: 1, waiting: null });
    expect(await notes(task)).toEqual(["before", "after"]);
  });

  it("wakes by itself, and no sooner than it should", async () => {
    const task = await run((ctx) => ctx.sleep("brief", 400), {}, { wait: false });
    await fleet.client.wait(task.id);
    const { startedAt, endedAt } = (await fleet.client.trace(task.id)).spans.find(({ kind }) => kind === "sleep")!;
    expect(Date.parse(endedAt!) - Date.parse(startedAt)).toBeGreaterThanOrEqual(400);
  });

  it.each([0, -5, new Date(0), new Date(-1e15)])("goes on at once from a time that has passed: %s", async (until) => {
    expect(await run((ctx) => ctx.sleep("past", until))).toMatchObject({ state: "completed" });
  });

  it("may be repeated in a loop", async () => {
    const task = await run(async (ctx) => {
      for (const day of [1, 2, 3]) {
        await ctx.sleep("next day", DAY);
        await ctx.call(note, { text: `day ${day}` }, { key: `${day}` });
      }
    });
    await fleet.skip(2 * DAY + HOUR);
    expect(await notes(task)).toEqual(["day 1", "day 2"]);
    await fleet.skip(DAY);
    expect(await get(task)).toMatchObject({ state: "completed" });
  });

  it("wakes on each of two dates, which have been through a step", async () => {
    const task = await run(async (ctx) => {
      const dates = await ctx.step("dates", () => [11, 14].map((days) => new Date(Date.now() + days * DAY)));
      for (const [key, date] of dates.entries()) {
        await ctx.sleep("until", date);
        await ctx.call(note, { text: `date ${key}` }, { key: `${key}` });
      }
    });
    await fleet.skip(14 * DAY - HOUR);
    expect(await notes(task)).toEqual(["date 0"]);
    await fleet.skip(HOUR);
    expect(await notes(task)).toEqual(["date 0", "date 1"]);
  });

  it("gives a race to the sleep that was due first, though both are noticed together", async () => {
    const task = await run((ctx) =>
      Promise.race([ctx.sleep("long", 2 * HOUR).then(() => "long"), ctx.sleep("short", HOUR).then(() => "short")]),
    );
    const backdate = "update taskfleet.waits set expires_at = expires_at - interval '1 day' where task_id = $1";
    await fleet.db.query(backdate, [task.id]);
    expect(await fleet.client.wait(task.id)).toMatchObject({ text: "short" });
  });

  it("lets the conversation's next task by, and is ended by a cancel", async () => {
    const sleeper = await run((ctx) => ctx.sleep("long", DAY));
    expect(await run(() => "next", { contextId: sleeper.contextId })).toMatchObject({ text: "next" });
    await fleet.client.cancel(sleeper.id);
    await fleet.skip(2 * DAY);
    expect(await get(sleeper)).toMatchObject({ state: "canceled" });
  });

  it("works in a graph's nodes", async () => {
    const task = await fleet.ask("Nap", { agent: "napper" });
    await fleet.skip(2 * HOUR);
    expect((await get(task)).waiting).toMatchObject({ reason: "sleep", name: "nap" });
    await fleet.skip(DAY - 2 * HOUR);
    expect(await get(task)).toMatchObject({ state: "completed", text: "long,short" });
    expect((await notes(task)).toSorted()).toEqual(["before long", "before short"]);
  });

  it("works in a step, and in a child", async () => {
    const task = await run(async (ctx) => {
      if (ctx.data === "child") return ctx.step("wait", () => ctx.sleep("inner", DAY).then(() => "slept"));
      return (await ctx.delegate("scripted", { text: ctx.text, data: "child" })).text;
    });
    expect(task.waiting?.reason).toBe("children");
    await fleet.skip(DAY);
    expect(await get(task)).toMatchObject({ text: "slept" });
  });

  it.each<[unknown[], RegExp]>([
    [[1000], /name: .*string/],
    [["x", "3 days"], /until: Expected a length in milliseconds, or a valid Date/],
    [["x", Number.NaN], /until: Expected/],
    [["x", new Date("soon")], /until: Expected/],
    [["x", Date.now() + 1000], /50 years/],
    [["", 5], /name: /],
  ])("fails the task at once for %j", async (given, message) => {
    const task = await run((ctx) => ctx.sleep(...(given as [string, number])));
    expect(task).toMatchObject({
      attempts: 1,
      error: { code: "invalid_wait", message: expect.stringMatching(message) },
    });
  });
});

describe("startAt", () => {
  const inDays = (days: number) => new Date(Date.now() + days * DAY).toISOString();

  it("takes no place in the conversation until it is due, and then has that day for today", async () => {
    const startAt = inDays(2);
    const later = await run((ctx) => `${ctx.today} after ${ctx.history.length} turns`, {
      startAt,
      metadata: { timezone: "UTC" },
    });
    expect(later).toMatchObject({ state: "submitted", waiting: { reason: "scheduled", until: startAt } });
    expect(await run(() => "now", { contextId: later.contextId })).toMatchObject({ state: "completed" });
    await fleet.skip(2 * DAY);
    expect(await get(later)).toMatchObject({ text: `${startAt.slice(0, 10)} after 2 turns` });
  });

  it("starts at once if it is past, and never if it is canceled", async () => {
    expect(await run(() => "ran", { startAt: "2020-01-01T08:00+01:00" })).toMatchObject({ text: "ran" });
    const task = await run(() => "ran", { startAt: inDays(1) });
    await fleet.client.cancel(task.id);
    await fleet.skip(2 * DAY);
    expect(await get(task)).toMatchObject({ state: "canceled", attempts: 0 });
  });

  it.each(["tomorrow", "2030-01-31T08:00:00", "2030-02-30T08:00:00Z", 1_900_000_000_000])(
    "refuses %j",
    async (startAt) => {
      const { status, body } = await http(`${fleet.url}/api/tasks`, { text: "Hi", startAt });
      expect([status, body.error.message]).toEqual([400, expect.stringMatching(/^startAt: /)]);
    },
  );

  it("is part of what an idempotency key stands for", async () => {
    const send = (startAt: string) =>
      fleet.client.submit({ agent: "napper", text: "Hi", startAt }, { idempotencyKey: "k" });
    const { id } = await send("2099-01-01T09:00:00+01:00");
    expect(await send("2099-01-01T08:00:00Z")).toMatchObject({ id });
    await expect(send("2099-01-02T08:00:00Z")).rejects.toMatchObject({ code: "idempotency_conflict" });
  });
});

describe("the test clock", () => {
  it("expires an approval", async () => {
    const task = await run(async (ctx) =>
      ctx.call(guardedNote, { text: "x" }).then(
        () => "ran",
        () => "refused",
      ),
    );
    expect(task.state).toBe("input-required");
    await fleet.skip(7 * DAY);
    expect(await get(task)).toMatchObject({ state: "completed", text: "refused" });
  });

  it("refuses a length that is none, and the events of a task that sleeps", async () => {
    await expect(fleet.skip(Number.NaN)).rejects.toThrow(/milliseconds/);
    await expect(fleet.events(await run((ctx) => ctx.sleep("x", DAY)))).rejects.toThrow(/has not ended.*sleep/);
  });
});
