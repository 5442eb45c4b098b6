import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { Annotation, END, Send, START, StateGraph } from "@langchain/langgraph";
import { afterAll, afterEach, beforeAll, describe, expect, it, onTestFinished, vi } from "vitest";
import { z } from "zod";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { startRoles } from "../../apps/launcher/roles.ts";
import { testClock } from "../../apps/launcher/test-clock.ts";
import {
  defineAgent,
  defineMcpServer,
  defineTool,
  ToolError,
  type Agent,
  type Config,
  type FunctionAgent,
  type Tool,
  type ToolContext,
} from "../../sdk/index.ts";
import { openBackend, type Backend } from "../../shared/backend.ts";
import { createLog } from "../../shared/log.ts";
import { readRest, submitTask } from "../../shared/tasks/index.ts";
import { checkTasks } from "../../workers/agent/replay/check-tasks.ts";
import { replay } from "../../workers/agent/replay/replay.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { ended, eventsOf, gate, pendingApprovals } from "../support/notes.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";
import { testSettings } from "../support/services.ts";

const HOUR = 60 * 60_000;
const log = createLog(process.env.TEST_LOG ?? "silent");

/** What the tools have done in the current test. */
let seen = { starts: [] as { label: string; at: number }[], running: 0, most: 0 };
const behaviours = new Map<string, (context: ToolContext) => Promise<unknown>>();
const labels = () => seen.starts.map(({ label }) => label);

function limited(name: string, options: Partial<Tool>) {
  return defineTool({
    name,
    description: name,
    kind: "external",
    input: z.object({ label: z.string(), ms: z.number().default(0) }),
    output: z.object({ label: z.string() }),
    async run({ label, ms }, context) {
      const own = seen;
      own.starts.push({ label, at: performance.now() });
      own.most = Math.max(own.most, ++own.running);
      try {
        await (behaviours.get(label)?.(context) ?? sleep(ms));
      } finally {
        own.running--;
      }
      return { label };
    },
    ...options,
  });
}

const one = limited("one", { concurrency: 1 });
const five = limited("five", { concurrency: 5 });
const oneRead = limited("one_read", { kind: "read", concurrency: 1 });
const oneWrite = limited("one_write", { kind: "write", concurrency: 1 });
const hasty = limited("hasty", { kind: "read", concurrency: 1, timeoutMs: 100 });
const guarded = limited("guarded", { concurrency: 1, approval: { when: ({ label }) => label === "ask" } });
const brisk = limited("brisk", { rateLimit: { max: 10, perMs: 200 } });
const hourly = limited("hourly", { rateLimit: { max: 2, perMs: HOUR } });
const daily = limited("daily", { rateLimit: { max: 1, perMs: 24 * HOUR } });
const free = limited("free", {});
const tools = [one, five, oneRead, oneWrite, hasty, guarded, brisk, hourly, daily, free];

const scripts = new Map<string, FunctionAgent["run"]>();
const scripted = defineAgent({
  name: "scripted",
  description: "Runs a test's code",
  tools,
  delegates: ["scripted"],
  run: (ctx) => scripts.get(ctx.text)!(ctx),
});
const impatient = defineAgent({ ...scripted, name: "impatient", attempts: 1 });

const Labels = Annotation.Root({ done: Annotation<string[]>({ reducer: (a, b) => [...a, ...b], default: () => [] }) });
const graph = defineAgent({
  name: "graph",
  description: "Calls the tool from three nodes at once, and then from one that does not await it",
  tools,
  input: () => ({}),
  output: ({ done }) => done.join(),
  graph: ({ context }) =>
    new StateGraph(Labels)
      .addNode("call", async ({ done: [label] }) => ({ done: [(await context().call(one, { label: label! })).label] }))
      .addNode("careless", () => (void context().call(oneWrite, { label: "unawaited" }), {}))
      .addConditionalEdges(START, () => ["a", "b", "c"].map((label) => new Send("call", { done: [label] })))
      .addEdge("call", "careless")
      .addEdge("careless", END)
      .compile(),
});

let fleet: TestFleet;
let backend: Backend;
let model: Awaited<ReturnType<typeof startScriptedOpenAi>>;
let second: { stop(): Promise<void> };

/** A tool service and a worker that calls it. */
function startPair({ services }: TestFleet, config: Config) {
  const roles = { tools: true, worker: {} };
  return startRoles({ settings: testSettings(services), config: flattenConfig(config), log, roles });
}

