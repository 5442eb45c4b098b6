import { Annotation, interrupt, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { createAgent } from "langchain";
import { afterAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { defineAgent, defineTool, remember, TaskError } from "../../sdk/index.ts";
import { startTestFleet } from "../support/fleet.ts";
import { eventsOf, note, notesConfig, notesOf } from "../support/notes.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";

const server = await startScriptedOpenAi();
const model = { name: "openai:scripted", baseUrl: server.url, apiKey: "key" };
const agent = (name, fields) => defineAgent({ name, description: name, model, ...fields });

const orders = defineTool({
  name: "orders",
  description: "Lists orders",
  kind: "read",
  input: z.object({ page: z.int() }),
  output: z.object({ orders: z.array(z.object({ id: z.int(), item: z.string() })) }),
  run: () => ({ orders: Array.from({ length: 40 }, (_, id) => ({ id, item: `Widget number ${id}` })) }),
});

const State = Annotation.Root({
  ...MessagesAnnotation.spec,
  steps: Annotation({ reducer: (all, more) => [...all, ...more], default: () => [] }),
});
const Count = Annotation.Root({ count: Annotation({ reducer: (a, b) => a + b, default: () => 0 }) });
const counter = new StateGraph(Count)
  .addNode("add", () => ({ count: 1 }))
  .addEdge(START, "add")
  .compile({ checkpointer: true });
let broken = false;
const diary = agent("diary", {
  tools: [note],
  graph: ({ context }) =>
    new StateGraph(State)
      .addNode("plan", () => ({ steps: [`plan ${context().text}`] }))
      .addNode("write", async () => {
        if (broken) throw new TaskError("Broken");
        if (context().text === "ask") interrupt("Sure?");
        await context().call(note, { text: context().text });
        return { steps: [`write ${(await counter.invoke({})).count}`] };
      })
      .addEdge(START, "plan")
      .addEdge("plan", "write")
      .compile(),
  output: ({ steps, messages }) => `${messages.map(({ text }) => text).join("+")}: ${steps.join(", ")}`,
});

const fleet = await startTestFleet({
  include: [notesConfig],
  agents: [
    agent("assistant", { instructions: "Help.", tools: [remember], profile: true }),
    agent("stranger", { instructions: "Help." }),
    agent("keeper", {
      tools: [remember],
      profile: true,
      async run(ctx) {
        await Promise.all(Object.entries(ctx.data).map(([key, value]) => ctx.call(remember, { key, value }, { key })));
        if (ctx.text === "ask") await ctx.ask("More?");
        return JSON.stringify(ctx.profile);
      },
      attempts: 1,
    }),
    agent("looper", { instructions: "Look.", tools: [orders], compression: true }),
    agent("chatter", {
      tools: [orders],
      compression: { keepTurns: 1 },
      graph: ({ model, tools }) => createAgent({ model, tools }),
    }),
    diary,
  ],
});
const { client } = fleet;
afterAll(() => Promise.all([fleet.stop(), server.stop()]));
const ask = (agent, text, fields = {}) => client.submit({ agent, text, wait: true, ...fields });

describe("the profile", () => {
  const keep = (userId, data, text = "keep") => ask("keeper", text, { data, metadata: { userId } });
  const preferencesOf = async (userId) => (await client.profile(userId)).preferences;

  test("a preference stated in one context shapes the answer in the next, for that user and opted-in agents", async () => {
    server.script([{ calls: [{ name: "remember", arguments: { key: "Currency", value: "euros" } }] }, "Noted."]);
    await ask("assistant", "Prices in euros, please", { metadata: { userId: "ann" } });

    server.script(({ system }) => (system.includes('{"currency":"euros"}') ? "€9" : "$10"));
    const price = async (name, metadata) => (await ask(name, "How much?", { metadata })).text;
    expect(await price("assistant", { userId: "ann" })).toBe("€9");
    expect(await price("assistant", { userId: "bob" })).toBe("$10");
    expect(await price("assistant", {})).toBe("$10");
    expect(await price("stranger", { userId: "ann" })).toBe("$10");
    await client.forget("ann");
    expect(await price("assistant", { userId: "ann" })).toBe("$10");
  });

  test("the same user id in another tenant is another user", async () => {
    await fleet.query(`insert into taskfleet.profiles values ('other', 'cy', '{"tone": "formal"}')`);
    expect((await keep("cy", { units: "metric" })).text).toBe("{}");
    expect(await preferencesOf("cy")).toEqual({ units: "metric" });
    await client.forget("cy");
    expect(await fleet.query("select tenant from taskfleet.profiles where user_id = 'cy'")).toEqual([
      { tenant: "other" },
    ]);
  });

  test("a key is replaced, forgotten by an empty value, or deleted through the API", async () => {
    await keep(7, { tone: "formal", 语言: "中文", units: "metric" });
    await keep("7", { " TONE ": "casual", units: "" });
    expect(await preferencesOf("7")).toEqual({ tone: "casual", 语言: "中文" });
    expect(await client.forget("7", "语言")).toEqual({ userId: "7", preferences: { tone: "casual" } });
  });

  test("a misspelt parameter does not delete the whole profile", async () => {
    await keep("a/b@c.org", { tone: "formal" });
    const reply = await fetch(`${fleet.url}/api/profiles/a%2Fb@c.org?keys=units`, { method: "DELETE" });
    expect(reply.status).toBe(400);
    expect(await preferencesOf("a/b@c.org")).toEqual({ tone: "formal" });
  });

  test("a task that runs again sees the profile that it began with", async () => {
    await keep("di", { tone: "formal" });
    const task = await keep("di", { tone: "casual" }, "ask");
    expect((await client.answer(task.id, { text: "No", wait: true })).text).toBe('{"tone":"formal"}');
  });

  test("nothing is stored with no user, or past 50 preferences", async () => {
    expect((await keep(undefined, { tone: "formal" })).error.message).toContain("needs metadata.userId");
    const many = Object.fromEntries(Array.from({ length: 48 }, (_, key) => [key, "x"]));
    await fleet.query("insert into taskfleet.profiles values ('default', 'ed', $1)", [many]);
    expect((await keep("ed", { a: "x", b: "x", c: "x", d: "x" })).error.message).toContain("holds 50 preferences");
    expect(Object.keys(await preferencesOf("ed"))).toHaveLength(50);
  });
});

describe("compression", () => {
  const listing = (page) => ({ calls: [{ name: "orders", arguments: { page } }] });
  const shortened = ({ body }) =>
    body.messages.filter(({ role }) => role === "tool").map(({ content }) => content.startsWith("[Shortened"));

  test("a long loop is sent only its last rounds whole", async () => {
    server.script([listing(1), listing(2), listing(3), "Done."]);
    await ask("looper", "List them all");
    expect(server.requests.map(shortened)).toEqual([[], [false], [false, false], [true, false, false]]);
  });

  test("a graph's earlier results are shortened in the prompt alone, and usage says what that saved", async () => {
    server.script([listing(1), "Forty.", "You are welcome."]);
    const first = await ask("chatter", "How many orders?");
    const second = await ask("chatter", "Thanks", { contextId: first.contextId });
    expect(server.requests.map(shortened)).toEqual([[], [false], [true]]);
    const [, , call, result] = server.requests[2].body.messages;
    expect(result.tool_call_id).toBe(call.tool_calls[0].id);
    expect(first.usage.savedTokens).toBe(0);
    expect(second.usage.savedTokens).toBeGreaterThan(second.usage.inputTokens);
    const { items } = await client.history(first.contextId, { values: true, limit: 1 });
    expect(JSON.stringify(items[0].values)).toContain("Widget number 39");
  });
});

describe("history and branches", () => {
  async function twoTurns() {
    const one = await ask("diary", "one", { metadata: { userId: "ann", team: "a" } });
    const two = await ask("diary", "two", { contextId: one.contextId });
    const { items } = await client.history(one.contextId, { values: true });
    const at = (task, node) => items.find(({ taskId, next }) => taskId === task.id && next[0] === node);
    return { one, two, items, at };
  }
  const branch = ({ id }, text, fields = {}) => ask(undefined, text, { fromCheckpoint: id, ...fields });
  const transcriptOf = async ({ contextId }) => (await client.transcript(contextId)).items.map(({ text }) => text);

  test("history lists each step newest first, in pages, and only for graph agents", async () => {
    const { one, two, items } = await twoTurns();
    const steps = [[], ["write"], ["plan"], ["__start__"]];
    expect(items.map(({ next }) => next)).toEqual([...steps, ...steps]);
    expect(items.map(({ parentId }) => parentId)).toEqual([...items.slice(1).map(({ id }) => id), null]);
    expect(items[1]).toMatchObject({
      taskId: two.id,
      agent: "diary",
      values: { steps: ["plan one", "write 1", "plan two"] },
    });
    const first = await client.history(one.contextId, { limit: 5 });
    const rest = await client.history(one.contextId, { cursor: first.nextCursor });
    expect([...first.items, ...rest.items]).toEqual(items.map((item) => ({ ...item, values: undefined })));
    expect(rest.nextCursor).toBeNull();

    server.script([{ calls: [{ name: "remember", arguments: { key: "a", value: "b" } }] }, "Noted."]);
    const { contextId } = await ask("assistant", "Note it", { metadata: { userId: "flo" } });
    expect((await client.history(contextId)).items).toEqual([]);
  });

  test("a branch goes on from a finished turn, makes its own effects, and leaves the original untouched", async () => {
    const { one, two, at } = await twoTurns();
    const original = () =>
      Promise.all([
        ...[one, two].flatMap(({ id }) => [client.get(id), eventsOf(client, id), notesOf(fleet, id)]),
        client.transcript(one.contextId),
        client.history(one.contextId, { values: true }),
      ]);
    const before = await original();

    const other = await branch(at(one), "two", { metadata: { team: "b" } });
    expect(other).toMatchObject({ agent: "diary", text: two.text, metadata: { userId: "ann", team: "b" } });
    expect(await notesOf(fleet, other.id)).toEqual(["two"]);
    expect(await transcriptOf(other)).toEqual(["one", one.text, "two", two.text]);
    expect((await client.history(other.contextId)).items.at(-1).parentId).toBe(at(one).id);
    const next = await ask("diary", "left", { contextId: other.contextId });
    expect(next.text).toBe("one+two+left: plan one, write 1, plan two, write 2, plan left, write 3");

    expect(await original()).toEqual(before);
    expect((await ask("diary", "right", { contextId: one.contextId })).text).toMatch(/^one\+two\+right: /);
  });

  test("a branch from the middle of a task does not run what was due there", async () => {
    const { one, two, at } = await twoTurns();
    const middle = await branch(at(one, "write"), "instead");
    expect(middle.text).toBe("one+instead: plan one, plan instead, write 1");
    expect(await notesOf(fleet, middle.id)).toEqual(["instead"]);
    expect(await transcriptOf(middle)).toEqual(["instead", middle.text]);
    expect((await branch(at(two, "__start__"), "2")).text).toBe("one+2: plan one, write 1, plan 2, write 2");
  });

  test("a waiting task can be branched and still answered, and a branch can pause, fail and be retried", async () => {
    const waiting = await ask("diary", "ask");
    const [checkpoint] = (await client.history(waiting.contextId)).items;
    const paused = await branch(checkpoint, "ask");
    const reply = async ({ id }) => (await client.answer(id, { text: "Yes", wait: true })).text;
    expect(await reply(paused)).toBe("ask+ask: plan ask, plan ask, write 1");
    expect(await reply(waiting)).toBe("ask: plan ask, write 1");

    broken = true;
    const failed = await branch(checkpoint, "again").finally(() => (broken = false));
    const retry = await client.wait((await client.retry(failed.id)).id);
    expect(retry.text).toBe("ask+again: plan ask, plan again, write 1");
  });

  test("a repeated branch is one task, and a bad one is refused with its cause", async () => {
    const { one, at } = await twoTurns();
    const request = { text: "b", fromCheckpoint: at(one).id, contextId: "named-branch", wait: true };
    const send = (fields = {}) => client.submit({ ...request, ...fields }, { idempotencyKey: "branch" });
    expect((await send()).id).toBe((await send()).id);
    await expect(send({ fromCheckpoint: at(one, "plan").id })).rejects.toMatchObject({ code: "idempotency_conflict" });
    await expect(branch({ id: "none" }, "b")).rejects.toThrow("There is no checkpoint none");
    await expect(branch(at(one), "b", { agent: "chatter" })).rejects.toThrow("a state of diary");
    await expect(branch(at(one), "b", { contextId: one.contextId })).rejects.toThrow("leave out contextId");

    await fleet.query("update taskfleet.checkpoints set tenant = 'other' where thread = $1", [one.contextId]);
    expect((await client.history(one.contextId)).items).toEqual([]);
    await expect(branch(at(one), "b")).rejects.toMatchObject({ status: 404 });
  });
});
