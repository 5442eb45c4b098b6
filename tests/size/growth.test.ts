import crypto, { randomUUID } from "node:crypto";
import { HumanMessage } from "@langchain/core/messages";
import { Annotation, interrupt, START, StateGraph } from "@langchain/langgraph";
import { MemorySaver } from "@langchain/langgraph-checkpoint";
import { afterAll, describe, expect, it, onTestFinished, vi } from "vitest";
import { ModelInput } from "../../sdk/client/traces.ts";
import type { NewTask } from "../../sdk/client/index.ts";
import { defineAgent } from "../../sdk/index.ts";
import { createPool } from "../../shared/db/index.ts";
import { createLog } from "../../shared/log.ts";
import { deleteExpired } from "../../shared/tasks/index.ts";
import { startTestFleet } from "../support/fleet.ts";
import { growingAgents } from "./agents.ts";
import { costOf, forgetCachedValues, png, words } from "./meter.ts";

const historian = defineAgent({
  name: "historian",
  description: "Tells what it was given of the conversation",
  async run({ history }) {
    const told = history
      .filter(({ role }) => role === "user")
      .map(({ text, files }) => (files ? `${files[0]?.name}:${files[0]?.bytes?.length ?? "none"}` : text.slice(0, 5)));
    for (const turn of history) turn.text = "spoilt";
    return told.join();
  },
});

const Said = Annotation.Root({
  text: Annotation<string>,
  all: Annotation<string[]>({ reducer: (all, more) => [...all, ...more], default: () => [] }),
});
const asking = defineAgent({
  name: "asking",
  description: "Keeps all that it is told",
  input: ({ text }) => ({ text }),
  output: ({ all }) => all.join(),
  graph: () =>
    new StateGraph(Said)
      .addNode("keep", ({ text }) => ({ all: [text === "ask" ? interrupt(words(4_000)) : text] }))
      .addEdge(START, "keep")
      .compile(),
});

const fleet = await startTestFleet({ agents: [...growingAgents, historian, asking] });
const db = createPool(fleet.settings.databaseUrl, createLog("silent"), 2);
afterAll(() => db.end().then(fleet.stop));

async function say(request: Omit<NewTask, "wait">) {
  const task = await fleet.client.submit({ ...request, wait: true });
  expect(task).toMatchObject({ state: "completed" });
  return task;
}

async function talk(agent: string, turns: number, contextId: string = randomUUID(), length = 4_000) {
  const said = Array.from({ length: turns }, () => words(length));
  const tasks = [];
  for (const text of said) tasks.push(await say({ agent, contextId, text }));
  return { contextId, said, tasks, last: tasks.at(-1)! };
}

const promptsOf = async (taskId: string) =>
  (await fleet.client.trace(taskId)).spans.flatMap(({ kind, input }) =>
    kind === "model" ? [ModelInput.parse(input).messages] : [],
  );

describe("a late turn costs what an early one did", () => {
  it.for(["graph", "subgraph", "delta", "notebook", "create-agent", "instructed", "function"])("%s", async (agent) => {
    const { contextId } = await talk(agent, 2);
    const early = await costOf(fleet, () => talk(agent, 4, contextId));
    await talk(agent, 8, contextId);
    const late = await costOf(fleet, () => talk(agent, 4, contextId));
    // The late turns have nearly four times the past. The end of a value, which each turn repeats, varies in length.
    for (const bytes of ["stored", "read", "sent"] as const)
      expect.soft(late[bytes] / early[bytes], bytes).toBeLessThan(2.5);
    forgetCachedValues();
    expect((await say({ agent, contextId, text: "hi" })).text).toMatch(agent === "notebook" ? "19 notes" : /^3[78] /);
  });
});

it.for(["own-model", "instructed"])("the tool loop of %s grows in step, and its trace is whole", async (agent) => {
  const short = await costOf(fleet, () => say({ agent, text: "read 5" }));
  let taskId = "";
  const long = await costOf(fleet, async () => (taskId = (await say({ agent, text: "read 30" })).id));

  forgetCachedValues();
  const pages = (await fleet.client.trace(taskId)).spans
    .filter(({ kind }) => kind === "tool")
    .map(({ output }) => JSON.stringify(output));
  // Six times the steps would cost some 25 times if each repeated the last. A short loop may end before it stores a step.
  for (const bytes of ["stored", "sent"] as const) expect.soft(long[bytes] / short[bytes], bytes).toBeLessThan(13);
  // A short loop reads next to nothing, so this is held against the pages, which repeats would multiply by 15.
  expect.soft(long.read / pages.join("").length).toBeLessThan(10);
  const results = (await promptsOf(taskId)).map((messages) =>
    messages.filter(({ role }) => role === "tool").map(({ text }) => text),
  );
  expect(results).toEqual(Array.from({ length: 31 }, (_, step) => pages.slice(0, step)));
});

