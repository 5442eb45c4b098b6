import { END, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { FakeListChatModel } from "@langchain/core/utils/testing";
import { afterAll, beforeEach, expect, test } from "vitest";
import { defineAgent, type Agent } from "../../sdk/index.ts";
import { startTestFleet } from "../support/fleet.ts";
import { ended, guardedNote, note, notesConfig, notesOf, pendingApprovals } from "../support/notes.ts";
import { scriptedTokens } from "../support/scripted-model.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";

const openAi = await startScriptedOpenAi();
const model = { name: "openai:scripted", baseUrl: openAi.url, apiKey: "key" };
const REPLY_TOKENS = scriptedTokens.input + scriptedTokens.output;
const agent = (name: string, fields: object) => defineAgent({ name, description: name, model, ...fields } as Agent);

/** Gives three tasks at once to the agent that its text names, and says how they ended. */
const fanOut = (name: string, budget: Agent["budget"]) =>
  agent(name, {
    budget,
    delegates: "*",
    async run({ text, delegate }) {
      const children = await Promise.all(["a", "b", "c"].map((key) => delegate(text, "go", { key })));
      return children.map(({ error }) => error?.message).join("\n");
    },
  });

let foreignCalls = 0;
const foreign = new FakeListChatModel({ responses: ["again"] });

const fleet = await startTestFleet({
  include: [notesConfig],
  agents: [
    agent("looper", { instructions: "Delegate.", delegates: ["echo"], maxSteps: 1_000, budget: { toolCalls: 4 } }),
    agent("echo", { run: ({ text }) => text }),
    agent("talker", {
      async run(ctx) {
        for (;;) await ctx.model.invoke("More");
      },
    }),
    agent("writer", {
      tools: [note],
      async run(ctx) {
        for (let key = 0; ; key++) await ctx.call(note, { text: "x" }, { key: String(key) });
      },
    }),
    agent("sleeper", { run: () => new Promise(() => {}) }),
    fanOut("seven-replies", { modelCalls: 7 }),
    fanOut("few-tokens", { tokens: 5 * REPLY_TOKENS }),
    fanOut("ten-calls", { toolCalls: 10 }),
    fanOut("half-second", { timeMs: 500 }),
    fanOut("unbounded", undefined),
    agent("frugal", { budget: { modelCalls: 1 }, instructions: "Save a note.", tools: [note] }),
    agent("front", { budget: { modelCalls: 2 }, handoffs: ["talker"], run: (ctx) => ctx.handoff("talker") }),
    agent("careful", {
      budget: { toolCalls: 1, timeMs: 60_000 },
      tools: [guardedNote],
      run: async (ctx) => String((await ctx.call(guardedNote, { text: "once" })).id),
    }),
    agent("own-model", {
      budget: { modelCalls: 3 },
      graph: () =>
        new StateGraph(MessagesAnnotation)
          .addNode("talk", async () => {
            for (;;) await foreign.invoke("More").then(() => foreignCalls++);
          })
          .addEdge(START, "talk")
          .addEdge("talk", END)
          .compile(),
    }),
  ],
});
const { client } = fleet;
afterAll(() => Promise.all([fleet.stop(), openAi.stop()]));
beforeEach(() => openAi.script(() => "Yes"));

const run = (name: string, text = "go") => client.submit({ agent: name, text, wait: true });
const childrenOf = async ({ id }: { id: string }) => (await client.list({ parentId: id })).items;
const overdrawn = (name: string) => ({
  state: "failed",
  error: { code: "budget_exceeded", message: expect.stringContaining(name) },
});

test("an agent that delegates in a loop is stopped", async () => {
  openAi.script(() => ({ calls: [{ name: "delegate", arguments: { agent: "echo", text: "again" } }] }));
  const task = await run("looper");
  expect(task).toMatchObject(overdrawn("toolCalls is 4"));
  expect(await childrenOf(task)).toHaveLength(4);
});

test("parallel children get no more model calls between them than the budget has", async () => {
  const task = await run("seven-replies", "talker");
  expect(task).toMatchObject(overdrawn("modelCalls is 7"));
  // Of the seven that were paid for, two may have been cut off on their way.
  expect(openAi.requests.length).toBeOneOf([5, 6, 7]);
  expect((await childrenOf(task)).map(({ state }) => state)).toEqual(["canceled", "canceled", "canceled"]);
});

test("tokens overshoot by less than one reply for each call in flight", async () => {
  const task = await run("few-tokens", "talker");
  expect(task).toMatchObject(overdrawn("tokens"));
  expect(openAi.requests.length).toBeOneOf([5, 6, 7]);
});

test("tool calls and delegations share a budget", async () => {
  const task = await run("ten-calls", "writer");
  expect(task).toMatchObject(overdrawn("toolCalls is 10"));
  const written = await notesOf(fleet, ...(await childrenOf(task)).map(({ id }) => id));
  expect(written.length).toBeOneOf([5, 6, 7]);
});

test("running children use up the root's time", async () => {
  expect(await run("half-second", "sleeper")).toMatchObject(overdrawn("timeMs is 500"));
});

test("a child's own budget fails the child, and its parent goes on", async () => {
  openAi.script(() => ({ calls: [{ name: "note", arguments: { text: "x" } }] }));
  const task = await run("unbounded", "frugal");
  expect(task.state).toBe("completed");
  expect(task.text?.match(/modelCalls is 1/g)).toHaveLength(3);
});

test("a budget follows a handoff, and an outage costs it nothing", async () => {
  openAi.script([{ error: { status: 503 } }, "One", "Two", "Three"]);
  expect(await run("front")).toMatchObject({
    ...overdrawn("modelCalls is 2"),
    agent: "talker",
    usage: { modelCalls: 2 },
  });
});

test("a call that waited for approval is paid for once, and the wait takes no time", async () => {
  const { id } = await run("careful");
  await fleet.query(
    `update taskfleet.tasks set account = account::jsonb || jsonb_build_object('timedUntil', now() - interval '1 day')
     where id = $1`,
    [id],
  );
  await client.approve((await pendingApprovals(client, id))[0]!.id);
  expect((await ended(client, id)).state).toBe("completed");
});

test("a model that a graph made itself is paid for too", async () => {
  expect(await run("own-model")).toMatchObject(overdrawn("modelCalls is 3"));
  expect(foreignCalls).toBe(3);
});

test("calls that a lost run made stay paid for", async () => {
  openAi.script(() => (openAi.requests.length === 2 ? { cut: "hang" } : "Yes"));
  const { id } = await client.submit({ agent: "front", text: "go" });
  await expect.poll(() => openAi.requests).toHaveLength(2);
  await fleet.query("delete from taskfleet.leases where task_id = $1", [id]);
  await fleet.query(
    "update taskfleet.tasks set phase = 'ready', job_id = 'lost', due_at = now() - interval '1 minute' where id = $1",
    [id],
  );
  expect(await ended(client, id)).toMatchObject(overdrawn("modelCalls is 2"));
  expect(openAi.requests).toHaveLength(2);
});
