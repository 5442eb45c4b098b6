import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Annotation, END, START, StateGraph } from "@langchain/langgraph";
import { afterAll, describe, expect, it } from "vitest";
import { z } from "zod";
import { defineAgent, type AgentContext } from "../../sdk/index.ts";
import { http } from "../gateway/rig.ts";
import { gate, note, notesConfig } from "../support/notes.ts";
import { DAY, HOUR, startScriptedFleet } from "./scripted-fleet.ts";

const State = Annotation.Root({ rounds: Annotation<number>, stopped: Annotation<boolean> });
const poller = defineAgent({
  name: "poller",
  description: "Goes round every hour until it is told to stop",
  graph: ({ context }) =>
    new StateGraph(State)
      .addNode("round", async ({ rounds }) => {
        const ctx = context();
        return {
          rounds: rounds + 1,
          stopped: !!(await Promise.race([ctx.waitFor(ctx.text), ctx.sleep("hour", HOUR)])),
        };
      })
      .addEdge(START, "round")
      .addConditionalEdges("round", ({ stopped }) => (stopped ? END : "round"))
      .compile(),
  input: () => ({ rounds: 0 }),
  output: ({ rounds }) => `${rounds} rounds`,
});

const careless = defineAgent({
  name: "careless",
  description: "Awaits a timer of its own after a race",
  graph: ({ context }) =>
    new StateGraph(State)
      .addNode("race", async () => {
        await Promise.race([context().waitFor("never"), context().sleep("brief", HOUR)]);
        return sleep(150, { stopped: true });
      })
      .addEdge(START, "race")
      .compile(),
  input: () => ({}),
  output: () => "went on",
});

const { fleet, run, get, notes } = await startScriptedFleet({ include: [notesConfig], agents: [poller, careless] });
afterAll(fleet.stop);
const { client } = fleet;

const waiter = (name: string, options?: Parameters<AgentContext["waitFor"]>[1]) =>
  run(async (ctx) => JSON.stringify(await ctx.waitFor(name, options)));
const Payment = z.object({ cents: z.int() });