it.for(["graph", "subgraph", "create-agent", "instructed"])("%s stores an image once", async (agent) => {
  const [contextId, bytes] = [randomUUID(), png(600_000)];
  const first = await costOf(fleet, () => say({ agent, contextId, text: "Look", files: [{ name: "a.png", bytes }] }));
  const next = await costOf(fleet, () => say({ agent, contextId, text: "hi" }));
  expect(first.stored).toBeLessThan(bytes.length * 1.1);
  expect(Math.max(next.stored, next.read, next.sent)).toBeLessThan(bytes.length / 10);
});

it("gives a state whole to the history and to a branch, which outlives its original", async () => {
  const [contextId, bytes] = [randomUUID(), png(50_000)];
  await say({ agent: "graph", contextId, text: "Look", files: [{ name: "a.png", bytes }] });
  const { said } = await talk("graph", 6, contextId);
  const [checkpoint] = (await fleet.client.history(contextId, { limit: 1 })).items;
  const later = await talk("graph", 1, contextId);
  const branch = await say({ fromCheckpoint: checkpoint!.id, text: "Instead" });
  await fleet.client.erase(contextId);
  forgetCachedValues();

  for (const { id, values } of (await fleet.client.history(branch.contextId, { values: true })).items) {
    for (const text of [bytes, ...said]) expect(JSON.stringify(values).includes(text), id).toBe(true);
  }
  expect((await say({ agent: "graph", contextId: branch.contextId, text: "hi" })).text).toMatch(/^17 /);
  const left = "select from taskfleet.large_values where context_id = $1 or strpos(value, $2) > 0";
  expect(await fleet.query(left, [contextId, later.said[0]!.slice(0, 100)])).toEqual([]);
});

it.for(["graph", "delta", "instructed", "historian"])(
  "%s starts afresh in a context that was erased",
  async (agent) => {
    const { contextId, said, tasks } = await talk(agent, 3);
    await fleet.client.erase(contextId);
    const again = [];
    for (const text of said) again.push(await say({ agent, contextId, text }));
    forgetCachedValues();
    expect(again.map(({ text }) => text?.slice(0, 2))).toEqual(tasks.map(({ text }) => text?.slice(0, 2)));
    await say({ agent, contextId, text: "hi" });
    for (const messages of await promptsOf(again[2]!.id))
      expect(messages.map(({ text }) => text)).toEqual(expect.arrayContaining(said));
  },
);

it("opens a long state with its file in one row, as 0.1.0 stored it, and goes on", async () => {
  const { contextId } = await talk("graph", 1, randomUUID(), 10);
  const image = { type: "image_url", image_url: { url: `data:image/png;base64,${png(300_000)}` } };
  const said = Array.from({ length: 50 }, () => words(3_000));
  const messages = [[image], ...said].map((content, id) => new HumanMessage({ id: String(id), content }));
  const [, value] = await new MemorySaver().serde.dumpsTyped(messages);
  const replace =
    "update taskfleet.checkpoint_values set value = $2 where thread = $1 and channel = 'messages' and type = 'json'";
  await fleet.query(replace, [contextId, value]);

  expect((await say({ agent: "graph", contextId, text: "hi" })).text).toMatch(/^52 /);
  expect((await costOf(fleet, () => say({ agent: "graph", contextId, text: "hi" }))).stored).toBeLessThan(
    value.length / 10,
  );
  forgetCachedValues();
  const [last] = (await fleet.client.history(contextId, { limit: 1, values: true })).items;
  expect((last!.values!.messages as unknown[]).slice(0, -4)).toEqual(JSON.parse(JSON.stringify(messages)));
});

