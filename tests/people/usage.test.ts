import { AIMessage } from "@langchain/core/messages";
import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ChatOpenAI } from "@langchain/openai";
import { Command } from "commander";
import { afterAll, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { addUsageCommand } from "../../apps/cli/usage-command.ts";
import { createClient, type Client, type Scope } from "../../sdk/client/index.ts";
import { defineAgent, TaskError, type Agent } from "../../sdk/index.ts";
import { createPool } from "../../shared/db/index.ts";
import { createKey } from "../../shared/keys/index.ts";
import { createLog } from "../../shared/log.ts";
import { deleteExpired } from "../../shared/tasks/index.ts";
import { sumUsageEntries } from "../../shared/usage/index.ts";
import { startTestFleet } from "../support/fleet.ts";
import { ended } from "../support/notes.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";

const [first, second] = await Promise.all([startScriptedOpenAi(), startScriptedOpenAi()]);
/** A scripted reply has 11 tokens in and 7 out, so it costs 0.1 dollars on one and 0.018 on the other. */
const dear = { name: "openai:dear", baseUrl: first.url, price: { input: 4_000, output: 8_000 } };
const cheap = { name: "openai:cheap", baseUrl: second.url, price: { input: 1_000, output: 1_000 } };
const own = new ChatOpenAI({ model: "own", apiKey: "none", configuration: { baseURL: first.url } });

let broken = false;
const agent = (name: string, fields: Partial<Agent>) => defineAgent({ name, description: name, ...fields } as Agent);
const agents = [
  agent("plain", { run: () => "Yes" }),
  agent("talker", { instructions: "Answer.", model: dear, fallbackModel: cheap }),
  agent("parent", {
    delegates: "*",
    model: cheap,
    async run(ctx) {
      await ctx.model.invoke("Plan");
      await Promise.all(["talker", "plain"].map((to) => ctx.delegate(to, "go")));
      return "Done";
    },
  }),
  agent("front", {
    model: dear,
    handoffs: ["back"],
    async run(ctx) {
      await ctx.model.invoke("Who?");
      return ctx.handoff("back");
    },
  }),
  agent("back", {
    model: dear,
    async run(ctx) {
      await ctx.model.invoke("One");
      if (broken) throw new TaskError("Broken");
      if (ctx.text === "ask") await ctx.ask("Sure?");
      return (await ctx.model.invoke("Two")).text;
    },
  }),
  agent("graph", {
    model: cheap,
    graph: ({ model }) =>
      new StateGraph(MessagesAnnotation)
        .addNode("talk", async () => {
          await Promise.all([own.invoke("Hello"), model.invoke("Hello")]);
          return { messages: [new AIMessage("Done")] };
        })
        .addEdge(START, "talk")
        .compile(),
  }),
];

const fleet = await startTestFleet({ agents }, { settings: { auth: "keys", timezone: "Asia/Katmandu" } });
const db = createPool(fleet.settings.databaseUrl, createLog("silent"), 2);
afterAll(() => db.end().then(() => Promise.all([fleet.stop(), first.stop(), second.stop()])));

let [tenant, apiKey, tenants] = ["", "", 0];
let client: Client;
async function clientWith(scopes: Scope[], more: { tenant?: string; agents?: string[] } = {}) {
  apiKey = (await createKey(db, { tenant, scopes, ...more })).key;
  return createClient({ url: fleet.url, apiKey });
}
beforeEach(async () => {
  broken = false;
  for (const server of [first, second]) server.script(() => "Yes");
  tenant = `tenant-${++tenants}`;
  client = await clientWith(["tasks", "admin"]);
});

const run = (name: string, text = "go") => client.submit({ agent: name, text, wait: true });
const get = (query: string) =>
  fetch(`${fleet.url}/api/usage?${query}`, { headers: { authorization: `Bearer ${apiKey}` } });
/** Each item as its keys, tasks, calls and cost. */
const lines = async (by: string, filter = {}, reader = client) =>
  (await reader.usage({ by, ...filter })).items.map((item) =>
    [...by.split(",").map((key) => item[key as "model"]), item.tasks, item.modelCalls, item.costUsd]
      .map(String)
      .join(" "),
  );

test("each call counts once, under the agent that made it and the model that answered", async () => {
  const tasks = [await run("parent"), await run("front"), await run("graph")];
  first.script(() => ({ error: { status: 503 } }));
  second.script(() => ({ text: "Yes", tokens: { cached: 5 } }));
  tasks.push(await run("talker"));
  const sum = (field: "modelCalls" | "inputTokens" | "outputTokens" | "cachedTokens") => ({
    [field]: tasks.reduce((total, { usage }) => total + usage[field], 0),
  });

  const check = async () => {
    expect((await client.usage()).total).toEqual({
      tasks: 6,
      ...sum("modelCalls"),
      ...sum("inputTokens"),
      ...sum("outputTokens"),
      ...sum("cachedTokens"),
      costUsd: null,
      knownCostUsd: 0.454,
      unpricedCalls: 1,
    });
    expect(await lines("agent,model")).toEqual([
      "back openai:dear 1 2 0.2",
      "front openai:dear 1 1 0.1",
      "graph openai:cheap 1 1 0.018",
      "graph own 1 1 null",
      "parent openai:cheap 1 1 0.018",
      "plain null 1 0 0",
      "talker openai:cheap 1 1 0.018",
      "talker openai:dear 1 1 0.1",
    ]);
    expect(await lines("model")).toEqual([
      "openai:cheap 3 3 0.054",
      "openai:dear 2 4 0.4",
      "own 1 1 null",
      "null 1 0 0",
    ]);
    expect(await lines("agent", { agent: "graph" })).toEqual(["graph 1 2 null"]);
    expect(await lines("tenant", { model: "openai:dear" })).toEqual([`${tenant} 2 4 0.4`]);
    expect(await lines("tenant", { agent: "back" })).toEqual([`${tenant} 1 2 0.2`]);
  };
  await check();

  await client.erase(tasks[0]!.contextId);
  await sumUsageEntries(db);
  await deleteExpired(db, 0);
  expect((await client.list()).items).toEqual([]);
  expect(await fleet.query("select from taskfleet.usage_marks union all select from taskfleet.usage_moments")).toEqual(
    [],
  );
  await check();
});

test("failed and canceled tasks count, and a retry adds only what it does itself", async () => {
  broken = true;
  const failed = await run("front");
  broken = false;
  const retry = await ended(client, (await client.retry(failed.id)).id);
  expect([failed.state, failed.usage.modelCalls, retry.state]).toEqual(["failed", 2, "completed"]);
  await client.cancel((await run("back", "ask")).id);

  const calls = 2 + retry.usage.modelCalls;
  expect(await lines("agent,model")).toEqual([
    `back openai:dear 3 ${calls} ${calls / 10}`,
    "front openai:dear 1 1 0.1",
  ]);
  expect((await client.usage({ by: "model" })).items).toMatchObject([{ tasks: 3, modelCalls: calls + 1 }]);
});

test("a range is exact, before its entries are summed and after", async () => {
  const [, middle, last] = [await run("talker"), await run("parent"), await run("graph")];
  for (const _ of ["entries", "totals"]) {
    const between = await lines("agent", { since: middle.createdAt, until: last.createdAt });
    expect(between).toEqual(["parent 1 1 0.018", "plain 1 0 0", "talker 1 1 0.1"]);
    expect(await lines("model", { until: middle.createdAt })).toEqual(["openai:dear 1 1 0.1"]);
    await sumUsageEntries(db);
  }
});

test("days go by the fleet's time zone, and the default range is the last 30", async () => {
  const enter = (at: string) =>
    fleet.query(`insert into taskfleet.usage_entries values ($1, ${at}, 'plain', '', 1)`, [tenant]);
  // Midnight is at 18:15 in UTC.
  for (const at of ["'2020-03-01T18:14:59Z'", "'2020-03-01T18:15Z'", "'2020-03-02T18:14Z'"]) await enter(at);
  for (const days of [29, 30]) await enter(`now() - interval '${days * 24} hours'`);
  await sumUsageEntries(db);

  const days = ["2020-03-01 1 0 0", "2020-03-02 2 0 0"];
  expect(await lines("day", { since: "1000-01-01", until: "2020-12-31" })).toEqual(days);
  expect(await lines("day", { until: "2020-03-30" })).toEqual(days);
  expect(await lines("day", { until: "2020-03-31" })).toEqual(days.slice(1));
  expect(await lines("day", { since: "2020-03-02", until: "2020-03-02" })).toEqual(days.slice(1));
  expect(await client.usage()).toMatchObject({ total: { tasks: 1 }, until: null, timeZone: "Asia/Katmandu" });
  expect(await client.usage({ since: "2999-01-01" })).toMatchObject({ items: [], total: { tasks: 0, costUsd: 0 } });
});

test("an admin sees one tenant, and the scope deployment every tenant", async () => {
  await run("plain");
  await run("talker");
  const other = await clientWith(["tasks", "admin"], { tenant: "other" });
  await other.submit({ agent: "plain", text: "go", wait: true });
  expect(await lines("tenant", {}, other)).toEqual(["other 1 0 0"]);
  await expect(other.usage({ tenant })).rejects.toMatchObject({ status: 403 });
  expect(await lines("agent", {}, await clientWith(["admin"], { agents: ["plain"] }))).toEqual(["plain 1 0 0"]);

  const operator = await clientWith(["deployment"], { tenant: "default" });
  expect(await lines("tenant", {}, operator)).toEqual(expect.arrayContaining(["other 1 0 0", `${tenant} 2 1 0.1`]));
  expect(await lines("tenant", { tenant: "other" }, operator)).toEqual(["other 1 0 0"]);
});

test("keys are read as people type them, and a mistake is named", async () => {
  await run("talker");
  for (const query of ["by=model,+Agent,", "by=model&by=agent&by=model", "by=model%20agent"]) {
    const { items } = await (await get(query)).json();
    expect(Object.keys(items[0]).slice(0, 3)).toEqual(["model", "agent", "tasks"]);
  }
  const { items, total } = await client.usage({ by: [] });
  expect(items).toEqual([total]);

  const mistakes = {
    "by=week": 'no key "week"',
    "agnet=talker": "agnet",
    "since=soon": "Expected a day",
    "since=2030-01-02&until=2029-01-01": "is after",
    "model=a%00": "control characters",
  };
  for (const [query, words] of Object.entries(mistakes)) {
    const reply = await get(query);
    expect([reply.status, (await reply.json()).error.message]).toEqual([400, expect.stringContaining(words)]);
  }
  const many = "select $1, now(), 'agent-' || n, '', 1, 1 from generate_series(1, 10000) n";
  await fleet.query(`insert into taskfleet.usage_entries ${many}`, [tenant]);
  await expect(client.usage({ by: "agent" })).rejects.toThrow("may have 10000 items");
  expect((await (await fetch(`${fleet.url}/openapi.json`)).json()).paths).toHaveProperty("/api/usage");
});

test("the command prints a table with totals, or JSON", async () => {
  await run("graph");
  await run("plain");
  let printed = "";
  vi.stubEnv("TASKFLEET_URL", fleet.url).stubEnv("TASKFLEET_API_KEY", apiKey);
  vi.spyOn(process.stdout, "write").mockImplementation((text) => Boolean((printed += String(text))));
  vi.spyOn(console, "log").mockImplementation((text) => void (printed += text));
  vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => void vi.restoreAllMocks().unstubAllEnvs());
  const taskfleet = async (...args: string[]) => {
    const program = new Command();
    addUsageCommand(program);
    printed = "";
    await program.parseAsync(args, { from: "user" });
    return printed;
  };

  expect((await taskfleet("usage", "--by", "model,", "agent", "--since", "2h")).split("\n")).toEqual([
    "MODEL         AGENT  TASKS  CALLS  INPUT  OUTPUT  CACHED     COST",
    "openai:cheap  graph      1      1     11       7       0   $0.018",
    "own           graph      1      1     11       7       0  unknown",
    "(none)        plain      1      0      0       0       0    $0.00",
    "Total                    2      2     22      14       0  $0.018+",
    "",
  ]);
  expect(JSON.parse(await taskfleet("usage", "--json"))).toEqual(await client.usage());
});
