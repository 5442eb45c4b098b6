import { afterAll, describe, expect, test } from "vitest";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { startRoles } from "../../apps/launcher/roles.ts";
import { bundledConfig } from "../../bundled/index.ts";
import { createLog } from "../../shared/log.ts";
import { startBundledFleet } from "../bundled/bundled-fleet.ts";

const fleet = await startBundledFleet();
afterAll(() => fleet.stop());

async function post(path: string, body: object, url = fleet.url) {
  const response = await fetch(url + path, { method: "POST", body: JSON.stringify(body) });
  if (!response.headers.get("content-type").includes("event-stream")) {
    return { status: response.status, ...(await response.json()) };
  }
  const frames = (await response.text()).split("\n\n").filter((frame) => /^data:/m.test(frame));
  return frames.map((frame) => ({
    type: /^event: ?(.*)/m.exec(frame)[1],
    ...JSON.parse(/^data:(.*)/m.exec(frame)[1]),
  }));
}
const ask = (text: string, details = {}) => fleet.ask(text, { agent: "analyst", ...details });
const chartOf = (task) => task.artifacts.find(({ name }) => name === "chart")?.data.echarts;

test("a chart request streams its work, and ends with a chart whose numbers are the table's", async () => {
  const events = await post("/api/chat/stream", { message: "Chart sales by region" });
  const types = [...new Set(events.map(({ type }) => type))];
  expect(types.filter((type) => !["status", "artifact"].includes(type))).toEqual([
    "thought",
    "tool_start",
    "tool_end",
    "token",
    "done",
  ]);

  const totals = await fleet.query(
    "select region, sum(amount)::float8 from taskfleet_sample.sales group by 1 order by 1",
  );
  const { xAxis, series } = events.findLast(({ type }) => type === "artifact").artifact.data.echarts;
  expect(totals).toHaveLength(4);
  expect(xAxis.data).toEqual(totals.map(({ region }) => region));
  expect(series).toMatchObject([{ type: "bar", data: totals.map(({ sum }) => sum) }]);
  for (const { region, sum } of totals) expect(events.at(-1).text).toContain(`| ${region} | ${sum} |`);
  expect(events.at(-1).text).toContain("sample data");
});

test("/api/chat gives the plan, the calls and the critique, and each request of a thread starts afresh", async () => {
  const { thread_id } = await post("/api/chat", { message: "Plot tickets by priority as a pie" });
  expect(
    await post("/api/chat", { message: "Run this Python:\n```python\nprint(6 * 7)\n```", thread_id }),
  ).toMatchObject({
    thread_id,
    state: "completed",
    answer: "```\n42\n```",
    plan: [{ goal: "Run the code", after: [] }],
    tool_results: [{ name: "python_sandbox", ok: true, arguments: { code: "print(6 * 7)" } }],
    critique: { passed: true, missing: null, rounds: 1 },
    usage: { toolCalls: 1 },
  });
});