it("lets Postgres overrule the turns that a worker remembers", async () => {
  const contextId = randomUUID();
  for (const text of ["one", "two"]) await say({ agent: "historian", contextId, text });
  expect((await say({ agent: "historian", contextId, text: "three" })).text).toBe("one,two");
  // As when another worker has served the context since it was erased.
  await fleet.query("update taskfleet.turns set turn = replace(turn::text, 'one', 'uno')::json where context_id = $1", [
    contextId,
  ]);
  expect((await say({ agent: "historian", contextId, text: "four" })).text).toBe("uno,two,three");
});

it("bounds a history's files and words in bytes", async () => {
  const contextId = randomUUID();
  for (const text of ["one", "two", "three", "four", "five"]) await say({ agent: "historian", contextId, text });
  // A reference states its value's length, and the bounds go by that.
  const reference = (length: number) => `\uFDD0${"x".repeat(43)}:${length};`;
  const change = (position: number, fields: object) =>
    fleet.query("update taskfleet.turns set turn = (turn::jsonb || $3)::json where context_id = $1 and position = $2", [
      contextId,
      position,
      fields,
    ]);
  await change(1, { data: reference(9e6) });
  await change(3, { data: reference(9e6) });
  for (const position of [5, 7, 9]) await change(position, { files: [{ name: position, bytes: reference(33e6) }] });
  forgetCachedValues();
  const { length } = reference(33e6);
  expect((await say({ agent: "historian", contextId, text: "six" })).text).toBe(`two,5:none,7:${length},9:${length}`);
});

it("keeps a state and a trace whole when retention deletes the tasks before them, and their tools' results", async () => {
  const graph = await talk("graph", 4);
  const reader = await say({ agent: "instructed", text: "read 2" });
  const page = (await fleet.client.trace(reader.id)).spans.find(({ kind }) => kind === "tool")!.output as {
    text: string;
  };
  const instructed = await talk("instructed", 4, reader.contextId);
  const old = [reader, ...graph.tasks.slice(0, -1), ...instructed.tasks.slice(0, -1)].map(({ id }) => id);
  const holding = () =>
    fleet.query("select from taskfleet.large_values where strpos(value, $1) > 0", [page.text.slice(0, 100)]);
  expect(await holding()).not.toEqual([]);
  const age = "created_at = now() - interval '2 days', updated_at = now() - interval '2 days'";
  await fleet.query(`update taskfleet.tasks set ${age} where id = any($1)`, [old]);
  // Retention spares the last task of an agent that has left steps, and a slow run leaves some.
  await fleet.query("delete from taskfleet.steps where root_id = any($1)", [old]);
  await deleteExpired(db, 24 * 60 * 60_000);
  forgetCachedValues();

  expect(await fleet.query("select from taskfleet.tasks where id = any($1)", [old])).toEqual([]);
  expect(await holding()).toEqual([]);
  expect((await promptsOf(instructed.last.id))[0]?.map(({ text }) => text)).toEqual(
    expect.arrayContaining(instructed.said),
  );
  expect((await say({ agent: "graph", contextId: graph.contextId, text: "hi" })).text).toMatch(/^9 /);
});

it("merges long states of tasks that overlapped", async () => {
  const { contextId, said } = await talk("asking", 3);
  const waiting = await fleet.client.submit({ agent: "asking", contextId, text: "ask", wait: true });
  const meanwhile = await talk("asking", 2, contextId);
  forgetCachedValues();
  const answer = words(4_000);
  await fleet.client.answer(waiting.id, { text: answer, wait: true });
  expect((await say({ agent: "asking", contextId, text: "end" })).text).toBe(
    [...said, ...meanwhile.said, answer, "end"].join(),
  );
});

it("digests a file once, however many model calls and turns have it", async () => {
  const [contextId, bytes] = [randomUUID(), png(300_000)];
  const spies = [vi.spyOn(Object.getPrototypeOf(crypto.createHash("sha256")), "update"), vi.spyOn(crypto, "hash")];
  onTestFinished(() => spies.forEach((spy) => spy.mockRestore()));
  const files = [{ name: "a.png", bytes }];
  for (const text of ["read 2", "hi"]) await say({ agent: "create-agent", contextId, text, files });
  const digested = spies
    .flatMap(({ mock }) => mock.calls.flat())
    .filter((data) => typeof data === "string" && data.includes(bytes));
  expect(digested).toHaveLength(1);
});