beforeAll(async () => {
  const calls = ["a", "b", "c"].map((label) => ({ name: "one", arguments: { label } }));
  model = await startScriptedOpenAi(({ body }) => (body.messages.at(-1)?.role === "tool" ? "Sent" : { calls }));
  const instructed = defineAgent({
    name: "instructed",
    description: "Calls what its model asks for",
    tools,
    instructions: "Send",
    model: { name: "openai:scripted", baseUrl: model.url, apiKey: "none" },
  });
  const config = { agents: [scripted, impatient, graph, instructed] };
  fleet = await startTestFleet(config);
  second = await startPair(fleet, config);
  backend = await openBackend(fleet.settings, log, { outageTimeoutMs: 0 });
});
afterEach(async () => {
  // No test may leave a place taken.
  await vi.waitUntil(async () => (await fleet.query("select from taskfleet.tool_places")).length === 0, 20_000);
  seen = { starts: [], running: 0, most: 0 };
  behaviours.clear();
});
afterAll(async () => {
  await Promise.all([second.stop(), backend.close(), model.stop()]);
  await fleet.stop();
});

function script(code: FunctionAgent["run"]): string {
  const text = randomUUID();
  scripts.set(text, code);
  return text;
}
const calling = (tool: Tool, label: string, ms = 0) =>
  script(async (ctx) => String((await ctx.call(tool, { label, ms })).label));
const submit = (text: string, agent = "scripted") => fleet.client.submit({ agent, text });
const outcome = ({ id }: { id: string }) => ended(fleet.client, id);
const runsOf = async (...tasks: { id: string }[]): Promise<number> => {
  const sql = "select sum(last_lease)::int as runs from taskfleet.tasks where root_id = any($1)";
  return (await fleet.query(sql, [tasks.map(({ id }) => id)]))[0].runs;
};

async function inLine<Task extends { id: string }>(submitted: Promise<Task>): Promise<Task> {
  const task = await submitted;
  const waiting = () => fleet.query("select waiting from taskfleet.tasks where id = $1", [task.id]);
  await expect.poll(waiting).toEqual([{ waiting: "limit" }]);
  return task;
}

/** A task whose call holds a place until it is opened. */
async function occupy(tool: Tool, label = "holder") {
  const held = gate();
  behaviours.set(label, held.pass);
  const task = await submit(calling(tool, label));
  await held.reached;
  // So that it is known for a long call, and nobody is called from the line in the hope that it is about to end.
  await fleet.query("update taskfleet.tool_places set taken_at = taken_at - interval '1 minute'");
  return { task, open: held.open };
}

async function callDirectly(name: string, label: string, toolsUrl = fleet.toolsUrl) {
  const body = JSON.stringify({ name, arguments: { label } });
  const response = await fetch(new URL("/tools/call", toolsUrl), { method: "POST", body });
  return { status: response.status, retryAfter: response.headers.get("retry-after"), ...(await response.json()) };
}

