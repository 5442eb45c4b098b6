import { Annotation, interrupt, START, StateGraph } from "@langchain/langgraph";
import { expect, it } from "vitest";
import { z } from "zod";
import { defineAgent, defineTool } from "../../sdk/index.ts";
import { ended, gate, guardedNote, note, notesOf, pendingApprovals } from "../support/notes.ts";
import { queryOnce } from "../support/services.ts";
import { held, site } from "./site.ts";

const State = Annotation.Root({ text: Annotation<string> });
const asking = (version: string, node: string) =>
  new StateGraph(State)
    .addNode(node, () => ({ text: `v${version} ${interrupt("Name?")}` }))
    .addEdge(START, node)
    .compile();
const graphAgent = (version: string, graph: () => { invoke(input: never): Promise<typeof State.State> }) =>
  defineAgent({
    name: "a",
    description: "a",
    version,
    graph,
    input: ({ text }) => ({ text }),
    output: ({ text }) => text,
  });

it("resumes a paused task on the new code, and records its version", async () => {
  const { deploy } = await site();
  const task = await (await deploy(graphAgent("1", () => asking("1", "ask")))).submit({ text: "go", wait: true });
  expect(task.agentVersion).toBe("1");
  const client = await deploy(graphAgent("2", () => asking("2", "ask")));
  expect(await client.answer(task.id, { text: "Ada", wait: true })).toMatchObject({
    text: "v2 Ada",
    agentVersion: "2",
  });
});

it.each([
  ["graph", (graph: ReturnType<typeof asking>) => graph],
  [
    "subgraph",
    (graph: ReturnType<typeof asking>) =>
      new StateGraph(State).addNode("inner", graph).addEdge(START, "inner").compile(),
  ],
])("holds a task whose pending node has left the %s, and finishes it after a rollback", async (_where, wrap) => {
  const { deploy } = await site();
  const old = graphAgent("1", () => wrap(asking("1", "ask")));
  const task = await (await deploy(old)).submit({ text: "go", wait: true });
  let client = await deploy(graphAgent("2", () => wrap(asking("2", "renamed"))));
  await client.answer(task.id, { text: "Ada" });
  expect((await held(client, task.id)).error).toEqual({
    code: "incompatible_checkpoint",
    message: expect.stringContaining('"ask"'),
  });
  client = await deploy(old);
  expect((await ended(client, task.id)).text).toBe("v1 Ada");
});

const asks = (node: () => string) =>
  graphAgent("1", () =>
    new StateGraph(State)
      .addNode("ask", () => ({ text: node() }))
      .addEdge(START, "ask")
      .compile(),
  );

it.each([
  ["asks something else", () => `delete ${interrupt("Delete the account?")}`, /now asks "Delete the account\?"/],
  ["asks nothing", () => "sent anyway", /would end the node/],
])("keeps the answer to an interrupt() from a node that now %s", async (_what, node, why) => {
  const { deploy } = await site();
  const old = asks(() => `send ${interrupt("Send the newsletter?")}`);
  const task = await (await deploy(old)).submit({ text: "go", wait: true });
  const client = await deploy(asks(node));
  await client.answer(task.id, { text: "yes" });
  expect((await held(client, task.id)).error?.message).toMatch(why);
  expect((await ended(await deploy(old), task.id)).text).toBe("send yes");
});

it.each(["graph", "subgraph"])(
  "lets another build go on with a %s that has taken its answer, and was stopped later",
  async (kind) => {
    const { deploy } = await site();
    const hold = gate();
    const agent = (then: () => Promise<void>) =>
      graphAgent("1", () => {
        const graph = new StateGraph(State)
          .addNode("ask", () => ({ text: interrupt("Name?") }))
          .addNode("work", () => then().then(() => ({})))
          .addEdge(START, "ask")
          .addEdge("ask", "work")
          .compile();
        return kind === "graph"
          ? graph
          : new StateGraph(State).addNode("inner", graph).addEdge(START, "inner").compile();
      });
    const client = await deploy(agent(hold.pass));
    const task = await client.submit({ text: "go", wait: true });
    await client.answer(task.id, { text: "Ada" });
    await hold.reached;
    expect((await ended(await deploy(agent(async () => {})), task.id)).text).toBe("Ada");
  },
);

