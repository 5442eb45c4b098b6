import { once } from "node:events";
import { randomUUID } from "node:crypto";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { z } from "zod";
import { defineAgent, defineTool, TaskError, ToolError, type AgentContext } from "../../sdk/index.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { ended, eventsOf, gate, note, notesConfig, notesOf, streamedAnswer } from "../support/notes.ts";

const random = defineTool({
  name: "random",
  description: "A random id",
  kind: "read",
  input: z.object({}),
  output: z.object({ id: z.string() }),
  run: () => ({ id: randomUUID() }),
});
const whoami = defineTool({
  name: "whoami",
  description: "The caller",
  kind: "read",
  input: z.object({}),
  output: z.object({ tenant: z.string(), metadata: z.unknown(), timezone: z.string() }),
  run: (_input, caller) => caller,
});
const unlisted = defineTool({ ...random, name: "unlisted" });

// Each test gives the agents their code through the task's metadata, which children and handoffs inherit.
type Code = (ctx: AgentContext) => Promise<string | void> | string | void;
const scripts = new Map<string, Record<string, Code>>();
const scripted = (name: string, options = {}) =>
  defineAgent({
    name,
    description: name,
    tools: [note, random, whoami],
    delegates: ["a", "b", "c"],
    handoffs: ["a", "b"],
    run: (ctx) => scripts.get(String(ctx.metadata.script))![name]!(ctx),
    ...options,
  });

let fleet: TestFleet;
beforeAll(async () => {
  const agents = [
    scripted("a"),
    scripted("b"),
    scripted("c"),
    scripted("hasty", { deadlineMs: 300 }),
    scripted("once", { attempts: 1 }),
  ];
  fleet = await startTestFleet({ agents, tools: [unlisted], include: [notesConfig] }, { concurrency: 1 });
});
afterAll(() => fleet.stop());

function start(code: Record<string, Code>, request: object = {}) {
  const script = randomUUID();
  scripts.set(script, code);
  const metadata = { script, ...("metadata" in request ? (request.metadata as object) : {}) };
  return fleet.client.submit({ agent: Object.keys(code)[0], text: "go", wait: true, ...request, metadata });
}
const answer = (id: string, text: string) => fleet.client.answer(id, { text, wait: true });

describe("answers", () => {
  it("streams what it writes, with thoughts and artifacts, in a gapless log", async () => {
    const task = await start({
      a(ctx) {
        ctx.think("hm");
        ctx.write("Hello, ");
        ctx.artifact({ name: "n", data: 1 });
        ctx.artifact({ name: "n", data: 2 });
        ctx.write("world");
      },
    });
    expect(task).toMatchObject({
      state: "completed",
      text: "Hello, world",
      artifacts: [{ name: "n", data: 2 }],
      attempts: 1,
    });
    const events = await eventsOf(fleet.client, task.id);
    expect(events.map(({ id }) => id)).toEqual(events.map((_event, index) => index + 1));
    expect(streamedAnswer(events, task.id)).toBe("Hello, world");
  });

  it("replaces what it wrote with what it returns", async () => {
    const task = await start({ a: async (ctx) => (ctx.write("draft"), await ctx.call(note, { text: "x" }), "final") });
    expect(streamedAnswer(await eventsOf(fleet.client, task.id), task.id)).toBe("final");
  });

  it("keeps a character whole when a write ends inside it", async () => {
    const task = await start({
      a: async (ctx) => (ctx.write("a\uD83D"), await ctx.call(note, { text: "x" }), ctx.write("\uDE00")),
    });
    expect(streamedAnswer(await eventsOf(fleet.client, task.id), task.id)).toBe("a😀");
  });

  it("stores an answer that Postgres would refuse", async () => {
    const task = await start({ a: () => "a\0b\uD83D" });
    expect(task.text).toBe("a\uFFFDb\uFFFD");
    expect(streamedAnswer(await eventsOf(fleet.client, task.id), task.id)).toBe(task.text);
  });

  it("gives a tool the task's metadata and time zone", async () => {
    const metadata = { customerId: 7, timezone: "Asia/Shanghai" };
    const task = await start({ a: async (ctx) => JSON.stringify(await ctx.call(whoami, {})) }, { metadata });
    expect(JSON.parse(task.text!)).toMatchObject({ tenant: "default", metadata, timezone: "Asia/Shanghai" });
  });
});

