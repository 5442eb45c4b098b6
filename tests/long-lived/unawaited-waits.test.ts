import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Annotation, START, StateGraph } from "@langchain/langgraph";
import { afterAll, describe, expect, it } from "vitest";
import type { Task } from "../../sdk/client/index.ts";
import { defineAgent, type AgentContext } from "../../sdk/index.ts";
import { createLog } from "../../shared/log.ts";
import { readSettings } from "../../shared/settings/index.ts";
import { replay } from "../../workers/agent/replay/replay.ts";
import { guardedNote, note, notesConfig } from "../support/notes.ts";
import { DAY, HOUR, startScriptedFleet } from "./scripted-fleet.ts";

type Body = (ctx: AgentContext) => unknown;
const bodies = new Map<string, Body>();
const runOwn = async (ctx: AgentContext) => (await bodies.get(ctx.text)!(ctx), "done");
const about = {
  description: "Runs a test's code",
  tools: [note, guardedNote],
  delegates: ["echo"],
  handoffs: ["echo"],
};
const agents = [
  defineAgent({ name: "echo", description: "Repeats", run: ({ text }) => text }),
  defineAgent({ ...about, name: "function", run: runOwn }),
  defineAgent({
    ...about,
    name: "node",
    graph: ({ context }) =>
      new StateGraph(Annotation.Root({ answer: Annotation<string> }))
        .addNode("only", async () => ({ answer: await runOwn(context()) }))
        .addEdge(START, "only")
        .compile(),
    input: () => ({ answer: "" }),
    output: ({ answer }) => answer,
  }),
  defineAgent({
    ...about,
    name: "three-nodes",
    graph: ({ context }) =>
      new StateGraph(Annotation.Root({ answer: Annotation<string> }))
        .addNode("careless", () => (void saveLater(context(), "left", HOUR), {}))
        .addNode("beside", async () => (await sleep(50), await save(context(), "beside"), {}))
        .addNode("next", async () => (await save(context(), "next"), {}))
        .addEdge(START, "careless")
        .addEdge(START, "beside")
        .addEdge("careless", "next")
        .compile(),
    input: () => ({ answer: "" }),
    output: () => "done",
  }),
];
const { fleet, get, notes } = await startScriptedFleet({ include: [notesConfig], agents });
afterAll(fleet.stop);

function startOn(agent: string, body: Body) {
  const text = randomUUID();
  bodies.set(text, body);
  return fleet.ask(text, { agent });
}
const save = (ctx: AgentContext, text: string) => ctx.call(note, { text }, { key: text });
const saveLater = async (ctx: AgentContext, text: string, ms = DAY) => {
  await ctx.sleep(text, ms);
  await save(ctx, text);
};
async function expectDone(task: Task, saved: string[]) {
  expect(await get(task)).toMatchObject({ state: "completed", text: "done", attempts: 1 });
  expect(await notes(task)).toEqual(saved);
}
const unawaited = (message: RegExp) => ({
  state: "failed",
  error: { code: "unawaited_wait", message: expect.stringMatching(message) },
});