it("gives another build the answer to an interrupt() whose value differs on every run", async () => {
  const { deploy } = await site();
  const timed = asks(() => interrupt({ question: "Send?", at: performance.now() }));
  const task = await (await deploy(timed)).submit({ text: "go", wait: true });
  expect((await (await deploy(timed)).answer(task.id, { text: "yes", wait: true })).text).toBe("yes");
});

it("keeps an approval through a restart, is held if its arguments no longer parse, and uses it after a rollback", async () => {
  const { deploy, settings } = await site();
  const using = (tool: typeof guardedNote) =>
    defineAgent({
      name: "a",
      description: "a",
      tools: [tool],
      run: async (ctx) => (await ctx.call(tool, { text: "long text" }), "saved"),
    });
  const task = await (await deploy(using(guardedNote))).submit({ text: "go", wait: true });
  let client = await deploy(using(defineTool({ ...guardedNote, input: z.object({ text: z.string().max(3) }) })));
  await client.approve((await pendingApprovals(client, task.id))[0]!.id);
  expect((await held(client, task.id)).error?.message).toContain("note");

  client = await deploy(using(guardedNote));
  expect((await ended(client, task.id)).text).toBe("saved");
  expect(await notesOf({ settings }, task.id)).toEqual(["long text"]);
});

it("does not call a cut-off call invalid when a deploy has changed its tool", async () => {
  const { deploy } = await site();
  const using = (input: z.ZodObject) => {
    const send = defineTool({ ...note, kind: "external", input, timeoutMs: 50, run: () => new Promise(() => {}) });
    const run = (ctx) => ctx.call(send, { text: "long text" }).then(JSON.stringify, String);
    return defineAgent({ name: "a", description: "a", tools: [send], run });
  };
  const task = await (await deploy(using(note.input))).submit({ text: "go", wait: true });
  const client = await deploy(using(z.object({ text: z.string().max(3) })));
  await client.resolve((await pendingApprovals(client, task.id))[0]!.id, { id: 1 });
  expect((await held(client, task.id)).error?.message).toContain("note");
});

it("prunes an agent and its tools once the config has dropped it and its tasks have ended", async () => {
  const { deploy, settings } = await site();
  const named = (name: string, tools = [note]) =>
    defineAgent({ name, description: name, tools, run: async (ctx) => (await ctx.ask("Name?")).text });
  const registered = async () =>
    (await queryOnce(settings.databaseUrl, "select name from taskfleet.agents union select name from taskfleet.tools"))
      .map(({ name }) => String(name))
      .toSorted();
  const task = await (await deploy(named("old"))).submit({ text: "go", wait: true });
  const client = await deploy(named("new", []));
  expect(await registered()).toEqual(["new", "note", "old"]);
  await client.cancel(task.id);
  await deploy(named("new", []));
  expect(await registered()).toEqual(["new"]);
});

it("releases a run that outlasts the drain, at no cost to its attempts", async () => {
  const { deploy, settings } = await site();
  const hold = gate();
  const agent = (then: () => Promise<void>) =>
    defineAgent({
      name: "a",
      description: "a",
      tools: [note],
      run: async (ctx) => (await ctx.call(note, { text: "x" }), await then(), "done"),
    });
  const task = await (await deploy(agent(hold.pass))).submit("go");
  await hold.reached;
  const client = await deploy(agent(async () => {}));
  expect(await ended(client, task.id)).toMatchObject({ text: "done", attempts: 1, usage: { toolCalls: 1 } });
  expect(await notesOf({ settings }, task.id)).toEqual(["x"]);
});
