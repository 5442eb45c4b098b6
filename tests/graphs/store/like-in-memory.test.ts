import { Embeddings } from "@langchain/core/embeddings";
import { InMemoryStore, type BaseStore, type Operation } from "@langchain/langgraph";
import fc from "fast-check";
import { afterAll, beforeAll, expect, it } from "vitest";
import { startTestFleet, type TestFleet } from "../../support/fleet.ts";
import { coded, inNode } from "./rig.ts";

/** Any two texts get vectors that are well apart, so that the precision of a float decides no order. */
class Hashing extends Embeddings {
  async embedQuery(text: string): Promise<number[]> {
    let state = Array.from(text).reduce(
      (hash, character) => (hash * 31 + character.codePointAt(0)!) % 2_147_483_647,
      7,
    );
    return Array.from({ length: 6 }, () => (state = (state * 48_271) % 2_147_483_647) / 2 ** 30 - 1);
  }
  embedDocuments(texts: string[]): Promise<number[][]> {
    return Promise.all(texts.map((text) => this.embedQuery(text)));
  }
}
const index = { dims: 6, fields: ["title", "parts[*].text"] };

let fleet: TestFleet;
beforeAll(async () => {
  fleet = await startTestFleet({ agents: [coded("coded")], store: { index: { ...index, embed: new Hashing({}) } } });
});
afterAll(() => fleet.stop());

const label = fc.constantFrom("a", "ab", "A", "%", "_", "é", "\\", "\ud800", "a;");
const path = (minLength: number) => fc.array(label, { minLength, maxLength: 2 });
const key = fc.constantFrom("k", "", "k\0", "\udfff", "\ufffd", "a.b:c'");
const scalar = fc.constantFrom<unknown>(0, 1, 1.5, -2, 1e21, "1", "", " 2 ", "x", "x\0", "\ud800", true, false, null);
const word = fc.constantFrom("tea", "pizza", "上海", "rain");
const value = fc.record(
  { a: scalar, "b\0": scalar, title: word, parts: fc.array(fc.record({ text: word }), { maxLength: 2 }) },
  { requiredKeys: [] },
);
const operand = fc.oneof(scalar, fc.constant(undefined));
const operators = fc
  .uniqueArray(
    fc.oneof(
      fc.tuple(fc.constantFrom("$eq", "$ne", "$gt", "$gte", "$lt", "$lte"), operand),
      fc.tuple(fc.constantFrom("$in", "$nin"), fc.oneof(fc.array(operand, { maxLength: 4 }), scalar)),
    ),
    { maxLength: 2 },
  )
  .map((entries) => Object.fromEntries(entries));
const filter = fc.dictionary(fc.constantFrom("a", "b\0"), fc.oneof(operand, operators, operators), { maxKeys: 2 });
const range = { limit: fc.nat(12), offset: fc.nat(2) };
const pattern = fc.array(fc.oneof(label, fc.constant("*")), { maxLength: 2 });
const paths = fc.constantFrom<false | string[] | undefined>(
  undefined,
  undefined,
  false,
  ["$"],
  ["{title,parts}"],
  ["parts[-1].*"],
  ["parts[0]", "title"],
);
const put = fc.record({ namespace: path(1), key, value, index: paths });
const read = fc.oneof(
  fc.record({ namespace: path(1), key }),
  fc.record({ namespacePrefix: fc.array(label, { maxLength: 1 }), filter, ...range }),
  fc.record({ namespacePrefix: fc.constant([]), filter, ...range }),
  // Past the items that have a score, InMemoryStore ignores the offset.
  fc.record({ namespacePrefix: fc.array(label, { maxLength: 1 }), query: word, limit: range.limit }),
  fc.record({
    matchConditions: fc.array(fc.record({ matchType: fc.constantFrom("prefix", "suffix"), path: pattern }), {
      maxLength: 2,
    }),
    maxDepth: fc.option(fc.integer({ min: 1, max: 3 }), { nil: undefined }),
    ...range,
  }),
);

/** Moves an operation under a root of its own, so that the cases share a fleet. */
function under(root: string, operation: Operation): Operation {
  if ("namespace" in operation) return { ...operation, namespace: [root, ...operation.namespace] };
  if ("namespacePrefix" in operation) return { ...operation, namespacePrefix: [root, ...operation.namespacePrefix] };
  const inside = operation.matchConditions!.map((each) =>
    each.matchType === "prefix" ? { ...each, path: [root, ...each.path] } : each,
  );
  return { ...operation, matchConditions: [{ matchType: "prefix", path: [root] }, ...inside] };
}