describe("replay", () => {
  it("repeats no write, read, step or thought across questions", async () => {
    const seen = new Set<string>();
    const task = await start({
      async a(ctx) {
        ctx.think("begin");
        const { id } = await ctx.call(random, {});
        const stamp = await ctx.step("stamp", () => randomUUID());
        seen.add(`${id} ${stamp}`);
        await ctx.call(note, { text: "first" });
        const city = await ctx.ask("Which city?");
        const day = await ctx.ask("Which day?");
        return `${city.text} ${day.text}`;
      },
    });
    expect(task).toMatchObject({ state: "input-required", text: "Which city?", waiting: { reason: "question" } });
    expect(await answer(task.id, "Oslo")).toMatchObject({ text: "Which day?" });
    expect(await answer(task.id, "Monday")).toMatchObject({
      text: "Oslo Monday",
      attempts: 1,
      usage: { toolCalls: 2 },
    });
    expect(seen.size).toBe(1);
    expect(await notesOf(fleet, task.id)).toEqual(["first"]);
    expect((await eventsOf(fleet.client, task.id)).filter(({ type }) => type === "thought")).toHaveLength(1);
  });

  it("gives each of several parallel questions its own answer, in whatever order they are reached", async () => {
    let runs = 0;
    const task = await start({
      async a(ctx) {
        const order = runs++ % 2 ? ["y?", "x?"] : ["x?", "y?"];
        const answers = await Promise.all(
          order.map(async (question) => `${question}${(await ctx.ask(question)).text}`),
        );
        return answers.toSorted().join(" ");
      },
    });
    expect(await answer(task.id, "1")).toMatchObject({ text: "y?" });
    await answer(task.id, "2");
    expect((await ended(fleet.client, task.id)).text).toBe("x?1 y?2");
  });

  it("lets a sibling's chain of writes finish before it pauses", async () => {
    const task = await start({
      async a(ctx) {
        const chain = ctx
          .call(note, { text: "1" }, { key: "1" })
          .then(() => ctx.call(note, { text: "2" }, { key: "2" }));
        await Promise.all([ctx.ask("Go on?"), chain]);
      },
    });
    expect(await notesOf(fleet, task.id)).toEqual(["1", "2"]);
    await answer(task.id, "yes");
    expect(await notesOf(fleet, task.id)).toEqual(["1", "2"]);
  });

  it("pauses inside a step", async () => {
    const task = await start({ a: (ctx) => ctx.step("inner", async () => (await ctx.ask("Name?")).text) });
    expect(await answer(task.id, "Ada")).toMatchObject({ state: "completed", text: "Ada" });
  });

  it("cannot swallow a pause", async () => {
    const task = await start({
      a: (ctx) =>
        ctx.ask("Sure?").then(
          ({ text }) => text,
          () => "swallowed",
        ),
    });
    expect(task.state).toBe("input-required");
  });

  it("fails a write whose arguments changed between runs", async () => {
    const task = await start({
      a: async (ctx) => (await ctx.call(note, { text: randomUUID() }), (await ctx.ask("?")).text),
    });
    expect(await answer(task.id, "!")).toMatchObject({ state: "failed", error: { code: "replay_diverged" } });
    expect(await notesOf(fleet, task.id)).toHaveLength(1);
  });

  it("fails the same way when only the ledger remembers the call", async () => {
    const task = await start({
      a: async (ctx) => (await ctx.call(note, { text: randomUUID() }), Promise.reject(new Error("x"))),
    });
    expect(task).toMatchObject({ state: "failed", error: { code: "replay_diverged" } });
    expect(await notesOf(fleet, task.id)).toHaveLength(1);
  });

  it("takes one key for calls to different tools", async () => {
    const task = await start({
      a: async (ctx) => (
        await ctx.call(random, {}, { key: "k" }),
        await ctx.call(note, { text: "1" }, { key: "k" }),
        "ok"
      ),
    });
    expect(task.text).toBe("ok");
  });

  it("gives questions of the same words their own answers, in whichever order they are reached", async () => {
    let orders = ["A", "B"];
    const asking = await start({
      async a(ctx) {
        const said = await Promise.all(orders.map(async (data) => data + (await ctx.ask("Refund?", { data })).text));
        return said.toSorted().join();
      },
    });
    orders = ["B", "A"];
    await answer(asking.id, " yes");
    await answer(asking.id, " no");
    expect((await ended(fleet.client, asking.id)).text).toBe("A yes,B no");
  });

  it("asks for a key when one tool writes twice", async () => {
    const task = await start({
      a: async (ctx) => (await ctx.call(note, { text: "1" }), await ctx.call(note, { text: "1" }), "both"),
    });
    expect(task.error).toEqual({ code: "duplicate_key", message: expect.stringContaining("{ key }") });
  });
});

