import pg from "pg";
import { afterAll, expect, test, vi } from "vitest";
import { numbersIn, unsupportedFigures } from "../../bundled/analyst/figures.ts";
import { analystConfig } from "../../bundled/analyst/index.ts";
import { call, inTurn, startBundledFleet } from "../bundled/bundled-fleet.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";

const model = await startScriptedOpenAi();
const fleet = await startBundledFleet({ model, config: analystConfig });
afterAll(() => Promise.all([fleet.stop(), model.stop()]));

const plan = (...goals) => call("plan", { subtasks: goals.map((goal) => (goal.goal ? goal : { goal })) });
const query = (sql: string) => call("sql_query_tool", { sql });
const passes = call("verdict", { complete: true });
const artifact = (task, name) => task.artifacts.find((each) => each.name === name)?.data;
const plannerPrompts = () => model.requests.filter(({ tools }) => tools.includes("plan")).map(({ user }) => user);

test("independent calls overlap, and a dependent one starts after them with their results", async () => {
  // Each waits, inside Postgres, until the test has seen both waiting.
  const gate = new pg.Client(fleet.settings.databaseUrl);
  await gate.connect();
  await gate.query("select pg_advisory_lock(7)");
  model.script(({ tools, user }) => {
    if (tools.includes("plan")) return plan("first", "second", { goal: "add", after: [1, 2] });
    if (tools.includes("verdict")) return passes;
    if (user.endsWith("first")) return query("select 110 + 1, pg_advisory_xact_lock_shared(7)");
    if (user.endsWith("second")) return query("select 220 + 2, pg_advisory_xact_lock_shared(7)");
    const found = Array.from(user.matchAll(/"rows":\[\[(\d+)/g), ([, value]) => value);
    return user.endsWith("add") ? query(`select ${found.join(" + ")}`) : "Together, 333.";
  });
  const { id } = await fleet.client.submit("Add two things");
  const waiting = () => fleet.query("select from pg_locks where locktype = 'advisory' and objid = 7 and not granted");
  await expect.poll(waiting).toHaveLength(2);
  await gate.end();

  expect(await fleet.client.wait(id)).toMatchObject({ text: "Together, 333." });
  const steps = (await fleet.events({ id })).map(({ type }) => type).filter((type) => type.startsWith("tool_"));
  expect(steps).toEqual(["tool_start", "tool_start", "tool_end", "tool_end", "tool_start", "tool_end"]);
});

test("the critic sends back an answer whose figure no tool returned", async () => {
  model.script([
    plan("Count"),
    query("select count(*) from sales"),
    "There are 4,500 sales.",
    plan(),
    "There are 72 sales.",
    passes,
  ]);
  const task = await fleet.ask("How many sales are there?");
  expect(task.text).toBe("There are 72 sales.");
  expect(artifact(task, "critique")).toEqual({ passed: true, missing: null, rounds: 2 });
  expect(plannerPrompts()[1]).toContain("No tool returned these figures: 4,500");
  const tokens = (await fleet.events(task)).filter(({ type }) => type === "token").map(({ data }) => data);
  expect(tokens.at(-1)).toMatchObject({ offset: 0, text: "There are 72 sales." });
});

test("when its rounds run out, the answer says what is missing, and a chart of invented values is withheld", async () => {
  const chart = call("chart_generator", {
    type: "bar",
    title: "T",
    labels: ["a"],
    series: [{ name: "s", values: [987] }],
  });
  model.script([plan("Draw"), chart, "See the chart.", plan(), "See the chart.", plan(), "It shows 987."]);
  const task = await fleet.ask("Draw something");
  expect(task.text).toBe("It shows 987.\n\nThis answer is incomplete. No tool returned these figures: 987");
  expect(artifact(task, "critique")).toMatchObject({ passed: false, rounds: 3 });
  expect(artifact(task, "chart")).toBeUndefined();
});

test("a call that times out is a result for the critic, and what depends on it is not run", async () => {
  vi.stubEnv("TASKFLEET_ANALYST_TIMEOUT_MS", "100");
  const gaveUp = call("verdict", { complete: false, missing: "The total is unknown.", retry: false });
  model.script([plan("Total", { goal: "Draw", after: [1] }), query("select pg_sleep(60)"), "It timed out.", gaveUp]);
  const task = await fleet.ask("Chart the total").finally(() => vi.unstubAllEnvs());
  expect(task).toMatchObject({
    state: "completed",
    text: expect.stringMatching(/incomplete\. The total is unknown\.$/),
  });
  expect(model.requests.at(-1).user).toMatch(/"code":"timeout".*Not run, because a subtask before it failed: Draw/);
});

test("a made-up tool and bad arguments are results too", async () => {
  const calls = [
    { name: "shell" },
    { name: "python_sandbox", arguments: {} },
    { name: "sql_query_tool", arguments: "?!" },
  ];
  model.script([plan("Try"), { calls }, "Nothing worked.", passes]);
  expect(await fleet.ask("Try things")).toMatchObject({ state: "completed" });
  for (const fault of ["no tool named shell", "Invalid arguments for python_sandbox", "sql_query_tool were not JSON"]) {
    expect(model.requests.at(-1).user).toContain(fault);
  }
});

test("a rejection goes back to the planner with its comment, and no decided change is asked for twice", async () => {
  const [all, one] = ["delete from sales", "delete from sales where id = 1"].map((sql) =>
    call("sql_execute_dml", { sql }),
  );
  const again = call("verdict", { complete: false, missing: "Say more." });
  const both = { calls: [...all.calls, ...one.calls] };
  model.script(
    inTurn(plan("Delete"), all, plan("Delete one"), one, "Done.", again, plan("Again"), both, "Deleted one.", passes),
  );
  const { id } = await fleet.ask("Delete the test sale");
  const pending = async () => (await fleet.client.approvals({ taskId: id, state: "pending" })).items[0].id;

  await fleet.client.reject(await pending(), { comment: "Only the first row" });
  await fleet.client.wait(id);
  expect(plannerPrompts()[1]).toContain("Only the first row");
  await fleet.client.approve(await pending());
  expect(await fleet.client.wait(id)).toMatchObject({ state: "completed", text: "Deleted one." });
  expect(await fleet.query("select count(*)::int from taskfleet_sample.sales")).toEqual([{ count: 71 }]);
});

test("a large result reaches the model shortened, and a stored preference reaches it whole", async () => {
  const metadata = { userId: "ada" };
  model.script([plan("Keep"), call("remember", { key: "currency", value: "euros" }), "Noted.", passes]);
  await fleet.ask("Always use euros", { metadata });
  model.script([plan("Read"), query("select repeat('x', 2000) from generate_series(1, 200)"), "Many.", passes]);
  await fleet.ask("Read it all", { metadata });
  const { user, system } = model.requests.at(-2);
  expect(user).toContain('"shortened":true');
  expect(user.length).toBeLessThan(13_000);
  expect(system).toContain("euros");
});

test.each([
  ["Sales were $1,234,567.89, or about 1.2 million (123.5万).", []],
  ["They grew 12.5%, or 13% rounded, on 2025-03-14.", []],
  ["1. First\n12. The top 3 in Q4 and FY26", []],
  ["Sales were 1,234,568.9 and 1.3 million.", ["1,234,568.9", "1.3 million"]],
  ["增长了１５％，共99单", ["15%", "99"]],
  ["It rose 7%.", ["7%"]],
])("figures that no result gives, in: %s", (text, expected) => {
  const known = numbersIn({ rows: [[1234567.89, 0.125, "2025-03-14"]] });
  expect(unsupportedFigures(text, known)).toEqual(expected);
});