describe.each(["function", "node"])("in a %s", (agent) => {
  const start = (body: Body) => startOn(agent, body);

  describe("what nobody awaits", () => {
    it.each<[string, (ctx: AgentContext, each: (hours: number) => Promise<void>) => unknown]>([
      ["forEach", (_ctx, each) => [1, 2].forEach((hours) => void each(hours))],
      ["Promise.all", (_ctx, each) => void Promise.all([1, 2].map(each)).catch(() => {})],
      [
        "then",
        (ctx, each) =>
          void ctx
            .step("first", () => sleep(20, 1))
            .then(each)
            .then(() => each(2)),
      ],
      ["a call that is awaited", (ctx, each) => ([1, 2].map(each), ctx.step("other", () => 1))],
    ])("is finished: sleeps, with %s", async (_how, begin) => {
      const task = await start((ctx) => begin(ctx, (hours) => saveLater(ctx, `${hours} h`, hours * HOUR)));
      expect(task).toMatchObject({ state: "working", waiting: { reason: "sleep" } });
      await fleet.skip(1.5 * HOUR);
      expect([(await get(task)).state, await notes(task)]).toEqual(["working", ["1 h"]]);
      await fleet.skip(2 * HOUR);
      await expectDone(task, ["1 h", "2 h"]);
    });

    it("is finished: a child, a map, a question and an approval", async () => {
      const task = await start((ctx) => {
        void (async () => {
          await save(ctx, (await ctx.delegate("echo", "child")).text);
          await save(ctx, (await ctx.map("echo", ["item"]))[0]!.text);
          await save(ctx, (await ctx.ask("Go on?")).text);
          await ctx.call(guardedNote, { text: "approved" });
        })();
      });
      const asking = await fleet.client.answer(task.id, "Yes").then(() => fleet.client.wait(task.id));
      expect(asking.waiting?.reason).toBe("approval");
      const { items } = await fleet.client.approvals({ taskId: task.id });
      await fleet.client.approve(items[0]!.id);
      await fleet.client.wait(task.id);
      await expectDone(task, ["child", "item", "Yes", "approved"]);
    });

    it("is finished: a wait for a signal that is raced against a sleep", async () => {
      const name = randomUUID();
      const task = await start((ctx) => {
        void Promise.race([ctx.waitFor(name), ctx.sleep("limit", DAY)]).then((paid) => save(ctx, String(paid?.data)));
      });
      await fleet.signal(name, "paid");
      await expectDone(task, ["paid"]);
    });

    it("is finished before a handoff", async () => {
      const task = await start((ctx) => (void saveLater(ctx, "first", HOUR), ctx.handoff("echo")));
      await fleet.skip(HOUR);
      expect([(await get(task)).agent, await notes(task)]).toEqual(["echo", ["first"]]);
    });

    it("is replayed from its trace", async () => {
      const task = await start((ctx) => (void saveLater(ctx, "late", 0), save(ctx, "early")));
      await fleet.client.wait(task.id);
      const trace = await fleet.client.trace(task.id);
      expect(await replay(trace, agents, { settings: readSettings({}), log: createLog("silent") })).toMatchObject({
        differences: [],
        notes: [],
      });
    });

    it("is told from the loser of a race beside it", async () => {
      const task = await start(async (ctx) => {
        void saveLater(ctx, "forgotten", 2 * HOUR);
        await Promise.race([saveLater(ctx, "loser"), saveLater(ctx, "winner", HOUR)]);
      });
      await fleet.skip(2 * HOUR);
      await expectDone(task, ["winner", "forgotten"]);
    });

    it("fails the task if its signal may never come, once the rest is finished", async () => {
      const task = await start((ctx) => {
        void ctx.waitFor("payment").then(() => save(ctx, "paid"));
        void saveLater(ctx, "slept", HOUR);
      });
      await fleet.skip(HOUR);
      expect(await get(task)).toMatchObject(unawaited(/signal "payment".*no timeout/));
      expect(await notes(task)).toEqual(["slept"]);
    });

    it("fails the task if its step has ended", async () => {
      const task = await start((ctx) => ctx.step("all", () => void saveLater(ctx, "inner")));
      expect(task).toMatchObject(unawaited(/sleep for "inner".*step/));
    });
  });

  describe("the loser of a race", () => {
    const nested = async (ctx: AgentContext) => {
      await ctx.step("before", () => 1);
      await Promise.allSettled([saveLater(ctx, "a"), Promise.race([saveLater(ctx, "b"), ctx.waitFor("c")])]);
    };
    const byHand = (...entrants: Promise<unknown>[]) =>
      new Promise((resolve, reject) => entrants.forEach((entrant) => void entrant.then(resolve, reject)));

    it.each<[string, Body]>([
      ["deep in a helper", (ctx) => Promise.race([nested(ctx), ctx.sleep("limit", HOUR)])],
      ["with a finally", (ctx) => Promise.race([ctx.waitFor("never").finally(() => {}), ctx.sleep("limit", HOUR)])],
      ["in Promise.any", (ctx) => Promise.any([saveLater(ctx, "late"), ctx.sleep("limit", HOUR)])],
      ["in a race made by hand", (ctx) => byHand(ctx.waitFor("never"), ctx.sleep("limit", HOUR))],
      ["to a step, in a first run", (ctx) => Promise.race([ctx.ask("Well?"), ctx.step("quick", () => 1)])],
      ["inside a step", (ctx) => ctx.step("race", () => Promise.race([ctx.ask("Well?"), ctx.step("quick", () => 1)]))],
      [
        "to a failure in Promise.all",
        (ctx) =>
          Promise.all([
            ctx.call(guardedNote, { text: "x" }),
            ctx.step("no", () => Promise.reject(new Error("No"))),
          ]).then(
            () => {},
            () => {},
          ),
      ],
      [
        "in several races",
        async (ctx) => {
          const work = saveLater(ctx, "late");
          for (const round of "ab") await Promise.race([work, ctx.sleep(round, HOUR / 2)]);
        },
      ],
    ])("is dropped: %s", async (_where, body) => {
      const task = await start(body);
      await fleet.skip(HOUR);
      await expectDone(task, []);
    });

    it.each<[string, (ctx: AgentContext) => Promise<unknown>]>([
      ["a sleep", (ctx) => ctx.sleep("limit", HOUR)],
      ["a step", (ctx) => ctx.step("quick", () => 1)],
    ])("takes no signal, once it has lost to %s", async (_rival, rival) => {
      const name = randomUUID();
      const task = await start(async (ctx) => {
        await Promise.race([(async () => (await ctx.waitFor(name))?.data)(), rival(ctx)]);
        await ctx.sleep("busy", DAY);
        await save(ctx, String((await ctx.waitFor(name))?.data));
      });
      await fleet.skip(HOUR);
      expect(await fleet.client.signal(name, { data: "kept", ttlMs: 2 * DAY })).toMatchObject({ state: "pending" });
      await fleet.skip(DAY);
      await expectDone(task, ["kept"]);
    });

    it("waits again if the code comes back to it, until the time that it had", async () => {
      const name = randomUUID();
      const task = await start(async (ctx) => {
        const reply = ctx.waitFor(name, { timeoutMs: DAY });
        await Promise.race([reply, ctx.sleep("patience", HOUR)]);
        await ctx.ask("Go on?");
        await save(ctx, String((await reply)?.data));
      });
      await fleet.skip(HOUR);
      await fleet.client.answer(task.id, "Yes");
      await expect.poll(async () => (await get(task)).waiting?.reason).toBe("signal");
      const { since, until } = (await get(task)).waiting!;
      expect(Date.parse(until!) - Date.parse(since)).toBeLessThan(DAY - HOUR / 2);
      await fleet.signal(name, "reply");
      await expectDone(task, ["reply"]);
    });
  });
});