describe("failures", () => {
  it("tries again after a throw, and repeats no write", async () => {
    let runs = 0;
    const task = await start({
      async a(ctx) {
        await ctx.call(note, { text: "once" });
        if (++runs < 3) throw new Error("flaky");
        return "ok";
      },
    });
    expect(task).toMatchObject({ state: "completed", attempts: 3, error: null });
    expect(await notesOf(fleet, task.id)).toEqual(["once"]);
  });

  it("fails with the cause once its attempts are used, and a retry goes on from there", async () => {
    let broken = true;
    const task = await start({
      async once(ctx) {
        await ctx.call(note, { text: "once" });
        const child = await ctx.delegate("b", "hi");
        const { text } = await ctx.ask("Name?");
        if (broken) throw new Error("a bug");
        return `${child.taskId} ${text}`;
      },
      b: () => "child",
    });
    expect(await answer(task.id, "Ada")).toMatchObject({
      state: "failed",
      error: { code: "agent_error", message: "a bug" },
    });
    broken = false;
    const retry = await fleet.client.retry(task.id);
    const [child] = (await fleet.client.list({ parentId: task.id })).items;
    expect(await ended(fleet.client, retry.id)).toMatchObject({ state: "completed", text: `${child!.id} Ada` });
    expect(await notesOf(fleet, task.id, retry.id)).toEqual(["once"]);
    expect((await fleet.client.retry(task.id)).id).toBe(retry.id);
  });

  it("ends at once on a TaskError", async () => {
    const task = await start({ a: () => Promise.reject(new TaskError("Not for me", { state: "rejected" })) });
    expect(task).toMatchObject({ state: "rejected", attempts: 1, error: { message: "Not for me" } });
  });

  it("meets its deadline though it never returns, and frees its slot", async () => {
    const task = await start({ hasty: () => new Promise(() => {}) });
    expect(task).toMatchObject({ state: "failed", error: { code: "deadline_exceeded" } });
    expect((await start({ a: () => "next" })).text).toBe("next");
  });

  it("may call only the tools and agents that it lists", async () => {
    expect((await start({ a: async (ctx) => (await ctx.call(unlisted, {})).id })).error?.code).toBe("not_allowed");
    expect((await start({ a: async (ctx) => (await ctx.delegate("once", "x")).text })).error?.code).toBe("not_allowed");
    expect((await start({ a: (ctx) => ctx.handoff("c") })).error?.code).toBe("not_allowed");
  });

  it("gets a ToolError for bad arguments", async () => {
    const task = await start({
      a: (ctx) =>
        ctx.call(note, { text: 1 as never }).then(String, (error) => (error instanceof ToolError ? error.message : "")),
    });
    expect(task.text).toMatch(/Invalid arguments for note: text/);
  });

  it("names an answer that is not text", async () => {
    expect((await start({ a: () => ({}) as never })).error?.code).toBe("invalid_answer");
  });
});

