import { tool } from "@langchain/core/tools";
import { Annotation, interrupt, START, StateGraph } from "@langchain/langgraph";
import { ChatOpenAI } from "@langchain/openai";
import { afterAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { bundledConfig } from "../../bundled/index.ts";
import type { Trace } from "../../sdk/client/index.ts";
import { defineAgent, TaskError, type Agent } from "../../sdk/index.ts";
import { createLog } from "../../shared/log.ts";
import { replay } from "../../workers/agent/replay/replay.ts";
import { inDays, startBundledFleet } from "../bundled/bundled-fleet.ts";
import { ended, guardedNote, note, notesConfig, notesOf, pendingApprovals } from "../support/notes.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";

const model = await startScriptedOpenAi();
const scripted = { name: "openai:scripted", baseUrl: model.url };
const about = { description: "For a test", routable: false };
let ranLocally = 0;

const clerk = defineAgent({ ...about, name: "clerk", instructions: "Take notes.", tools: [note], model: scripted });
const diarist = defineAgent({
  ...about,
  name: "diarist",
  tools: [note, guardedNote],
  model: scripted,
  async run(ctx) {
    const stamp = await ctx.step("stamp", () => Math.random());
    const { text: opening } = await ctx.model.invoke("Open the entry");
    const { text } = await ctx.ask("What happened?");
    const { id } = await ctx.call(guardedNote, { text: `${stamp} ${text}` });
    ctx.artifact({ name: "entry", data: { id } });
    return `${opening} ${id}`;
  },
});
const Titled = Annotation.Root({ title: Annotation<string> });
const graphOf = (name: string, node: () => Promise<string> | string) =>
  defineAgent({
    ...about,
    name,
    graph: () =>
      new StateGraph(Titled)
        .addNode("only", async () => ({ title: await node() }))
        .addEdge(START, "only")
        .compile(),
    input: () => ({ title: "" }),
    output: ({ title }) => title,
  });
const localTool = tool(() => String(++ranLocally), { name: "count", schema: z.object({}) });
const ownModel = new ChatOpenAI({ model: "own", apiKey: "none", configuration: { baseURL: model.url } });
const refuser = defineAgent({
  ...about,
  name: "refuser",
  run() {
    throw new TaskError("No stock", { code: "no_stock" });
  },
});

const own = [
  clerk,
  diarist,
  refuser,
  graphOf("titler", () => interrupt<string, string>("Title?")),
  graphOf("local_tool", () => localTool.invoke({})),
  graphOf("own_model", async () => (await ownModel.invoke("Hi")).text),
];
const config = {
  ...bundledConfig,
  agents: [...(bundledConfig.agents ?? []), ...own],
  migrations: { ...bundledConfig.migrations, ...notesConfig.migrations },
};
const fleet = await startBundledFleet({ config });
afterAll(() => Promise.all([fleet.stop(), model.stop()]));

const { client, ask, answer } = fleet;
const { agents } = flattenConfig(config);
const replayed = (trace: Trace, ...changed: Agent[]) =>
  replay(trace, [...agents.filter(({ name }) => !changed.some((agent) => agent.name === name)), ...changed], {
    settings: fleet.settings,
    log: createLog("silent"),
  });
const MATCH = { matches: true, differences: [], notes: [] };

describe("a trip", () => {
  const book = async (agent: string) =>
    client.trace((await answer(await ask("帮我预订从北京到上海的航班，并预订如家酒店", { agent }), inDays(3))).id);
  const named = ({ spans }: Trace, kind: string) => spans.filter((span) => span.kind === kind).map(({ name }) => name);

  test("is two child tasks in the supervisor's trace", async () => {
    const trace = await book("travel");
    const children = trace.spans.filter(({ kind, parentId }) => kind === "task" && parentId === trace.taskId);
    expect(children.map(({ name }) => name).toSorted()).toEqual(["flights", "hotels"]);
    expect(named(trace, "handoff")).toEqual([]);
    expect(await replayed(trace)).toMatchObject({ ...MATCH, tasks: 3 });

    const child = await client.trace(children[0]!.id);
    expect(named(child, "task")).toEqual([children[0]!.name]);
    expect(await replayed(child)).toMatchObject({ ...MATCH, tasks: 1 });
  });

  test("is one task that changes hands when it is sent to flights", async () => {
    const trace = await book("flights");
    expect(trace.tasks).toMatchObject([{ agent: "hotels", state: "completed" }]);
    expect(named(trace, "handoff")).toEqual(["hotels"]);
    expect([...new Set(named(trace, "run"))]).toEqual(["flights", "hotels"]);
    expect(await replayed(trace)).toMatchObject({ ...MATCH, tasks: 1 });
  });
});

describe("a replay", () => {
  test("matches the first example of each bundled agent, sent through the router", async () => {
    const examples = agents.flatMap(({ examples = [] }) => examples.slice(0, 1));
    expect(examples.length).toBeGreaterThan(5);
    for (const { id, input } of await Promise.all(examples.map((text) => ask(text)))) {
      expect((await replayed(await client.trace(id))).differences, input.text).toEqual([]);
    }
  });

  test("calls no model and no tool, and shows a changed prompt", async () => {
    model.script([{ calls: [{ name: "note", arguments: { text: "Milk" } }] }, "Saved."]);
    const { id } = await ask("Note milk", { agent: "clerk" });
    const trace = await client.trace(id);
    model.script([]);

    expect(await replayed(trace)).toMatchObject({ ...MATCH, calls: 3 });
    const { matches, differences } = await replayed(trace, { ...clerk, instructions: "Take short notes." });
    expect(matches).toBe(false);
    expect(differences[0]).toMatchObject({
      kind: "model",
      change: "changed",
      recorded: { messages: [{ text: "Take notes." }, { text: "Note milk" }] },
      replayed: { messages: [{ text: "Take short notes." }, { text: "Note milk" }] },
    });
    expect(model.requests).toEqual([]);
    expect(await notesOf(fleet, id)).toEqual(["Milk"]);
  });

  test("goes through a question and an approval, and shows each kind of change to a function", async () => {
    model.script(["First."]);
    const { id } = await answer(await ask("Write", { agent: "diarist" }), "Rain");
    const waiting = await client.trace(id);
    await client.approve((await pendingApprovals(client, id))[0]!.id);
    expect(await ended(client, id)).toMatchObject({ text: expect.stringMatching(/^First\./) });
    const trace = await client.trace(id);

    expect(await replayed(trace)).toMatchObject(MATCH);
    expect(await replayed(waiting)).toMatchObject({ matches: true, notes: [expect.stringContaining("ends before")] });
    const changesOf = async (run: typeof diarist.run) =>
      (await replayed(trace, { ...diarist, run })).differences.map(({ kind, change }) => `${kind} ${change}`);
    expect(await changesOf(async (ctx) => `${(await diarist.run(ctx)) as string}!`)).toEqual(["ending changed"]);
    expect(await changesOf(async (ctx) => (await ctx.call(note, { text: "New" }), diarist.run(ctx)))).toEqual([
      "tool added",
    ]);
    expect(
      await changesOf((ctx) => diarist.run({ ...ctx, ask: async () => ({ text: "Sun" }), artifact() {} })),
    ).toEqual(["tool changed", "question missing", "artifact missing"]);
  });

  test("runs changed offline rules", async () => {
    const trace = await client.trace((await ask("Weather in London", { agent: "weather" })).id);
    const weather = agents.find(({ name }) => name === "weather")!;
    const { differences } = await replayed(trace, { ...weather, offline: () => ({ answer: "Look outside." }) });
    expect(differences[0]).toMatchObject({ name: "offline reply", replayed: { text: "Look outside." } });
  });

  test("resumes a graph from its own interrupt", async () => {
    const { id } = await answer(await ask("Go", { agent: "titler" }), "Spring");
    expect(await replayed(await client.trace(id))).toMatchObject({ ...MATCH, calls: 1 });
  });

  test("matches a failure, shows its fix, and refuses its retry", async () => {
    const { id } = await ask("Go", { agent: "refuser" });
    const trace = await client.trace(id);
    expect(await replayed(trace)).toMatchObject(MATCH);
    expect((await replayed(trace, { ...refuser, run: () => "In stock." })).differences).toMatchObject([
      { recorded: { error: "no_stock" }, replayed: { answer: "In stock." } },
    ]);
    const retry = await client.wait((await client.retry(id)).id);
    await expect(replayed(await client.trace(retry.id))).rejects.toThrow(id);
  });

  test("plays back a graph's own tool and its own model", async () => {
    model.script(["Hello."]);
    const traceOf = async (agent: string) => client.trace((await ask("Go", { agent })).id);
    const [withTool, withModel] = [await traceOf("local_tool"), await traceOf("own_model")];
    expect(withModel.spans.at(-1)).toMatchObject({ name: "own", foreign: true, output: { text: "Hello." } });

    expect(await replayed(withTool)).toMatchObject({ ...MATCH, calls: 1 });
    expect(await replayed(withModel)).toMatchObject({ matches: true, calls: 1 });
    // As 0.1.0 recorded it.
    for (const span of withModel.spans) delete span.reply;
    expect(await replayed(withModel)).toMatchObject({ matches: true, calls: 1 });
    expect([ranLocally, model.requests.length]).toEqual([1, 1]);
  });
});
