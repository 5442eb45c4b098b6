import { randomUUID } from "node:crypto";
import { interrupt, START, StateGraph, type BaseStore } from "@langchain/langgraph";
import { tool } from "langchain";
import { afterAll, beforeAll, expect, it } from "vitest";
import { z } from "zod";
import type { Task } from "../../../sdk/client/index.ts";
import { createLog } from "../../../shared/log.ts";
import { replay } from "../../../workers/agent/replay/replay.ts";
import { startTestFleet, type TestFleet } from "../../support/fleet.ts";
import { gate, note } from "../../support/notes.ts";
import { coded, inNode, requestFor, Text, valuesIn, type Code } from "./rig.ts";

const agents = [
  coded("coded"),
  coded("retrying", { retryPolicy: { initialInterval: 1, jitter: false, logWarning: false } }),
];
let fleet: TestFleet;
beforeAll(async () => void (fleet = await startTestFleet({ agents })));
afterAll(() => fleet.stop());

const begin = (code: Code, agent = "coded") => fleet.client.submit({ agent, text: requestFor(code), wait: true });
const resume = ({ id }: Task) => fleet.client.answer(id, { text: "yes", wait: true });
const values = (...namespace: string[]) => valuesIn(fleet.client, ...namespace);

async function count(store: BaseStore, name: string): Promise<void> {
  const before = (await store.get([name], "count"))?.value.n ?? 0;
  await store.put([name], "count", { n: before + 1 });
}

it.for<[string, () => [string[], string, object]]>([
  ["key", () => [[], randomUUID(), { text: "tea" }]],
  ["key and value", () => [[], `memory-${Date.now()}`, { text: "tea", at: new Date().toISOString() }]],
  ["key, which is in its value", (id = randomUUID()) => [[], id, { id, text: "tea", at: new Date() }]],
  ["key in base 36", () => [[], `m1${Math.random().toString(36).slice(2)}`, { text: "tea", score: Math.random() }]],
  ["namespace", () => [[randomUUID()], "k", { text: "tea" }]],
])("keeps one memory, under the name that the node ends with, if each try makes up its %s", async ([name, makeUp]) => {
  const asking = await begin(async (store) => {
    const [labels, key, value] = makeUp();
    await store.put([name, ...labels], key, value);
    const item = await store.get([name, ...labels], key);
    await store.put([name, ...labels], key, { ...item!.value, state: "asked" });
    interrupt("Sure?");
    interrupt("Really?");
    const asked = await store.get([name, ...labels], key);
    await store.put([name, ...labels], key, { ...asked!.value, state: `${asked!.value.state}, answered` });
    return [name, ...labels, key].join();
  });
  const { text } = await resume(await resume(asking));

  const { items } = await fleet.client.storeItems([name]);
  expect(items).toMatchObject([{ value: { text: "tea", state: "asked, answered" } }]);
  expect([...items[0]!.namespace, items[0]!.key].join()).toBe(text);
});

it.for<[string, (n: number) => [string[], string, object]]>([
  ["numbered keys", (n) => [[], `order-100${n}`, { total: n }]],
  ["numbered keys and equal values", (n) => [[], `order-100${n}`, { state: "sent" }]],
  ["names and equal values", (n) => [[], ["ann", "bob"][n]!, { state: "sent" }]],
  ["phone numbers", (n) => [[], `1380013800${n}`, { state: "sent" }]],
  ["users", (n) => [[`user${n}`], "profile", { likes: "tea" }]],
  ["ids and texts", (n) => [[randomUUID()], randomUUID(), { text: ["tea", "rain"][n] }]],
  ["ids that refer to others", () => [[], randomUUID(), { order: randomUUID(), state: "sent" }]],
  ["ids with only a mark", () => [[], randomUUID(), { done: true, at: new Date() }]],
])("keeps what an earlier try put if the next one comes to other records: %s", async ([name, record]) => {
  let tries = 0;
  const code: Code = async (store) => {
    const [labels, key, value] = record(tries);
    await store.put([name, ...labels], key, value);
    if (tries++ === 0) throw new Error("Flaky");
  };
  await inNode(fleet.client, code, "retrying");
  expect(await values(name)).toHaveLength(2);
});