describe("concurrency", () => {
  it.for([one, oneRead, oneWrite])("has a call to a $kind tool wait as a row, in order of arrival", async (tool) => {
    const holder = await occupy(tool);
    const tasks = [];
    for (const label of "abcdef") tasks.push(await inLine(submit(calling(tool, label))));
    expect(await fleet.client.get(tasks[0]!.id)).toMatchObject({
      state: "working",
      waiting: { reason: "limit", name: tool.name },
    });
    expect(await fleet.query("select task_id from taskfleet.leases")).toEqual([{ task_id: holder.task.id }]);

    holder.open();
    for (const task of tasks) expect(await outcome(task)).toMatchObject({ state: "completed", attempts: 1 });
    expect(labels()).toEqual(["holder", "a", "b", "c", "d", "e", "f"]);
    expect(seen.most).toBe(1);
    const types = (await eventsOf(fleet.client, tasks[0]!.id)).map(({ type }) => type);
    expect(types.filter((type) => type.startsWith("tool_"))).toEqual(["tool_start", "tool_end"]);
  });

  it("takes tenants in turn", async () => {
    const holder = await occupy(one);
    for (const label of ["x1", "x2", "x3", "y1", "y2", "y3"]) {
      const submission = { tenant: label[0]!, agent: "scripted", input: { text: calling(one, label) }, metadata: {} };
      await inLine(submitTask(backend.store, submission).then(({ task }) => task));
    }
    holder.open();
    await expect.poll(labels).toEqual(["holder", "x1", "y1", "x2", "y2", "x3", "y3"]);
  });

  it("serves a tree's children with about one more run each, over two tool services", async () => {
    const children = Array.from({ length: 100 }, (_, n) => calling(five, `${n}`, 20));
    const holders = await Promise.all(["v", "w", "x", "y", "z"].map((label) => occupy(five, label)));
    const parent = await submit(
      script(async (ctx) => {
        await ctx.step("all", () => Promise.all(children.map((text) => ctx.delegate("scripted", text, { key: text }))));
        return "done";
      }),
    );
    await expect.poll(() => fleet.query("select from taskfleet.tasks where waiting = 'limit'")).toHaveLength(100);
    for (const { open } of holders) open();
    expect((await outcome(parent)).state).toBe("completed");
    expect(new Set(labels()).size).toBe(105);
    expect(seen).toMatchObject({ starts: { length: 105 }, most: 5 });
    const [{ runs }] = await fleet.query("select sum(last_lease) as runs from taskfleet.tasks where parent_id = $1", [
      parent.id,
    ]);
    expect(Number(runs)).toBeLessThan(220);
  });

  it("makes one task's many parallel calls in a few runs, beside another's", async () => {
    const many = (name: string) =>
      script(async (ctx) => {
        const keys = Array.from({ length: 250 }, (_, n) => `${name}${n}`);
        return `${(await Promise.all(keys.map((key) => ctx.call(five, { label: key, ms: 2 }, { key })))).length}`;
      });
    const tasks = await Promise.all([submit(many("a")), submit(many("b"))]);
    for (const task of tasks) expect((await outcome(task)).text).toBe("250");
    expect(seen.starts).toHaveLength(500);
    expect(seen.most).toBeLessThanOrEqual(5);
    expect(await runsOf(...tasks)).toBeLessThan(50);
    const events = await eventsOf(fleet.client, tasks[0].id);
    expect(events.filter(({ type }) => type === "tool_start")).toHaveLength(250);
  });

  it("holds back the calls of an instructed agent, and asks its model no more often", async () => {
    const holder = await occupy(one);
    const task = await inLine(submit("Go", "instructed"));
    holder.open();
    expect((await outcome(task)).text).toBe("Sent");
    expect(labels()).toEqual(["holder", "a", "b", "c"]);
    expect(model.requests).toHaveLength(2);
  });

  it("holds back the calls of a graph, and loses none that a node did not await", async () => {
    const holders = [await occupy(one), await occupy(oneWrite, "writer")];
    const task = await inLine(submit("Go", "graph"));
    holders[0]!.open();
    const waiting = async () => (await fleet.client.get(task.id)).waiting?.name;
    await expect.poll(waiting).toBe("one_write");
    holders[1]!.open();
    expect((await outcome(task)).text).toBe("a,b,c");
    expect(labels().toSorted()).toEqual(["a", "b", "c", "holder", "unawaited", "writer"]);
  });

  it("loses no call that a function did not await", async () => {
    const holder = await occupy(one);
    const task = await inLine(submit(script((ctx) => (void ctx.call(one, { label: "unawaited" }), "done"))));
    holder.open();
    expect((await outcome(task)).text).toBe("done");
    expect(labels()).toEqual(["holder", "unawaited"]);
  });

  it("keeps no place for a task that is canceled, or no longer makes its call", async () => {
    const holder = await occupy(one);
    const canceled = await inLine(submit(calling(one, "canceled")));
    const text = calling(one, "dropped");
    const changed = await inLine(submit(text));
    const last = await inLine(submit(calling(one, "last")));
    await fleet.client.cancel(canceled.id);
    scripts.set(text, () => "Nothing to send");
    holder.open();
    expect((await outcome(changed)).text).toBe("Nothing to send");
    await outcome(last);
    expect(labels()).toEqual(["holder", "last"]);
  });

  it("passes over a task that does not come back for its place", async () => {
    const holder = await occupy(one);
    const stuck = gate();
    let runs = 0;
    const slow = await inLine(
      submit(
        script(async (ctx) => (runs++ > 0 && (await stuck.pass()), (await ctx.call(one, { label: "slow" })).label)),
      ),
    );
    const next = await inLine(submit(calling(one, "next")));
    holder.open();
    await outcome(next);
    stuck.open();
    await outcome(slow);
    expect(labels()).toEqual(["holder", "next", "slow"]);
  });

  it("frees the place of a call that fails, or is to be retried", async () => {
    const held = gate();
    behaviours.set("retried", () =>
      held.pass().then(() => Promise.reject(new ToolError("Busy", { retry: { afterMs: 60_000 } }))),
    );
    behaviours.set("failed", () => Promise.reject(new ToolError("No")));
    behaviours.set("unknown", () => Promise.reject(new Error("Lost")));
    const retried = await submit(calling(one, "retried"));
    await held.reached;
    const tasks = [];
    for (const label of ["failed", "unknown", "last"]) tasks.push(await inLine(submit(calling(one, label))));
    held.open();
    expect((await outcome(tasks[2]!)).state).toBe("completed");
    expect((await fleet.client.get(retried.id)).waiting?.reason).toBe("retry");
    await Promise.all([retried, tasks[1]!].map(({ id }) => fleet.client.cancel(id)));
    await outcome(tasks[0]!);
  });

  it.for(["times out", "is canceled"])("keeps the place of a call that %s until its code ends", async (how) => {
    const tool = how === "times out" ? hasty : oneRead;
    const held = gate();
    const aborted = gate();
    behaviours.set("deaf", ({ signal }) => (signal.addEventListener("abort", aborted.open), held.pass()));
    const deaf = await submit(calling(tool, "deaf"), "impatient");
    await held.reached;
    if (how === "is canceled") await fleet.client.cancel(deaf.id);
    await Promise.all([aborted.pass(), outcome(deaf)]);
    const next = await inLine(submit(calling(tool, "next")));
    held.open();
    await outcome(next);
    expect(seen.most).toBe(1);
  });

  it("frees the place of code that has timed out on a promise which nothing can settle", async () => {
    behaviours.set("hung", () => new Promise(() => {}));
    await outcome(await submit(calling(hasty, "hung"), "impatient"));
    const next = await submit(calling(hasty, "next"));
    setFlagsFromString("--expose-gc");
    const collect = runInNewContext("gc");
    await expect.poll(() => (collect(), labels()), { interval: 500, timeout: 20_000 }).toContain("next");
    await outcome(next);
  });

  it("needs no place to ask for approval, or to give a stored outcome", async () => {
    const holder = await occupy(guarded);
    const task = await fleet.client.submit({ text: calling(guarded, "ask"), wait: true });
    const [approval] = await pendingApprovals(fleet.client, task.id);
    await fleet.client.approve(approval!.id);
    await inLine(Promise.resolve(task));
    holder.open();
    await outcome(task);

    const headers = { "Idempotency-Key": "once" };
    const body = JSON.stringify({ name: "guarded", arguments: { label: "direct" } });
    const keyed = () => fetch(new URL("/tools/call", fleet.toolsUrl), { method: "POST", body, headers });
    expect((await keyed()).status).toBe(200);
    const again = await occupy(guarded, "again");
    expect((await keyed()).status).toBe(200);
    again.open();
    expect(labels()).toEqual(["holder", "ask", "direct", "again"]);
  });

  it("holds direct calls to the same limit", async () => {
    const replies = await Promise.all(["a", "b", "c", "d"].map((label) => callDirectly("one", label)));
    expect(replies.map(({ status }) => status)).toEqual([200, 200, 200, 200]);
    expect(seen.most).toBe(1);
  });

  it("is not at rest while a tree waits for a place", async () => {
    const holder = await occupy(one);
    const task = await inLine(submit(calling(one, "next")));
    expect(await readRest(backend.db, task.id)).toBeNull();
    holder.open();
    await testClock(backend).untilSettled(task.id);
    expect((await fleet.client.get(task.id)).state).toBe("completed");
  });

  it("checks, traces and replays a task that has waited", async () => {
    const holder = await occupy(one);
    const text = script(async (ctx) => {
      await ctx.call(free, { label: "first" });
      return (
        (await Promise.all(["a", "a", "b"].map((label, n) => ctx.call(one, { label }, { key: `${n}` })))).length +
        " sent"
      );
    });
    const task = await inLine(submit(text));
    const check = async (agent: Agent) => {
      const report = await checkTasks([agent], { db: backend.db, settings: fleet.settings, log, build: "next" });
      return [...report.incompatible, ...report.undecided].filter(({ taskId }) => taskId === task.id);
    };
    expect(await check(scripted)).toEqual([]);
    expect(await check({ ...scripted, run: () => "Skips the first call" })).toHaveLength(1);

    holder.open();
    await outcome(task);
    const trace = await fleet.client.trace(task.id);
    expect(trace.spans.filter(({ name }) => name === "limit")).toMatchObject([
      { kind: "queue", input: { tool: "one" }, endedAt: expect.any(String) },
    ]);
    expect(await replay(trace, [scripted], { settings: fleet.settings, log })).toMatchObject({ differences: [] });
    expect(labels()).toEqual(["holder", "first", "a", "a", "b"]);
  });
});

