import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage } from "@langchain/core/messages";
import { END, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ChatOpenAI } from "@langchain/openai";
import { afterAll, beforeEach, expect, test } from "vitest";
import { dollars } from "../../sdk/client/dollars.ts";
import { defineAgent, type Agent } from "../../sdk/index.ts";
import { addUsage, noUsage } from "../../shared/tasks/index.ts";
import { startTestFleet } from "../support/fleet.ts";
import { ended, eventsOf } from "../support/notes.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";

const [first, second] = await Promise.all([startScriptedOpenAi(), startScriptedOpenAi()]);
/** OpenAI's name at another address, so OpenAI's price is not its price. */
const unpriced = { name: "openai:gpt-4o-mini", baseUrl: first.url };
/** A scripted reply has 11 tokens in and 7 out, so it costs 0.1 dollars here and 0.018 on the fallback. */
const priced = { ...unpriced, price: { input: 4_000, output: 8_000, cachedInput: 1_000 } };
const fallback = { name: "openai:second", baseUrl: second.url, price: { input: 1_000, output: 1_000 } };

/** A LangChain model that says who it is as a real one does, and answers without a server. */
class OwnModel extends BaseChatModel {
  override lc_serializable = true;
  readonly model = "claude-haiku-4-5";
  readonly #reportsUsage: boolean;
  calls = 0;

  constructor(fields: { clientOptions?: { baseURL: string }; metadata?: Record<string, unknown>; silent?: boolean }) {
    super(fields);
    this.#reportsUsage = !fields.silent;
  }

  _llmType() {
    return "own";
  }

  override getLsParams = () => ({
    ls_provider: "anthropic",
    ls_model_name: this.model,
    ls_model_type: "chat" as const,
  });