it.for(["coded", "retrying"])("makes a write again that a failed try took back: %s", async (agent) => {
  const name = `taken back by ${agent}`;
  let tries = 0;
  const code: Code = async (store) => {
    await store.put([name], "read", { is: "held" });
    await store.put([name], "deleted", { is: "held" });
    await store.put([name], randomUUID(), { is: "new" });
    await store.put([name], "changed", { is: "held" });
    if (tries++ > 0) return (await store.get([name], "read"))?.value;
    for (const { key } of await store.search([name]))
      await (key === "changed" ? store.put([name], key, { is: "failed" }) : store.delete([name], key));
    throw new Error("Flaky");
  };
  expect(await inNode(fleet.client, code, agent)).toEqual({ is: "held" });
  expect(await values(name)).toEqual([{ is: "held" }, { is: "held" }, { is: "held" }, { is: "new" }]);
});

it("releases a lock again that it had released on its way out at a pause", async () => {
  const asking = await begin(async (store) => {
    await store.put(["locks"], "k", { is: "asking" });
    try {
      interrupt("Sure?");
      await store.put(["locks"], "k", { is: "working" });
    } finally {
      await store.delete(["locks"], "k");
    }
  });
  expect(await resume(asking)).toMatchObject({ state: "completed" });
  expect(await values("locks")).toEqual([]);
});

it("keeps each of a node's memories, those from before its pause and those from after", async () => {
  await resume(
    await begin(async (store) => {
      await Promise.all([1, 2].map((n) => store.put(["several"], randomUUID(), { n })));
      interrupt("Sure?");
      for (const n of [2, 3]) await store.put(["several"], randomUUID(), { n });
    }),
  );
  expect(await values("several")).toEqual([{ n: 1 }, { n: 2 }, { n: 2 }, { n: 3 }]);
});

it("finds an item by the key that a search gave before the pause", async () => {
  await resume(
    await begin(async (store) => {
      await store.put(["undone"], randomUUID(), { text: "tea" });
      const [item] = await store.search(["undone"]);
      interrupt("Delete it?");
      await store.delete(["undone"], item!.key);
    }),
  );
  expect(await values("undone")).toEqual([]);
});

it("does not undo what others have put or deleted since, and gives a read as it first was", async () => {
  await inNode(fleet.client, (store) => store.put(["since"], "read", { by: "first" }));
  const asking = await begin(async (store) => {
    const read = await store.get(["since"], "read");
    await store.put(["since"], "same", { by: "paused" });
    await store.put(["since"], "timed", { by: "paused", at: performance.now() });
    await store.delete(["since"], "deleted");
    await store.put(["erased"], randomUUID(), { text: "tea", at: Date.now() });
    interrupt("Sure?");
    return read!.value.by;
  });
  await inNode(fleet.client, async (store) => {
    for (const key of ["read", "same", "timed", "deleted"]) await store.put(["since"], key, { by: "other" });
  });
  expect(await fleet.client.deleteStoreItems(["erased"])).toEqual({ count: 1 });

  expect(await resume(asking)).toMatchObject({ text: "first" });
  expect(await values("since")).toEqual(Array(4).fill({ by: "other" }));
  expect(await values("erased")).toEqual([]);
});

it.for(["coded", "retrying"])("counts once, and ends with the last try's value, after an error: %s", async (agent) => {
  let tries = 0;
  const code: Code = async (store) => {
    await count(store, agent);
    await store.put([agent], "status", { is: tries === 0 ? "failed" : "done" });
    await store.put([agent], tries === 0 ? "error" : "result", { of: tries });
    if (tries++ === 0) throw new Error("Flaky");
  };
  await inNode(fleet.client, code, agent);
  expect(await values(agent)).toEqual([{ n: 1 }, { is: "done" }, { of: 0 }, { of: 1 }]);
});

const counting = (name: string, checkpointer?: boolean) =>
  new StateGraph(Text)
    .addNode("count", async (_state, { store }) => (await count(store!, name), {}))
    .addEdge(START, "count")
    .compile({ checkpointer });

it.for([undefined, false])("counts once in a subgraph whose checkpointer is %s", async (checkpointer) => {
  const name = `inner-${checkpointer}`;
  const inner = counting(name, checkpointer);
  const asking = await begin(async () => {
    await inner.invoke({ text: "" });
    interrupt("Sure?");
    await inner.invoke({ text: "" });
  });
  expect(await values(name)).toEqual([{ n: 1 }]);
  expect(await resume(asking)).toMatchObject({ state: "completed" });
  expect(await values(name)).toEqual([{ n: 2 }]);
});