describe("other agents", () => {
  it("finishes three levels on one slot, with the grandchild's question shown on the root", async () => {
    const task = await start({
      a: async (ctx) => `a(${(await ctx.delegate("b", "to b")).text})`,
      b: async (ctx) => `b(${(await ctx.delegate("c", "to c")).text})`,
      c: async (ctx) => `${ctx.text} ${ctx.history.length} ${(await ctx.ask("Which?")).text}`,
    });
    expect(task).toMatchObject({ state: "input-required", text: "Which?" });
    expect((await answer(task.id, "this")).text).toBe("a(b(to c 0 this))");
    const events = await eventsOf(fleet.client, task.id);
    expect(events.filter(({ type }) => type === "done")).toHaveLength(1);
    expect(new Set(events.map(({ data }) => data.agent))).toEqual(new Set(["a", "b", "c"]));
  });

  it("gets each parallel child's result, a failed one's too, and counts their usage", async () => {
    const task = await start({
      async a(ctx) {
        const children = await Promise.all(["1", "2", "bad"].map((key) => ctx.delegate("b", key, { key })));
        return children.map(({ state, text, error }) => `${state}:${text || error?.message}`).join(" ");
      },
      b: async (ctx) => (
        await ctx.call(random, {}),
        ctx.text === "bad" ? Promise.reject(new TaskError("no")) : ctx.text
      ),
    });
    expect(task).toMatchObject({ text: "completed:1 completed:2 failed:no", usage: { toolCalls: 3 } });
  });

  it("hands the same task over with its note and answers", async () => {
    const task = await start({
      a: async (ctx) => (await ctx.call(note, { text: "a" }), await ctx.ask("City?"), ctx.handoff("b", "yours")),
      b: async (ctx) => (await ctx.call(note, { text: "b" }), JSON.stringify(ctx.handedOver)),
    });
    const done = await answer(task.id, "Oslo");
    expect(done.agent).toBe("b");
    expect(JSON.parse(done.text!)).toEqual({
      from: "a",
      note: "yours",
      answers: [{ question: "City?", answer: { text: "Oslo" } }],
    });
    expect(await notesOf(fleet, task.id)).toEqual(["a", "b"]);
  });

  it("stops agents that hand off or delegate for ever", async () => {
    expect((await start({ a: (ctx) => ctx.handoff("b"), b: (ctx) => ctx.handoff("a") })).error?.code).toBe(
      "handoff_limit",
    );
    const deep = await start({ a: (ctx) => ctx.delegate("a", "again").then(({ text, error }) => text || error!.code) });
    expect(deep.text).toBe("delegation_limit");
  });

  it("cancels a running child with its parent, and no tool runs afterwards", async () => {
    const running = gate();
    const aborted = gate();
    const task = await start(
      {
        a: async (ctx) => (await ctx.delegate("b", "work")).text,
        async b(ctx) {
          void running.pass();
          await once(ctx.signal, "abort");
          void ctx.call(note, { text: "late" });
          void aborted.pass();
        },
      },
      { wait: false },
    );
    await running.reached;
    await fleet.client.cancel(task.id);
    await aborted.reached;
    const [child] = (await fleet.client.list({ parentId: task.id })).items;
    await start({ a: async (ctx) => (await ctx.call(note, { text: "later" }), "saved") });
    expect(child!.state).toBe("canceled");
    expect(await notesOf(fleet, child!.id)).toEqual([]);
  });
});

describe("contexts", () => {
  const history = (ctx: AgentContext) => ctx.messages.map(({ text }) => text).join(" | ");

  it("runs a context's tasks in order, each seeing the last", async () => {
    const contextId = randomUUID();
    const hold = gate();
    await start({ a: async () => (await hold.pass(), "one") }, { contextId, text: "1", wait: false });
    const second = await start({ b: history }, { contextId, text: "2", wait: false });
    expect(second.waiting?.reason).toBe("context");
    hold.open();
    expect((await ended(fleet.client, second.id)).text).toBe("1 | one | 2");
  });

  it("lets others by a task that waits for a person, and keeps both turns", async () => {
    const contextId = randomUUID();
    const first = await start({ a: async (ctx) => (await ctx.ask("Sure?")).text }, { contextId, text: "refund" });
    expect((await start({ b: history }, { contextId, text: "any news?" })).text).toMatch(
      /^refund \| Sure\?\n.*still open.* \| any news\?$/,
    );
    await answer(first.id, "yes");
    const { items } = await fleet.client.transcript(contextId);
    expect(items.map(({ kind, agent }) => `${agent}:${kind}`)).toEqual([
      "a:request",
      "a:question",
      "b:request",
      "b:reply",
      "a:answer",
      "a:reply",
    ]);
  });
});