  async _generate() {
    this.calls++;
    const usage = {
      input_tokens: 1_000,
      output_tokens: 200,
      total_tokens: 1_200,
      input_token_details: { cache_read: 600, cache_creation: 300 },
      output_token_details: { reasoning: 150 },
    };
    const message = new AIMessage({ content: "Yes", usage_metadata: this.#reportsUsage ? usage : undefined });
    return { generations: [{ text: "Yes", message }] };
  }
}
const elsewhere = new OwnModel({ clientOptions: { baseURL: first.url } });
const silent = new OwnModel({ silent: true });

const agent = (name: string, fields: object) => defineAgent({ name, description: name, ...fields } as Agent);
const graphOn = (model: BaseChatModel, calls = 1) => ({
  model: priced,
  graph: () =>
    new StateGraph(MessagesAnnotation)
      .addNode("talk", async () => {
        for (let call = 1; call < calls; call++) await model.invoke("More");
        return { messages: [await model.invoke("Hello")] };
      })
      .addEdge(START, "talk")
      .addEdge("talk", END)
      .compile(),
});
/** Gives a task to each agent that its text names, all at once. */
const parent = {
  delegates: "*",
  async run({ text, delegate }) {
    const children = await Promise.all(text.split(" ").map((to, key) => delegate(to, "go", { key: String(key) })));
    return children.map(({ error }) => error?.code ?? "ok").join(" ");
  },
};
const budget = { costUsd: 0.25 };

const fleet = await startTestFleet({
  agents: [
    agent("priced", { instructions: "Answer.", model: priced, fallbackModel: fallback }),
    agent("unpriced", { instructions: "Answer.", model: unpriced }),
    agent("plain", { run: () => "Yes" }),
    agent("parent", parent),
    agent("own", { model: new OwnModel({}), run: async (ctx) => (await ctx.model.invoke("Hello")).text }),
    agent("graph", graphOn(new OwnModel({}))),
    agent("graph-elsewhere", graphOn(elsewhere)),
    agent("graph-with-price", graphOn(new OwnModel({ metadata: { price: { input: 100, output: 500 } } }))),
    agent(
      "graph-openai",
      graphOn(new ChatOpenAI({ model: "gpt-4o-mini", apiKey: "none", configuration: { baseURL: first.url } })),
    ),
    agent("thrifty", { ...parent, budget }),
    agent("talker", {
      model: priced,
      async run(ctx) {
        for (;;) await ctx.model.invoke("More");
      },
    }),
    agent("front", { budget, handoffs: ["talker"], run: (ctx) => ctx.handoff("talker") }),
    agent("unpriced-fallback", { budget, instructions: "Answer.", model: fallback, fallbackModel: unpriced }),
    agent("graph-silent", { budget, ...graphOn(silent, 5) }),
    agent("asker", {
      budget,
      model: priced,
      async run(ctx) {
        await ctx.model.invoke("Before");
        return (await ctx.model.invoke((await ctx.ask("Which?")).text)).text;
      },
    }),
  ],
});
const { client } = fleet;
afterAll(() => Promise.all([fleet.stop(), first.stop(), second.stop()]));
beforeEach(() => [first, second].forEach((server) => server.script(() => "Yes")));

const run = (name: string, text = "go") => client.submit({ agent: name, text, wait: true });
const callsOf = async ({ id }) => (await client.trace(id)).spans.filter(({ kind }) => kind === "model");

test("a call, its task and its tree each have their cost, and the metrics count it once", async () => {
  const task = await run("parent", "priced priced priced plain");
  expect(task.usage).toMatchObject({ modelCalls: 3, costUsd: 0.3 });
  expect((await callsOf(task)).map(({ costUsd }) => costUsd)).toEqual([0.1, 0.1, 0.1]);
  const { tasks } = await client.trace(task.id);
  expect(tasks.map(({ usage }) => usage.costUsd).toSorted((a, b) => a! - b!)).toEqual([0, 0.1, 0.1, 0.1, 0.3]);
  expect((await eventsOf(client, task.id)).at(-1)).toMatchObject({ data: { usage: { costUsd: 0.3 } } });

  expect((await run("parent", "priced unpriced")).usage).toMatchObject({ modelCalls: 2, costUsd: null });
  await expect
    .poll(async () => (await client.metrics()).total, { timeout: 10_000 })
    .toMatchObject({ costUsd: 0.4, unpricedCalls: 1 });
  const scraped = await (await fetch(`${fleet.url}/metrics`)).text();
  expect(scraped).toMatch(/^taskfleet_model_cost_usd_total\{agent="priced",model="openai:gpt-4o-mini".*\} 0\.4$/m);
  expect(scraped).toMatch(/^taskfleet_model_unpriced_calls_total\{agent="unpriced".*\} 1$/m);
});

test("cached input has its own rate, and a refused reply still costs", async () => {
  first.script([{ text: "Half a", filtered: true, tokens: { cached: 10, reasoning: 5 } }]);
  const task = await run("priced");
  expect(task).toMatchObject({ error: { code: "model_refused" }, usage: { cachedTokens: 10, costUsd: 0.07 } });
  expect(await callsOf(task)).toMatchObject([{ tokens: { input: 11, cached: 10 }, costUsd: 0.07 }]);
});

test("a fallback model is priced as itself", async () => {
  first.script([{ error: { status: 503 } }]);
  const task = await run("priced");
  expect(task.usage.costUsd).toBe(0.018);
  expect(await callsOf(task)).toMatchObject([{ name: "openai:second", costUsd: 0.018 }]);
});

test.each([
  ["own", 0.001535],
  ["graph", 0.001535],
  ["graph-with-price", 0.2],
  ["graph-elsewhere", null],
])("the LangChain model of %s is priced as itself", async (name, costUsd) => {
  const task = await run(name);
  expect(task.error).toBeNull();
  expect(task.usage).toMatchObject({ modelCalls: 1, cachedTokens: 600, costUsd });
  const tokens = { input: 1_000, output: 200, cached: 600, cacheWrite: 300, reasoning: 150 };
  expect(await callsOf(task)).toMatchObject([{ tokens, costUsd }]);
});

test("a graph's ChatOpenAI at another address is not priced as OpenAI's", async () => {
  expect((await run("graph-openai")).usage).toMatchObject({ modelCalls: 1, inputTokens: 11, costUsd: null });
});

test("a million sums do not drift", () => {
  let usage = noUsage();
  for (let call = 0; call < 1_000_000; call++) usage = addUsage(usage, { costUsd: 0.0002025 });
  expect(usage.costUsd).toBe(202.5);
});

test("a cost is shown with the figures that matter", () => {
  const shown = [0, 0.00002025, 0.1, 0.9999, 1234.567, null].map(dollars);
  expect(shown).toEqual(["$0.00", "$0.0000203", "$0.10", "$1.00", "$1,234.57", "unknown"]);
});

test.each([
  ["thrifty", "talker"],
  ["front", "go"],
])("the budget of %s stops the first call after its money is spent", async (name, text) => {
  expect(await run(name, text)).toMatchObject({
    error: { code: "budget_exceeded", message: "The task used up its budget: costUsd is 0.25" },
    usage: { costUsd: 0.3 },
  });
  expect(first.requests).toHaveLength(3);
});

test("under a budget in money, a model of unknown price is not called", async () => {
  const before = elsewhere.calls;
  const task = await run("thrifty", "unpriced graph-elsewhere");
  expect(task).toMatchObject({ text: "price_unknown price_unknown", usage: { costUsd: 0 } });
  expect([first.requests.length, elsewhere.calls]).toEqual([0, before]);
});

test("an outage is waited out when the fallback's price is unknown", async () => {
  second.script([{ error: { status: 503 } }, "Back"]);
  const { id } = await client.submit({ agent: "unpriced-fallback", text: "go" });
  expect(await ended(client, id)).toMatchObject({ text: "Back", usage: { costUsd: 0.018 } });
  expect(first.requests).toEqual([]);
});

test("a model that reports no tokens cannot run on under a budget in money", async () => {
  expect(await run("graph-silent")).toMatchObject({ error: { code: "price_unknown" }, usage: { costUsd: null } });
  expect(silent.calls).toBe(1);
});

test("a task that 0.1.0 left waiting goes on under a new budget in money", async () => {
  const { id } = await run("asker");
  await fleet.query(
    "update taskfleet.tasks set usage = (usage::jsonb - 'costUsd' - 'cachedTokens')::json, account = null where id = $1",
    [id],
  );
  const usage = { modelCalls: 2, cachedTokens: 0, costUsd: null };
  const task = await client.answer(id, { text: "This", wait: true });
  expect(task.error).toBeNull();
  expect(task).toMatchObject({ state: "completed", usage });
});