describe("rateLimit", () => {
  it("lets no window see more than its most", async () => {
    const tasks = await Promise.all(Array.from({ length: 40 }, (_, n) => submit(calling(brisk, `${n}`))));
    const keys = Array.from({ length: 30 }, (_, n) => `many${n}`);
    const many = script(
      async (ctx) => (await Promise.all(keys.map((key) => ctx.call(brisk, { label: key }, { key }))), ""),
    );
    await Promise.all([...tasks, await submit(many)].map(outcome));
    const times = seen.starts.map(({ at }) => at);
    expect(times).toHaveLength(70);
    expect(Math.min(...times.slice(10).map((at, n) => at - times[n]!))).toBeGreaterThanOrEqual(200);
    await expect.poll(() => fleet.query("select from taskfleet.tool_starts where tool = 'brisk'")).toEqual([]);
  });

  it("is moved on by the test clock", async () => {
    const clock = testClock(backend);
    for (const label of "abcde") await clock.untilSettled((await submit(calling(hourly, label))).id);
    expect(labels()).toEqual(["a", "b"]);
    await clock.skip(HOUR - 60_000);
    expect(labels()).toEqual(["a", "b"]);
    await clock.skip(HOUR + 120_000);
    expect(labels().toSorted()).toEqual(["a", "b", "c", "d", "e"]);
  });

  it("tells a direct caller when to come back", async () => {
    expect((await callDirectly("daily", "first")).status).toBe(200);
    const refused = await callDirectly("daily", "second");
    expect(refused).toMatchObject({ status: 503, error: { code: "tool_busy" } });
    expect(refused.error.message).toContain("daily is at its limit on calls, which is 1 in 86400000 ms");
    expect(Number(refused.retryAfter)).toBeGreaterThan(86_000);
  });
});