describe("a branch that outlives its function", () => {
  const start = (body: Body) => startOn("function", body);

  it("is finished, though it takes longer than a race's loser is given", async () => {
    const task = await start((ctx) => void ctx.step("slow", () => sleep(5_200)).then(() => save(ctx, "late")));
    await expectDone(task, ["late"]);
  });

  it("is finished, though the function did work of its own before it returned", async () => {
    const task = await start((ctx) => (void saveLater(ctx, "late", HOUR), sleep(50)));
    await fleet.skip(HOUR);
    await fleet.client.wait(task.id);
    await expectDone(task, ["late"]);
  });

  it("fails the task if it never ends", async () => {
    const task = await start((ctx) => {
      void (async () => {
        for (;;) await ctx.sleep("poll", 0);
      })();
    });
    expect(await fleet.client.wait(task.id)).toMatchObject(unawaited(/sleep for "poll".*100 times/));
  });
});

it("keeps a graph's next node until what a node has left is finished, and lets the node beside it end", async () => {
  const task = await fleet.ask("Go", { agent: "three-nodes" });
  expect(await notes(task)).toEqual(["beside"]);
  await fleet.skip(HOUR);
  await expectDone(task, ["beside", "left", "next"]);
});

it("runs a task with no wait once, on the language's own combinators", async () => {
  const seen: string[] = [];
  bodies.set("plain", async (ctx) => {
    await Promise.race([save(ctx, "a"), save(ctx, "b")]);
    seen.push(Promise.race.name);
  });
  await fleet.ask("plain", { agent: "function" });
  expect(seen).toEqual(["race"]);
});
