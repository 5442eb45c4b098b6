import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { ModelInput, Trace, type Span } from "../../sdk/client/traces.ts";
import { defineAgent, defineConfig, defineTool } from "../../sdk/index.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { ended, gate, guardedNote, note, notesConfig, pendingApprovals } from "../support/notes.ts";
import { scriptedTokens, type ScriptedModel } from "../support/scripted-model.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";
import { scratchFolder } from "../support/services.ts";

let fleet: TestFleet;
let model: ScriptedModel;
let traceDir: string;
const stuck = gate();
const held = gate();

const hang = defineTool({
  name: "hang",
  description: "Waits",
  kind: "read",
  input: z.object({}),
  output: z.object({}),
  run: async () => (await stuck.pass(), {}),
});

beforeAll(async () => {
  model = await startScriptedOpenAi();
  traceDir = join(await scratchFolder(), "traces");
  const scripted = { name: "openai:scripted", baseUrl: model.url };
  let threw = false;
  const agents = [
    defineAgent({ name: "clerk", description: "Notes", instructions: "Take notes.", tools: [note], model: scripted }),
    defineAgent({
      name: "careful",
      description: "Asks first",
      tools: [guardedNote],
      async run({ ask, call }) {
        await call(guardedNote, { text: (await ask("Which?")).text });
        return "Saved.";
      },
    }),
    defineAgent({
      name: "shaky",
      description: "Throws once",
      run() {
        if (threw) return "Fine.";
        threw = true;
        throw new Error("Not yet");
      },
    }),
    defineAgent({
      name: "stuck",
      description: "Waits for a tool",
      tools: [hang],
      run: async ({ call }) => (await call(hang, {}), "Done."),
    }),
    defineAgent({ name: "holder", description: "Waits", run: async () => (await held.pass(), "Done.") }),
    defineAgent({ name: "unserved", description: "Has no worker", run: () => "Never." }),
  ];
  const config = defineConfig({ ...notesConfig, agents });
  const served = agents.map(({ name }) => name).filter((name) => name !== "unserved");
  fleet = await startTestFleet(config, { agents: served, settings: { traceDir } });
});

afterAll(async () => {
  stuck.open();
  await Promise.all([fleet.stop(), model.stop()]);
});

const outline = ({ spans }: Trace): string[] => spans.map(({ kind, name }) => `${kind} ${name}`);
const ofKind = ({ spans }: Trace, kind: Span["kind"]): Span[] => spans.filter((span) => span.kind === kind);

describe("a trace", () => {
  test("has each model call and tool call, with what went in and came out, inside its run", async () => {
    model.script([{ calls: [{ name: "note", arguments: { text: "Milk" } }] }, { text: ["Sav", "ed."] }]);
    const task = await fleet.client.submit({ agent: "clerk", text: "Note milk", wait: true });
    const trace = await fleet.client.trace(task.id);

    const asked = "model openai:scripted";
    expect(outline(trace)).toEqual(["task clerk", "queue queue", "run clerk", asked, "tool note", asked]);
    expect(trace).toMatchObject({ traceId: task.traceId, tasks: [task] });
    const [, , run, first, tool, second] = trace.spans;
    expect(first).toMatchObject({
      tokens: scriptedTokens,
      output: { calls: [{ tool: "note", arguments: { text: "Milk" } }] },
    });
    expect(tool).toMatchObject({ input: { text: "Milk" }, output: { id: expect.any(Number) } });
    expect(second).toMatchObject({ output: { text: "Saved." }, firstTokenMs: expect.any(Number) });
    const prompt = ModelInput.parse(second?.input);
    expect(prompt.messages.map(({ role }) => role)).toEqual(["system", "user", "assistant", "tool"]);
    expect(prompt.tools).toContain("note");
    const calls = [first, tool, second];
    const times = [run?.startedAt, ...calls.flatMap((span) => [span?.startedAt, span?.endedAt]), run?.endedAt];
    expect(times.map(String)).toEqual(times.map(String).toSorted());
  });

  test("shows the waits for a person, and an edit", async () => {
    const { client } = fleet;
    const { id } = await client.submit({ agent: "careful", text: "Save one", wait: true });
    expect(ofKind(await client.trace(id), "question")).toMatchObject([{ input: { text: "Which?" }, endedAt: null }]);
    await client.answer(id, { text: "Tea", wait: true });
    const [approval] = await pendingApprovals(client, id);
    await client.approve(approval!.id, { arguments: { text: "Green tea" } });
    await ended(client, id);

    const trace = await client.trace(id);
    expect(ofKind(trace, "run").map(({ outcome }) => outcome)).toEqual(["paused", "paused", "completed"]);
    expect(ofKind(trace, "question")).toMatchObject([{ output: { text: "Tea" } }]);
    expect(ofKind(trace, "approval")).toMatchObject([{ name: "guarded_note", output: { state: "approved" } }]);
    expect(ofKind(trace, "tool")).toMatchObject([
      { cutOff: true },
      { review: { editedArguments: { text: "Green tea" } } },
    ]);
  });

  test("shows each attempt, and the backoff between them", async () => {
    const { id } = await fleet.client.submit({ agent: "shaky", text: "Go", wait: true });
    const trace = await fleet.client.trace(id);
    expect(outline(trace).slice(0, 4)).toEqual(["task shaky", "queue queue", "run shaky", "queue retry"]);
    expect(ofKind(trace, "run")).toMatchObject([
      { attempt: 1, outcome: "error", error: { message: "Not yet" } },
      { attempt: 2, outcome: "completed" },
    ]);
  });

  test("shows the call that a running task is stuck on, and that a cancel cut it off", async () => {
    const { client } = fleet;
    const { id } = await client.submit({ agent: "stuck", text: "Go" });
    const tools = async () => ofKind(await client.trace(id), "tool");
    await expect.poll(tools, { timeout: 10_000 }).toMatchObject([{ name: "hang", endedAt: null }]);
    await client.cancel(id);
    expect(await tools()).toMatchObject([{ cutOff: true, endedAt: expect.any(String) }]);
    expect(ofKind(await client.trace(id), "run")).toMatchObject([{ outcome: "canceled" }]);
  });

  test("tells a wait for the conversation's turn from a wait in the queue", async () => {
    const { client } = fleet;
    await client.submit({ agent: "holder", text: "First", contextId: "one" });
    await held.reached;
    const { id } = await client.submit({ agent: "holder", text: "Second", contextId: "one" });
    expect(ofKind(await client.trace(id), "queue")).toMatchObject([{ name: "context", endedAt: null }]);
    held.open();
    await client.wait(id);
    const trace = await client.trace(id);
    expect(outline(trace)).toEqual(["task holder", "queue context", "queue queue", "run holder"]);
    expect(trace.replay.history.map(({ text }) => text)).toEqual(["First", "Done."]);
  });

  test("is written to the trace folder when its task ends, and its spans go with the task", async () => {
    model.script(["Hello."]);
    const { id } = await fleet.client.submit({ agent: "clerk", text: "Hi", wait: true });
    const written = async () => Trace.parse(JSON.parse(await readFile(join(traceDir, `${id}.json`), "utf8"))).spans;
    await expect.poll(written).toEqual((await fleet.client.trace(id)).spans);

    await fleet.query("delete from taskfleet.tasks where id = $1", [id]);
    expect(await fleet.query("select from taskfleet.spans where task_id = $1", [id])).toEqual([]);
    await expect(fleet.client.trace(id)).rejects.toMatchObject({ status: 404 });
  });
});