describe("ctx.waitFor", () => {
  it("shows what it waits for, and is given the signal's data", async () => {
    const name = `payment/'; -- ${randomUUID()} 账单`;
    const task = await waiter(name, { timeoutMs: DAY });
    expect(task).toMatchObject({ state: "working", waiting: { reason: "signal", name, until: expect.any(String) } });
    expect(await fleet.signal(name, { cents: 5 })).toMatchObject({ id: task.id, text: '{"data":{"cents":5}}' });
  });

  it("tells a signal with no data from a timeout", async () => {
    const [first, second] = [await waiter("bare"), await waiter("bare", { timeoutMs: HOUR })];
    expect(first.waiting).not.toHaveProperty("until");
    await fleet.signal("bare");
    await fleet.skip(HOUR);
    expect([(await get(first)).text, (await get(second)).text]).toEqual(["{}", "null"]);
  });

  it("takes signals that came first, the oldest first, while they last", async () => {
    await client.signal({ name: "early", data: 0, ttlMs: HOUR });
    for (const data of [1, 2, 3]) await client.signal({ name: "early", data });
    await fleet.skip(2 * HOUR);
    expect([(await waiter("early")).text, (await waiter("early", { timeoutMs: 0 })).text]).toEqual([
      '{"data":1}',
      '{"data":2}',
    ]);
    await fleet.skip(DAY);
    expect(await waiter("early", { timeoutMs: 0 })).toMatchObject({ text: "null" });
  });

  it("gives each of many signals to one wait, when they and the waits all come at once", async () => {
    const numbers = Array.from({ length: 80 }, (_, number) => number);
    const [tasks] = await Promise.all([
      Promise.all(
        numbers.map(() => run(async (ctx) => JSON.stringify((await ctx.waitFor("many"))?.data), {}, { wait: false })),
      ),
      ...numbers.map((data) => client.signal({ name: "many", data })),
    ]);
    const ended = await Promise.all(tasks.map(({ id }) => client.wait(id)));
    expect(ended.map(({ text }) => Number(text)).toSorted((a, b) => a - b)).toEqual(numbers);
  });

  it("serves several waits of one task", async () => {
    for (const data of ["a", "b"]) await client.signal({ name: "vote", data });
    const task = await run(async (ctx) => JSON.stringify(await Promise.all([1, 2, 3].map(() => ctx.waitFor("vote")))));
    expect(task.waiting?.reason).toBe("signal");
    expect(await fleet.signal("vote", "c")).toMatchObject({ text: '[{"data":"a"},{"data":"b"},{"data":"c"}]' });
  });

  it("settles a race with the timeout by when the signal came, however late that is looked at", async () => {
    const race = async (signalAgo: string) => {
      const name = randomUUID();
      const task = await waiter(name, { timeoutMs: HOUR });
      // As if the gateway had died just after storing it, and every worker had been away since.
      await fleet.db.query(
        `with late as (update taskfleet.waits set created_at = now() - interval '3 h', expires_at = now() - interval '2 h' where task_id = $1)
         insert into taskfleet.signals (id, tenant, name, data, request_hash, state, created_at, expires_at)
         values (gen_random_uuid(), 'default', $2, '{"data":1}', '', 'pending', now() - $3::interval, now() - interval '1 min')`,
        [task.id, name, signalAgo],
      );
      return (await client.wait(task.id)).text;
    };
    expect([await race("121 min"), await race("119 min")]).toEqual(['{"data":1}', "null"]);
  });

  it("leaves a signal to the next wait if the first has lost a race", async () => {
    const held = gate();
    const loser = await run(async (ctx) => {
      await Promise.race([ctx.waitFor("raced"), ctx.ask("Go on?")]);
      await ctx.step("held", held.pass);
    });
    const next = await waiter("raced");
    await client.answer(loser.id, "Yes");
    await held.reached;
    expect(await client.signal({ name: "raced", data: 1 })).toMatchObject({ state: "pending" });
    held.open();
    expect(await client.wait(next.id)).toMatchObject({ text: '{"data":1}' });
  });

  it("does not let the waits of a graph's finished nodes swallow a signal", async () => {
    await fleet.ask("stop", { agent: "poller" });
    await fleet.skip(3.5 * HOUR);
    expect(await fleet.signal("stop")).toMatchObject({ state: "completed", text: "4 rounds" });
  });

  it("nor those of a function's earlier rounds", async () => {
    await run(async (ctx) => {
      let rounds = 1;
      while (!(await Promise.race([ctx.waitFor("halt"), ctx.sleep("hour", HOUR)]))) rounds++;
      return `${rounds} rounds`;
    });
    await fleet.skip(3.5 * HOUR);
    expect(await fleet.signal("halt")).toMatchObject({ state: "completed", text: "4 rounds" });
  });

  it("loses no signal to those rounds while the loop is busy with another", async () => {
    const task = await run(async (ctx) => {
      const got = [];
      while (got.length < 2) {
        const message = await Promise.race([ctx.waitFor("message"), ctx.sleep("idle", HOUR)]);
        if (message) await ctx.sleep("busy", HOUR).then(() => got.push(message.data));
      }
      return JSON.stringify(got);
    });
    await fleet.skip(2.5 * HOUR);
    await fleet.signal("message", 1);
    await fleet.signal("message", 2);
    await fleet.skip(3 * HOUR);
    expect(await get(task)).toMatchObject({ text: "[1,2]" });
  });

  it("gives a loop over a race of two names both of the signals that were there", async () => {
    for (const name of ["left", "right"]) await client.signal(name, { data: name });
    const next = async (ctx: AgentContext) => (await Promise.race([ctx.waitFor("left"), ctx.waitFor("right")]))?.data;
    expect(await run(async (ctx) => JSON.stringify([await next(ctx), await next(ctx)]))).toMatchObject({
      text: '["left","right"]',
    });
  });

  it("takes all the data that its schema does", async () => {
    await waiter("loose", {
      schema: z.object({
        cents: z.coerce.number(),
        id: z
          .string()
          .trim()
          .regex(/^[\u{1F600}-\u{1F64F}]$/u),
      }),
    });
    expect(await fleet.signal("loose", { cents: "5", id: " 😀 " })).toMatchObject({
      text: '{"data":{"cents":5,"id":"😀"}}',
    });
    await expect(client.signal("loose", { cents: 5 } as object)).rejects.toMatchObject({ status: 400 });
  });

  it("lets the winner of a race go on, though it awaits work of its own and the signal never comes", async () => {
    const tasks = [
      await run(async (ctx) => {
        await Promise.race([ctx.waitFor("never"), ctx.sleep("brief", HOUR)]);
        return sleep(150, "went on", { signal: ctx.signal });
      }),
      await fleet.ask("Go", { agent: "careless" }),
    ];
    await fleet.skip(HOUR);
    for (const { id } of tasks) expect(await client.wait(id)).toMatchObject({ text: "went on", attempts: 1 });
  });

  it("makes the call that follows such work, with the wait begun before and awaited after", async () => {
    const task = await run(async (ctx) => {
      const reply = ctx.waitFor("reply");
      await sleep(50);
      await ctx.call(note, { text: "request" });
      return JSON.stringify(await reply);
    });
    await expect.poll(() => notes(task)).toEqual(["request"]);
    await client.signal({ name: "reply", data: 1 });
    expect(await client.wait(task.id)).toMatchObject({ text: '{"data":1}' });
  });

  it("refuses data that does not fit an open wait, and passes over such a signal that came early", async () => {
    await client.signal({ name: "typed", data: { cents: "early" } });
    const task = await waiter("typed", { schema: Payment });
    await expect(fleet.signal("typed", { cents: "5" })).rejects.toMatchObject({
      status: 400,
      message: expect.stringMatching(/cents: /),
    });
    expect(await fleet.signal("typed", { cents: 5, more: 1 })).toMatchObject({ text: '{"data":{"cents":5}}' });
    const thoughts = (await fleet.events(task)).flatMap(({ type, data }) => (type === "thought" ? data.text : []));
    expect(thoughts).toEqual([expect.stringMatching(/"typed" was passed over.*cents/)]);
    expect(await waiter("typed")).toMatchObject({ text: '{"data":{"cents":"early"}}' });
  });

  it("names a refinement that the data breaks, and a misspelt option", async () => {
    const task = await waiter("refined", { schema: Payment.refine(({ cents }) => cents % 2 === 0, "must be even") });
    expect((await fleet.signal("refined", { cents: 5 }))?.error).toEqual({
      code: "invalid_signal",
      message: expect.stringMatching(/even/),
    });
    await expect(client.retry(task.id)).rejects.toMatchObject({ code: "not_retryable" });
    expect((await waiter("x", { timeout: 5 } as object)).error?.message).toMatch(/"timeout"/);
  });
});

