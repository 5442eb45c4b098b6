import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import type { BaseStore } from "@langchain/langgraph";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { flattenConfig } from "../../../apps/launcher/config/flatten-config.ts";
import { createPool } from "../../../shared/db/index.ts";
import { createLog } from "../../../shared/log.ts";
import { readSettings } from "../../../shared/settings/index.ts";
import { deleteExpiredItems } from "../../../shared/store-items/index.ts";
import { chooseEmbedder } from "../../../workers/agent/langgraph/store/embedder.ts";
import { startTestFleet, type TestFleet } from "../../support/fleet.ts";
import { coded, inNode, requestFor } from "./rig.ts";

const agents = [coded("coded")];
const MEMORIES = { work: "I work in the city", food: "I love pizzas", city: "我住在上海", pet: "I feed the cat" };

async function remember(store: BaseStore, name: string): Promise<void> {
  for (const [key, text] of Object.entries(MEMORIES)) await store.put([name], key, { text });
}

describe("with no embedding model, and a time to live", () => {
  let fleet: TestFleet;
  beforeAll(async () => void (fleet = await startTestFleet({ agents, store: { ttl: { minutes: 60 } } })));
  afterAll(() => fleet.stop());

  it("puts first the items that share the query's rarer words, and then gives the rest", async () => {
    const orders = await inNode(fleet.client, async (store) => {
      await remember(store, "words");
      const queries = ["Is the pizza good?", "上海的天气", "zzz"];
      const found = await Promise.all(queries.map((query) => store.search(["words"], { query })));
      return found.map((items) => items.map(({ key }) => key).join());
    });
    expect(orders).toEqual(["food,work,pet,city", "city,work,food,pet", "work,food,city,pet"]);
  });

  it("hides and then deletes an item whose time is up, and gives one that is read its time again", async () => {
    await inNode(fleet.client, (store) => remember(store, "ttl"));
    const age = (minutes: number) =>
      fleet.query("update taskfleet.store_items set expires_at = expires_at - $1 * interval '1 minute'", [minutes]);
    await age(40);
    await inNode(fleet.client, (store) => store.get(["ttl"], "food"));
    await age(40);
    const left = await inNode(fleet.client, async (store) => [
      await store.get(["ttl"], "pet"),
      await store.search(["ttl"]),
      await store.listNamespaces(),
    ]);
    expect(left).toMatchObject([null, [{ key: "food" }], [["ttl"]]]);

    const db = createPool(fleet.settings.databaseUrl, createLog("silent"), 1);
    await deleteExpiredItems(db).finally(() => db.end());
    expect(await fleet.query("select key from taskfleet.store_items")).toEqual([{ key: "food" }]);
  });

  it("spends no attempt, and shows the code no error, when a read is cut off from the database", async () => {
    const db = createPool(fleet.settings.databaseUrl, createLog("silent"), 1);
    const locker = await db.connect();
    onTestFinished(() => (locker.release(), db.end()));
    await locker.query("begin; lock taskfleet.store_items");
    const text = requestFor((store) => store.get(["a"], "k").then(() => "read", String));
    const task = fleet.client.submit({ text, wait: true });
    const cutOff = `select pg_terminate_backend(pid) from pg_stat_activity
      where datname = current_database() and wait_event_type = 'Lock' and query like 'select%store_items%'`;
    await expect.poll(() => fleet.query(cutOff)).toHaveLength(1);
    await locker.query("commit");
    expect(await task).toMatchObject({ text: "read", attempts: 1 });
  });
});

describe("with TASKFLEET_EMBEDDINGS", () => {
  const TOPICS = [/pizza|hungry/, /cat|animal/, /work|上海/];
  const asked: string[] = [];
  const model = { isDown: false, padding: 0 };
  const server = createServer((request, response) => {
    void json(request).then((body) => {
      const { input } = body as { input: string[] };
      if (model.isDown || input.some((text) => text.includes("poison"))) return response.writeHead(400).end("No");
      asked.push(...input);
      const vectorOf = (text: string) => [...Array(model.padding).fill(0), ...TOPICS.map((topic) => +topic.test(text))];
      return response.end(JSON.stringify({ data: input.map((text, index) => ({ index, embedding: vectorOf(text) })) }));
    });
  });
  let fleet: TestFleet;
  beforeAll(async () => {
    await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
    const embeddings = {
      model: "m",
      baseUrl: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
      apiKey: "k",
    };
    fleet = await startTestFleet({ agents }, { settings: { embeddings } });
  });
  afterAll(() => fleet.stop().finally(() => server.close()));

  const search = (name: string, query: string) => inNode(fleet.client, (store) => store.search([name], { query }));

  it("embeds an item once, as it is put", async () => {
    await inNode(fleet.client, (store) => remember(store, "up"));
    expect(asked.splice(0)).toHaveLength(4);
    expect((await search("up", "I am hungry"))[0]).toMatchObject({ key: "food", score: 1 });
    expect(asked).toEqual(["I am hungry"]);
  });

  it("stores and finds by keywords through an outage, and catches up after it and after a change of model", async () => {
    model.isDown = true;
    await inNode(fleet.client, async (store) => {
      await store.put(["down"], "refused", { text: "poison" });
      await remember(store, "down");
    });
    expect((await search("down", "my cat"))[0]).toMatchObject({ key: "pet", score: undefined });

    for (const padding of [0, 2]) {
      Object.assign(model, { isDown: false, padding });
      const found = await search("down", "an animal");
      expect([found[0], found.at(-1)]).toMatchObject([
        { key: "pet", score: 1 },
        { key: "refused", score: undefined },
      ]);
    }
    asked.length = 0;
    await search("down", "an animal");
    expect(asked).toEqual(["an animal"]);
  });
});

it("tells one model or choice of fields from another, and refuses a provider that it cannot reach", () => {
  const settings = readSettings({});
  const indexes = [{ embed: "openai:a" }, { embed: "b" }, { embed: "b", fields: ["text"] }, { embed: () => [[1]] }];
  expect(new Set(indexes.map((index) => chooseEmbedder(index, settings)?.print)).size).toBe(4);
  expect(() => chooseEmbedder({ embed: "cohere:c" }, settings)).toThrow("set TASKFLEET_EMBEDDINGS");
});

it.for<[object, string]>([
  [{ store: { ttl: { minutes: 0 } } }, "store.ttl.minutes is 0"],
  [{ store: { index: { embed: 5 } } }, "store.index.embed is 5"],
  [{ store: {}, include: [{ store: {} }] }, "both set up the fleet's one store"],
])("refuses the config %j", ([config, message]) => {
  expect(() => flattenConfig({ agents, ...config })).toThrow(message);
});
