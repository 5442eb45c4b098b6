import { BaseStore, entrypoint, getStore, InMemoryStore, START, StateGraph, task } from "@langchain/langgraph";
import { createDeepAgent, StoreBackend } from "deepagents";
import { createAgent, createMiddleware, tool, type ToolRuntime } from "langchain";
import { afterAll, beforeAll, expect, it } from "vitest";
import { z } from "zod";
import type { Graph } from "../../../sdk/agent.ts";
import { createClient, type Client } from "../../../sdk/client/index.ts";
import { defineAgent } from "../../../sdk/index.ts";
import { createPool } from "../../../shared/db/index.ts";
import { createKey } from "../../../shared/keys/index.ts";
import { createLog } from "../../../shared/log.ts";
import { startTestFleet, type TestFleet } from "../../support/fleet.ts";
import type { ScriptedModel } from "../../support/scripted-model.ts";
import { startScriptedOpenAi } from "../../support/scripted-openai.ts";
import { coded, inNode, Text } from "./rig.ts";

const own = new InMemoryStore();

class DatabaseStore extends BaseStore {
  readonly #items = new InMemoryStore();
  batch: BaseStore["batch"] = (operations) => this.#items.batch(operations);
}
const [seeded, database] = [new InMemoryStore(), new DatabaseStore()];
await seeded.put(["menu"], "today", { dish: "soup" });

const reading = (store: BaseStore) =>
  new StateGraph(Text)
    .addNode("read", async (_state, config) => ({ text: (await config.store!.get(["menu"], "today"))?.value.dish }))
    .addEdge(START, "read")
    .compile({ store });
const reader = (name: string, graph: () => Graph, exposesState = false) =>
  defineAgent({
    name,
    description: name,
    graph,
    exposesState,
    input: () => ({ text: "" }),
    output: (state) => (state as { text?: string }).text ?? "nothing",
  });

/** LangGraph's wrapper around a store would throw on the listing. */
async function mark(store: unknown, place: string): Promise<undefined> {
  await (store as BaseStore).put(["places"], place, { listed: await (store as BaseStore).listNamespaces() });
}

let fleet: TestFleet;
let model: ScriptedModel;
let ada: Client;
let bob: Client;
beforeAll(async () => {
  model = await startScriptedOpenAi([]);
  const chat = { description: "chat", model: { name: "openai:m", baseUrl: model.url, apiKey: "k" } };
  const inner = new StateGraph(Text)
    .addNode("inner", async (_state, config) => (await mark(config.store, "subgraph"), {}))
    .addEdge(START, "inner")
    .compile({ store: own });
  const save = tool(
    async (_input, runtime: ToolRuntime) => (await mark(runtime.store, "tool"), await inner.invoke({ text: "" }), "ok"),
    { name: "save", description: "Saves", schema: z.object({}) },
  );
  const middleware = createMiddleware({
    name: "marks",
    beforeModel: (_state, runtime) => mark(runtime.store, "hook"),
    wrapModelCall: async (request, handler) => (await mark(request.runtime.store, "wrapper"), handler(request)),
  });
  const work = task("work", () => mark(getStore(), "task"));
  const agents = [
    coded("coded"),
    reader("seeded", () => reading(seeded)),
    reader("database", () => reading(database)),
    reader("nested", () => new StateGraph(Text).addNode("inner", reading(seeded)).addEdge(START, "inner").compile()),
    reader("served", () => reading(seeded), true),
    defineAgent({
      ...chat,
      name: "agent",
      graph: (kit) => createAgent({ model: kit.model, tools: [save], middleware: [middleware], store: own }),
    }),
    defineAgent({
      name: "functional",
      description: "functional",
      graph: () =>
        entrypoint({ name: "main", store: own }, async (_input: unknown, config) => {
          await Promise.all([work(), mark(config.store, "entrypoint")]);
          return "done";
        }),
    }),
    defineAgent({
      ...chat,
      name: "deep",
      graph: (kit) => createDeepAgent({ model: kit.model, backend: new StoreBackend({ namespace: ["files"] }) }),
    }),
  ];
  fleet = await startTestFleet({ agents }, { settings: { auth: "keys" } });
  const db = createPool(fleet.settings.databaseUrl, createLog("silent"), 1);
  const clientOf = async (tenant: string) =>
    createClient({
      url: fleet.url,
      apiKey: (await createKey(db, { tenant, scopes: ["admin", "tasks"], agents: null })).key,
    });
  [ada, bob] = [await clientOf("ada"), await clientOf("bob")];
  await db.end();
});
afterAll(() => Promise.all([fleet.stop(), model.stop()]));