describe("the config", () => {
  it("lets the line move once a deploy has raised or lifted a limit", async () => {
    const configWith = (rateLimit: Tool["rateLimit"]) => {
      const tool = { ...daily, rateLimit };
      const run = async (ctx) => (await ctx.call(tool, { label: ctx.text })).label;
      return { agents: [defineAgent({ name: "sender", description: "Sends", tools: [tool], run })] };
    };
    const old = await startTestFleet(configWith(daily.rateLimit));
    onTestFinished(old.stop);
    for (const label of "abcd") await old.client.submit(label);
    const waiting = () => old.query("select from taskfleet.tasks where waiting = 'limit'");
    await expect.poll(waiting).toHaveLength(3);
    await old.stopRoles();

    for (const rateLimit of [{ max: 2, perMs: HOUR }, undefined]) {
      const deployed = await startPair(old, configWith(rateLimit));
      const completed = () => old.query("select from taskfleet.tasks where state = 'completed'");
      await expect
        .poll(completed)
        .toHaveLength(rateLimit ? 2 : 4)
        .finally(() => deployed.stop());
      expect(labels()).toHaveLength(rateLimit ? 2 : 4);
    }
  });

  it("limits a mounted tool", async () => {
    const server = defineMcpServer({ name: "other", url: fleet.toolsUrl });
    const mounting = await startTestFleet({ tools: [server.tool("free", { concurrency: 1 })] });
    onTestFinished(mounting.stop);
    for (const label of "abc") behaviours.set(label, () => sleep(30));
    await Promise.all(["a", "b", "c"].map((label) => callDirectly("free", label, mounting.toolsUrl)));
    expect(seen).toMatchObject({ starts: { length: 3 }, most: 1 });
  });

  it("stores nothing for a tool with no limit", async () => {
    await outcome(await submit(calling(free, "a")));
    expect(await fleet.query("select from taskfleet.tool_limits where tool = 'free'")).toEqual([]);
  });

  it.for<[object, RegExp]>([
    [{ concurrency: 0 }, /concurrency.*a whole number above 0/],
    [{ concurrency: "5" }, /concurrency.*a whole number above 0/],
    [{ rateLimit: 5 }, /rateLimit.*\{ max, perMs \}/],
    [{ rateLimit: { max: 5 } }, /perMs.*a whole number above 0/],
    [{ rateLimit: { max: 5, perMs: 1e15 } }, /perMs.*at most a year/],
  ])("refuses %j", ([options, message]) => {
    expect(() => flattenConfig({ tools: [{ ...free, ...options }] })).toThrow(message);
  });
});