const comparable = (results: unknown): unknown =>
  JSON.parse(
    JSON.stringify(results, (field, member) =>
      field.endsWith("edAt") ? typeof member : field === "score" ? member?.toFixed(3) : member,
    ),
  );

it("gives what InMemoryStore gives, for any puts, deletes, gets, searches and listings", async () => {
  const cases = fc.sample(
    fc.record({
      puts: fc.array(put, { minLength: 8, maxLength: 24 }),
      changes: fc.array(fc.option(value), { maxLength: 4 }),
      reads: fc.array(read, { minLength: 30, maxLength: 30 }),
    }),
    { seed: 20_261, numRuns: 20 },
  );
  let found = 0;
  for (const [number, { puts, changes, reads }] of cases.entries()) {
    // InMemoryStore keeps the vectors of a value that was replaced, and the name of a namespace that was emptied.
    const once = [...new Map(puts.map((each) => [JSON.stringify([each.namespace, each.key]), each])).values()];
    const spare = changes.map((_, at) => ({ ...once[0]!, key: `spare ${at}`, index: false as const }));
    const batches = [
      [...spare.slice(0, 2), ...once, ...spare.slice(2)],
      [...spare.map((each, at) => ({ ...each, value: changes[at]! })), { namespacePrefix: [], limit: 100 }],
      [...reads, ...[...spare, ...once].map(({ namespace, key }) => ({ namespace, key }))],
    ] as Operation[][];
    const play = async (store: BaseStore) => {
      const results = [];
      for (const batch of batches)
        results.push(comparable(await store.batch(batch.map((each) => under(`r${number}`, each)))));
      return results;
    };

    const expected = await play(new InMemoryStore({ index: { ...index, embeddings: new Hashing({}) } }));
    expect(await inNode(fleet.client, play), `case ${number}`).toEqual(expected);
    found += JSON.stringify(expected).split('"score"').length - 1;
  }
  expect(found).toBeGreaterThan(50);
});

it("gives back a value as it was put, with its order, dates, bytes and broken text", async () => {
  const value = { z: "\0\ud800\\u0000", a: [new Date(5), new Uint8Array([0, 255])], at: new Date(9), m: { k: 1 } };
  const [item, found] = await inNode(fleet.client, async (store) => {
    await store.put(["exact"], "k", value);
    const filter = { at: { $gt: new Date(8) }, m: { k: 1 } };
    return [await store.get(["exact"], "k"), await store.search(["exact"], { filter })] as const;
  });
  expect(item).toEqual({
    namespace: ["exact"],
    key: "k",
    value,
    createdAt: expect.any(Date),
    updatedAt: item!.createdAt,
  });
  expect(Object.keys(item!.value)).toEqual(Object.keys(value));
  expect(found).toHaveLength(1);
});

it.for<[string, (store: BaseStore) => Promise<unknown>]>([
  ["cannot contain periods", (store) => store.put(["bad", "ada@example.com"], "k", {})],
  ["must be strings", (store) => store.search(["bad", undefined as never])],
  ["must be a list", (store) => store.get("bad" as never, "k")],
  ["A key in the store must be a string", (store) => store.put(["bad"], undefined as never, {})],
  ["must be an object, and is undefined", (store) => store.put(["bad"], "k", undefined as never)],
  ['"seen" is a Set', (store) => store.put(["bad"], "k", { seen: new Set() })],
  ["limit must be a number", (store) => store.search(["bad"], { limit: -1 })],
  ["at most 2 KiB", (store) => store.put(["bad"], "k".repeat(2_048), {})],
  ["at most 8 MiB", (store) => store.put(["bad"], "k", { text: "x".repeat(9 * 2 ** 20) })],
  [
    "Namespace cannot be empty",
    (store) =>
      store.batch([
        { namespace: ["bad"], key: "k", value: {} },
        { namespace: [], key: "k", value: {} },
      ]),
  ],
])("refuses a call and stores nothing: %s", async ([message, call]) => {
  expect(await inNode(fleet.client, (store) => call(store).catch(String))).toContain(message);
  expect((await fleet.client.storeItems(["bad"])).items).toEqual([]);
});