const keysIn = async (client: Client, ...labels: string[]) =>
  (await client.storeItems(labels)).items.map(({ key }) => key);

it("is the store of tools, middleware, subgraphs and the functional API, in place of the graph's own", async () => {
  model.script([{ calls: [{ name: "save", arguments: {} }] }, { text: "Saved" }]);
  for (const agent of ["agent", "functional"])
    expect(await ada.submit({ agent, text: "Hi", wait: true })).toMatchObject({ state: "completed" });
  expect((await keysIn(ada, "places")).toSorted().join()).toBe("entrypoint,hook,subgraph,task,tool,wrapper");
  expect(await own.search([])).toEqual([]);
});

it.for([
  ["seeded", "soup"],
  ["nested", "soup"],
  ["database", "stew"],
  ["served", "nothing"],
])("hides no items of a graph's own store, except as LangGraph's server does: %s", async ([agent, text]) => {
  await database.put(["menu"], "today", { dish: "stew" });
  expect(await ada.submit({ agent, text: "Hi", wait: true })).toMatchObject({ text });
});

it("leaves a graph that runs outside the fleet its own store", async () => {
  const store = new InMemoryStore();
  const graph = entrypoint({ name: "alone", store }, (_input: string) => getStore()!.put(["a"], "k", {}));
  await graph.invoke("go");
  expect(await store.search([])).toHaveLength(1);
});

it("holds the files of a deep agent from one conversation to the next", async () => {
  const use = (name: string, args: object) => ({ calls: [{ name, arguments: args }] });
  model.script([
    use("write_file", { file_path: "/notes/a.md", content: "green tea" }),
    use("edit_file", { file_path: "/notes/a.md", old_string: "green", new_string: "black" }),
    { text: "Written" },
    use("grep", { pattern: "black", path: "/" }),
    { text: "Found" },
  ]);
  for (const text of ["Written", "Found"])
    expect(await ada.submit({ agent: "deep", text, wait: true })).toMatchObject({ text });
  expect(JSON.stringify(model.requests.at(-1)!.body.messages.at(-1))).toContain("/notes/a.md");

  const backend = () => new StoreBackend({ namespace: ["files"] });
  expect(await inNode(ada, async () => backend().read("/notes/a.md"))).toMatchObject({ content: "black tea" });
  expect(await inNode(ada, async () => backend().delete("/notes"))).not.toHaveProperty("error");
  expect(await keysIn(ada, "files")).toEqual([]);
});

it("keeps tenants apart, even for code that holds on to its store", async () => {
  const kept = await inNode(ada, async (store) => (await store.put(["private"], "k", { of: "ada" }), store));
  const seen = await inNode(bob, async () => {
    const found = [
      await kept.get(["private"], "k"),
      await kept.search([], { query: "ada" }),
      await kept.listNamespaces(),
    ];
    await kept.delete(["private"], "k");
    return found;
  });
  expect(seen).toEqual([null, [], []]);
  expect([await keysIn(bob), await bob.deleteStoreItems(["private"])]).toEqual([[], { count: 0 }]);
  expect(await keysIn(ada, "private")).toEqual(["k"]);
});

it("lists a user's memories in pages and erases them, and no other user's", async () => {
  await inNode(ada, async (store) => {
    for (const labels of [["u%"], ["u%", "work"], ["u%2"], ["uv"]])
      for (const key of ["a", "b"]) await store.put(["memories", ...labels], `${labels.join()} ${key}`, {});
  });
  const first = await ada.storeItems(["memories", "u%"], { limit: 3 });
  const second = await ada.storeItems(["memories", "u%"], { limit: 3, cursor: first.nextCursor! });
  expect([first.items.length, second]).toMatchObject([3, { items: [{ key: "u%,work b" }], nextCursor: null }]);

  expect(await ada.deleteStoreItems(["memories", "uv"], "uv a")).toEqual({ count: 1 });
  expect(await ada.deleteStoreItems(["memories", "u%"])).toEqual({ count: 4 });
  await expect(ada.deleteStoreItems([])).rejects.toMatchObject({ status: 400 });
  await expect(ada.deleteStoreItems(["memories", ""])).rejects.toMatchObject({ status: 400 });
  await expect(ada.deleteStoreItems(["memories.uv"])).rejects.toThrow("cannot have a dot");
  expect(await keysIn(ada, "memories")).toEqual(["u%2 a", "u%2 b", "uv b"]);
});