test.each([
  ["Search the knowledge base for the refund policy", /sample\/refund-policy\.md.*30 days.*BM25/s],
  ["在知识库中搜索差旅报销", /示例数据.*500元.*仅按关键词/s],
  ["按地区绘制销售额图表", /\| East \|.*示例数据.*图表已附上/s],
  ["Repair this JSON: {size: 'large', count: 12,}", /"size": "large",\n {2}"count": 12\n\}\n```$/],
  ["Run this SQL: SELECT name FROM customers WHERE id = 1 AND status = 'active';", /\| Alice Johnson \|/],
  [
    "Run this SQL: select '北京' as city, 1234.5 as n, 1e-9::float8 as tiny, date '2025-03-14' as day",
    /\| 2025-03-14 \|$/,
  ],
])("through the router: %s", async (text, answer) => {
  const task = await fleet.ask(text);
  expect(task).toMatchObject({ agent: "analyst", state: "completed", text: expect.stringMatching(answer) });
  expect(task.text).not.toMatch(/incomplete|不完整/);
});

test.each([
  ["Run this SQL: select * from nowhere", /"nowhere" does not exist.*incomplete\. Not done: Run the SQL/s],
  ["Chart sales by colour", /\| sales \|.*incomplete\. Not done: Total sales by colour; Draw/s],
  ["Chart sales by region for last March only", /did not understand(?!.*incomplete)/s],
])("says what it could not do: %s", async (text, answer) => {
  const task = await ask(text);
  expect(task).toMatchObject({ state: "completed", text: expect.stringMatching(answer) });
  expect(chartOf(task)).toBeUndefined();
});

test("asks for a missing value, and takes the answer by task_id", async () => {
  const { task_id, ...asking } = await post("/api/chat", { message: "Run this SQL" });
  expect(asking).toMatchObject({ state: "input-required", answer: "What is the SQL?", critique: null });
  expect((await post("/api/chat", { message: "select 40 + 2 as n", task_id })).answer).toContain("| 42 |");
});

test("a preference shapes the next context's answer, for that user alone", async () => {
  await post("/api/chat", { message: "I prefer pie charts", user_id: "ada" });
  const kindFor = async (userId) =>
    chartOf(await ask("Chart sales by product", { metadata: { userId } })).series[0].type;
  expect([await kindFor("ada"), await kindFor("grace")]).toEqual(["pie", "bar"]);
});

test("a file is written only once approved, and only its tenant sees it", async () => {
  const { thread_id, state } = await post("/api/chat", { message: "Write file notes/q1.md: Up by 12%" });
  expect(state).toBe("input-required");
  expect((await ask("Read file notes/q1.md")).text).toContain("has no file");
  await post("/api/hitl/approve", { thread_id, approved: true });
  expect((await ask("Read file notes/q1.md")).text).toContain("Up by 12%");

  await fleet.query("update taskfleet_sample.files set tenant = 'other'");
  expect((await ask("Read file notes/q1.md")).text).toContain("has no file");
  expect((await ask("List files")).text).toBe("Nothing was found.");
});

describe("a change by SQL", () => {
  const raise = (id: number, by = 1) => `UPDATE sales SET units = units + ${by} WHERE id = ${id}`;

  test("waits, and is approved, edited or rejected after every role has restarted", async () => {
    const first = await startBundledFleet();
    const units = async () =>
      (await first.query("select units from taskfleet_sample.sales where id <= 3 order by id")).map(
        ({ units }) => units,
      );
    const before = await units();
    for (const id of [1, 2, 3]) {
      const request = { message: `Run this SQL: ${raise(id)}`, thread_id: `t${id}` };
      const events = await post("/api/chat/stream", request, first.url);
      expect(JSON.stringify(events.find(({ type }) => type === "hitl_request"))).toContain(raise(id));
      expect(events.map(({ type }) => type)).not.toContain("done");
    }
    expect(await units()).toEqual(before);

    await first.stopRoles();
    const roles = { gateway: true, tools: true, worker: {} };
    const config = flattenConfig(bundledConfig);
    const second = await startRoles({ settings: first.settings, config, log: createLog("silent"), roles });
    try {
      const decide = (body) => post("/api/hitl/approve", body, second.gatewayUrl);
      expect(await decide({ thread_id: "t1", approved: true })).toMatchObject({
        state: "completed",
        answer: "UPDATE changed 1 row.",
        tool_results: [{ name: "sql_execute_dml", ok: true }],
      });
      const edited = await decide({ thread_id: "t2", approved: true, arguments: { sql: raise(2, 50) } });
      expect(edited.answer).toMatch(/approver changed.*units \+ 50.*changed 1 row\.$/s);
      expect(await decide({ thread_id: "t3", approved: false, comment: "Not now" })).toMatchObject({
        answer: expect.stringMatching(/nothing was changed.*Not now$/s),
        critique: { rounds: 2 },
      });
      expect(await units()).toEqual([before[0] + 1, before[1] + 50, before[2]]);
      expect(await decide({ thread_id: "t1", approved: true })).toMatchObject({ status: 404 });
    } finally {
      await second.stop();
      await first.stop();
    }
  });

  test("is not decided by a request that could mean something else", async () => {
    const thread_id = "two-changes";
    const { task_id } = await post("/api/chat", { message: `Run this SQL: ${raise(1)}`, thread_id });
    await post("/api/chat", { message: `Run this SQL: ${raise(2)}`, thread_id });
    const decide = (body) => post("/api/hitl/approve", { thread_id, approved: true, ...body });
    expect(await decide({})).toMatchObject({ status: 409, error: { code: "several_approvals" } });
    expect(await decide({ task_id, args: { sql: raise(3) } })).toMatchObject({ status: 400 });
    expect(await decide({ task_id, approved: "false" })).toMatchObject({ status: 400 });
    expect(await decide({ task_id, metadata: {} })).toMatchObject({ task_id, state: "completed" });
  });
});

test("a conversation that is confined to one customer gets no SQL", async () => {
  const task = await ask("Run this SQL: select email from customers", { metadata: { customerId: 1 } });
  expect(task.text).toMatch(/metadata\.customerId/);
  expect(task.text).not.toContain("@example.com");
});