describe("POST /api/signals", () => {
  it("gives a signal with a taskId to that task, or to its tree, and to no older wait", async () => {
    const older = await waiter("addressed");
    const root = await run(async (ctx) =>
      ctx.data
        ? JSON.stringify(await ctx.waitFor("addressed"))
        : (await ctx.delegate("scripted", { text: ctx.text, data: 1 })).text,
    );
    await client.signal({ name: "addressed", data: "yours", taskId: root.id });
    expect(await client.wait(root.id)).toMatchObject({ text: '{"data":"yours"}' });
    expect(await get(older)).toMatchObject({ state: "working" });
    await expect(client.signal({ name: "addressed", taskId: root.id })).rejects.toMatchObject({ code: "task_ended" });
    await expect(client.signal({ name: "addressed", taskId: randomUUID() })).rejects.toMatchObject({ status: 404 });
  });

  it("sends a signal once under an idempotency key, even after it was taken", async () => {
    const [first, second] = [await waiter("once"), await waiter("once")];
    const send = (data: number) => client.signal({ name: "once", data }, { idempotencyKey: "event 1" });
    const replies = [...(await Promise.all([send(1), send(1), send(1)])), await send(1)];
    expect(new Set(replies.map(({ id, takenBy }) => `${id} ${takenBy}`))).toEqual(
      new Set([`${replies[0]?.id} ${first.id}`]),
    );
    await expect(send(2)).rejects.toMatchObject({ code: "idempotency_conflict" });
    expect(await get(second)).toMatchObject({ state: "working" });
  });

  it("answers no question, and is erased with the conversation that it is for", async () => {
    const task = await run(async (ctx) => (await ctx.ask("Sure?")).text);
    expect(await client.signal({ name: "Sure?", taskId: task.id })).toMatchObject({ state: "pending" });
    await client.erase(task.contextId);
    expect((await fleet.db.query("select from taskfleet.signals where name = 'Sure?'")).rowCount).toBe(0);
  });

  it.each<[object, number]>([
    [{}, 400],
    [{ name: "a\0b" }, 400],
    [{ name: "a", ttlMs: -1 }, 400],
    [{ name: "a", payload: 1 }, 400],
    [{ name: "a", data: "x".repeat(70_000) }, 413],
  ])("refuses a bad one (%#)", async (body, status) => {
    expect(await http(`${fleet.url}/api/signals`, body)).toMatchObject({ status });
  });

  it("refuses a flood that nobody takes, and still lets in one that a task waits for", async () => {
    await fleet.db.query(
      `insert into taskfleet.signals (id, tenant, name, data, request_hash, state, created_at, expires_at)
       select gen_random_uuid(), 'default', 'flood/' || n, '{}', '', 'pending', now(), now() + interval '1 h'
       from generate_series(1, 10000) n`,
    );
    await expect(client.signal("more")).rejects.toMatchObject({ status: 429, code: "too_many_signals" });
    await waiter("wanted");
    expect(await fleet.signal("wanted")).toMatchObject({ state: "completed" });
    await fleet.skip(2 * HOUR);
    expect(await client.signal("more")).toMatchObject({ state: "pending" });
  });
});