describe("the metrics", () => {
  const figuresOf = async (agent: string, window?: "15m" | "7d") =>
    (await fleet.client.metrics({ window })).agents.find((figures) => figures.agent === agent);

  test("count what has ended, in every window, and leave a person's time out of the latency", async () => {
    const { client } = fleet;
    const before = (await fleet.query("select from taskfleet.tasks where agent = 'careful'")).length;
    const { id } = await client.submit({ agent: "careful", text: "Save one", wait: true });
    await fleet.query("update taskfleet.tasks set created_at = created_at - interval '1 day' where id = $1", [id]);
    await client.answer(id, { text: "Tea", wait: true });
    await client.approve((await pendingApprovals(client, id))[0]!.id);
    await client.cancel((await client.submit({ agent: "careful", text: "Another", wait: true })).id);

    const counts = { completed: before + 1, canceled: 1, failed: 0, workers: 1 };
    for (const window of ["15m", "7d"] as const) {
      await expect.poll(() => figuresOf("careful", window), { timeout: 5_000 }).toMatchObject(counts);
    }
    const { series, latencyMs, firstTokenMs } = (await figuresOf("careful"))!;
    expect(series).toHaveLength(60);
    expect(series.reduce((sum, { completed }) => sum + completed, 0)).toBe(counts.completed);
    expect(latencyMs?.p99).toBeLessThan(3_600_000);
    expect(firstTokenMs?.p99).toBeLessThan(3_600_000);
  });

  test("show the backlog of an agent that has no worker, as Prometheus does", async () => {
    const { id } = await fleet.client.submit({ agent: "unserved", text: "One" });
    await fleet.client.submit({ agent: "unserved", text: "Two" });
    await fleet.query("update taskfleet.tasks set due_at = due_at - interval '1 hour' where id = $1", [id]);

    const figures = await figuresOf("unserved");
    expect(figures).toMatchObject({ backlog: 2, workers: 0, running: 0, latencyMs: null });
    expect(figures?.oldestWaitMs).toBeGreaterThanOrEqual(3_600_000);
    expect(figures?.series.at(-1)?.backlog).toBe(2);
    const scraped = await (await fetch(`${fleet.url}/metrics`)).text();
    expect(scraped).toContain('taskfleet_backlog{agent="unserved"} 2\n');
    expect(scraped).toContain('taskfleet_workers{agent="unserved"} 0\n');
  });

  test("refuse a window that they do not keep", async () => {
    const reply = await fetch(`${fleet.url}/api/metrics?window=1y`);
    expect(reply.status).toBe(400);
    expect(await reply.text()).toContain("24h");
  });
});