it.for([undefined, false])("counts once in such a subgraph of a node that is retried: %s", async (checkpointer) => {
  const name = `retried-${checkpointer}`;
  const inner = counting(name, checkpointer);
  let tries = 0;
  const code = async () => {
    await inner.invoke({ text: "" });
    if (tries++ === 0) throw new Error("Flaky");
  };
  await inNode(fleet.client, code, "retrying");
  expect(await values(name)).toEqual([{ n: 1 }]);
});

it("shows a put to its own run before it resolves, to other tasks once it has, and loses none that nobody awaits", async () => {
  const { pass, reached, open } = gate();
  const own = inNode(fleet.client, async (store) => {
    for (const n of [1, 2]) void store.put(["seen"], "k", { n });
    const item = await store.get(["seen"], "k");
    await pass();
    void store.put(["seen"], "last", { n: 3 });
    return item!.value;
  });
  await reached;
  expect(await inNode(fleet.client, (store) => store.get(["seen"], "k"))).toMatchObject({ value: { n: 2 } });
  open();
  expect(await own).toEqual({ n: 2 });
  expect(await values("seen")).toEqual([{ n: 2 }, { n: 3 }]);
});

it("lets many tasks put the same items at once, in any order", async () => {
  const putAll = (keys: string[]) =>
    inNode(fleet.client, (store) => store.batch(keys.map((key) => ({ namespace: ["hot"], key, value: { key } }))));
  await Promise.all(Array.from({ length: 20 }, (_, n) => putAll(n % 2 ? ["a", "b"] : ["b", "a"])));
  expect(await values("hot")).toHaveLength(2);
});

it("writes nothing for a run whose lease has been taken, and lets the next run write", async () => {
  const { pass, reached, open } = gate();
  let runs = 0;
  const done = inNode(fleet.client, async (store) => {
    const run = ++runs;
    if (run === 1) await pass();
    await store.put(["fenced"], run === 1 ? "stale" : "fresh", { run });
  });
  await reached;
  await fleet.query("update taskfleet.leases set number = number + 1, expires_at = now()");
  open();
  await done;
  expect(await values("fenced")).toEqual([{ run: 2 }]);
});

it("makes a put that new code has before a call which the task has already made", async () => {
  let isNew = false;
  const asking = await begin(async (store, ctx) => {
    if (isNew) await store.put(["added"], "k", { n: 1 });
    await ctx.ask("Sure?");
    await ctx.call(note, { text: "x" }).catch(() => {});
  });
  isNew = true;
  expect(await resume(asking)).toMatchObject({ state: "completed" });
  expect(await values("added")).toEqual([{ n: 1 }]);
});

it("replays a trace with what was recorded, and notices another read", async () => {
  let key = "count";
  let tries = 0;
  const asking = await begin(async (store) => {
    await count(store, "replayed");
    await store.put(["replayed"], randomUUID(), { text: "tea", at: Date.now() });
    if (tries++ === 0) throw new Error("Flaky");
    interrupt("Sure?");
    const found = [await store.get(["replayed"], "count"), await store.get(["replayed"], key)];
    const [listed, searched] = [await store.listNamespaces({ prefix: ["replayed"] }), await store.search(["replayed"])];
    return JSON.stringify([found.map((item) => item?.value), listed, searched.length]);
  });
  const { id, text } = await resume(asking);
  expect(text).toBe('[[{"n":1},{"n":1}],[["replayed"]],2]');
  await fleet.client.deleteStoreItems(["replayed"]);
  const trace = await fleet.client.trace(id);
  const differences = async () =>
    (await replay(trace, agents, { settings: fleet.settings, log: createLog("silent") })).differences;

  expect(await differences()).toEqual([]);
  key = "other";
  expect(await differences()).toMatchObject([{ kind: "step", name: "store.get", change: "changed" }]);
  expect(await values("replayed")).toEqual([]);
});

it("replays a node's read, and not the like one of a tool that it does not run", async () => {
  const { id, text } = await begin(async (store) => {
    await tool(() => count(store, "by tool"), { name: "count", description: "Counts", schema: z.object({}) }).invoke(
      {},
    );
    return JSON.stringify((await store.get(["by tool"], "count"))?.value);
  });
  const report = await replay(await fleet.client.trace(id), agents, {
    settings: fleet.settings,
    log: createLog("silent"),
  });
  expect([text, report.differences]).toEqual(['{"n":1}', []]);
});
